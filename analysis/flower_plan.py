"""The bandwidth that a Flower app needs at a satellite site, one of eight: python analysis/flower_plan.py APP WITHIN"""

import sys

import netsim

app, within = sys.argv[1:]
scenario = {
    "agencies": {
        "names": ["leeds", "oslo", "lyon", "porto", "graz", "turku", "cork", "st-helena"],
        "compute": "30 s/round",
        "site": {"st-helena": {"preset": "geostationary"}},
    },
    "network": {"bandwidth": "200 Mbit/s", "latency": "15 ms", "hub_bandwidth": "1 Gbit/s"},
    "protocol": {"name": "flower", "app": app},
    # Each seed runs the app again. Flower's polling varies with the seed, so use more for a final answer.
    "plan": {"find": "bandwidth", "site": "st-helena", "within": within, "seeds": 1},
}
plan = netsim.plan(scenario)
print(plan)
