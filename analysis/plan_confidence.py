"""Do plans hold on seeds that they never saw? python analysis/plan_confidence.py

Each plan is for a random scenario. It is run under 100 fresh seeds, and the share that keeps its promise is counted:
the deadline for a bandwidth, and the bad case's time for the other questions.
"""

import random
from statistics import fmean

import netsim

PLANS = 10
UNSEEN = list(range(10**9, 10**9 + 100))


def scenario(draw: random.Random, find: str, transport: str) -> dict:
    lossy = {"loss": draw.choice([0, 0.01])} if transport == "tcp" else {}
    rates = draw.choice(["5 Mbit/s", {"low": "2 Mbit/s", "high": "20 Mbit/s"}])
    protocols = [
        {"name": "synchronized", "rounds": 4, "local_epochs": 1},
        {"name": "synchronized", "rounds": 4, "local_epochs": 1, "fraction": 0.5},
        {"name": "buffered", "updates": 12, "local_epochs": 1},
    ]
    return {
        "seed": draw.randrange(10**8),
        "agencies": {
            "count": 4,
            "compute": draw.choice(["400 samples/s", {"low": "200 samples/s", "high": "900 samples/s"}]),
        },
        "network": {"topology": draw.choice(["star", "ring"]), "bandwidth": rates, "transport": transport}
        | {"latency": "20 ms", "jitter": "10 ms", **lossy},
        "data": {"samples": 1200, "sample_size": "1 kB"},
        "model": {"size": "150 kB"},
        "protocol": draw.choice(protocols),
        "outage": draw.choice([[], [{"agency": "a2", "mean_up": "10 s", "mean_down": "0.5 s"}]]),
        "plan": {"find": find} | ({"within": "20 s"} if find == "bandwidth" else {}),
        "output": {"trace": False},
    }


def share_kept(tables: dict) -> float | None:
    plan = netsim.plan(tables)
    if plan.best is None:
        return None
    promised = 20 if "within" in tables["plan"] else plan.trials.set_index("choice").bad_time_s[plan.best]
    times = netsim.run(tables, overrides=plan.overrides | {"sweep.seed": UNSEEN}, report=False).summary.time_s
    return float((times <= promised).mean())


if __name__ == "__main__":
    print("| `find` | Transport | Plans | Mean | Worst | Below 90% |\n|---|---|---|---|---|---|")
    for find in ("bandwidth", "coordinator", "upgrade", "protocol"):
        for transport in ("ideal", "tcp"):
            draws = (random.Random(f"{find} {transport} {index}") for index in range(PLANS))
            found = (share_kept(scenario(draw, find, transport)) for draw in draws)
            shares = [share for share in found if share is not None]
            figures = f"{fmean(shares):.0%} | {min(shares):.0%} | {sum(share < 0.9 for share in shares)}"
            print(f"| `{find}` | `{transport}` | {len(shares)} | {figures} |", flush=True)
