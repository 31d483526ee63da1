"""One ring all-reduce among four nodes, beside the times measured in Adnan082/diloco-measured at 07b7885b.

    python analysis/ring.py

Their nodes shared a data centre, and each one's outgoing rate was shaped. The latency is our guess.
"""

import netsim

PARAMETERS, NODES = 30_846_720, 4
MEASURED_S = {50: 38.12, 200: 8.277, 1000: 1.506, 5000: 0.317}  # by Mbit/s


def seconds(mbps: int, transport: str) -> float:
    results = netsim.run(
        {
            "agencies": {"count": NODES, "compute": "1 s/step"},
            "network": {
                "uplink": f"{mbps} Mbit/s",
                "downlink": "20 Gbit/s",
                "latency": "0.05 ms",
                "transport": transport,
            },
            "data": {"samples": 1000, "sample_size": "1 kB"},
            "model": {"parameters": PARAMETERS},
            "protocol": {"name": "all-reduce", "rounds": 2},
        }
    )
    # The second round, whose connections are open, less its step.
    return results.metrics.time_s.diff().iloc[-1] - 1


print("| Mbit/s | Measured, s | Formula | `ideal` | `tcp` | Error of `tcp` |\n|---|---|---|---|---|---|")
for mbps, measured in MEASURED_S.items():
    formula = 32 * PARAMETERS / (mbps * 1e6) * 2 * (NODES - 1) / NODES
    ideal, tcp = seconds(mbps, "ideal"), seconds(mbps, "tcp")
    print(f"| {mbps:,} | {measured} | {formula:.4g} | {ideal:.4g} | {tcp:.4g} | {tcp / measured - 1:+.0%} |")
