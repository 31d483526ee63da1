"""The formula beside the simulation, over bandwidth and agencies: python analysis/cost_formula.py OUT.pdf"""

import sys

import netsim

(out,) = sys.argv[1:]
results = netsim.run(
    {
        "agencies": {"compute": "500 samples/s"},
        "data": {"samples": 60_000, "sample_size": "2 kB"},
        "model": {"size": "3 MB"},
        "sweep": {
            "network.bandwidth": [f"{rate} Mbit/s" for rate in (1, 10, 100)],
            "agencies.count": [2, 6, 30],
            "case": [
                {"label": "centralized", "protocol": {"name": "centralized", "epochs": 4}},
                {"label": "one upload", "protocol": {"name": "one-shot", "local_epochs": 4}},
                {
                    "label": "four rounds",
                    "protocol": {"name": "synchronized", "rounds": 4, "local_epochs": 1},
                },
            ],
        },
    }
)

columns = ["case", "network.bandwidth", "agencies.count", "k_n_s", "k_s_s", "speedup_formula", "speedup"]
print(results.summary[columns].dropna().to_string(index=False))
netsim.report.speedup_curves(results, where={"case": "four rounds"}).figure.savefig(out)
