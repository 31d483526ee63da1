"""Cases for checking TCP: how they are drawn, their links, and the same as a netsim scenario.

A case is synchronized rounds on a star or a dumbbell, or iterations of consensus on a ring.
"""

import math
import random

KINDS = ("silos", "regions", "homes", "lossy", "small", "long", "dumbbell", "ring")
# Ranges, each drawn log-uniformly. Rates are in Mbit/s, latencies in ms and models in MB.
_RANGES = {
    #            agencies  down         up         hub          latency    model
    "silos":    ((4, 8),   (20, 300),   None,      (50, 300),   (2, 80),   (1, 8)),
    "regions":  ((1, 3),   (1e3, 1e3),  None,      (1e3, 1e3),  (20, 120), (4, 20)),
    "homes":    ((8, 24),  (8, 50),     (2, 10),   (40, 150),   (8, 50),   (0.1, 0.7)),
    "lossy":    ((1, 4),   (10, 80),    (4, 20),   (100, 100),  (15, 130), (0.2, 1.5)),
    "small":    ((2, 10),  (2, 100),    None,      (5, 100),    (5, 300),  (0.005, 0.15)),
    "long":     ((2, 4),   (80, 500),   None,      (200, 500),  (5, 100),  (40, 100)),
    "dumbbell": ((4, 8),   (20, 200),   None,      (100, 300),  (1, 30),   (0.5, 5)),
    "ring":     ((4, 8),   (5, 100),    None,      None,        (3, 80),   (0.02, 1)),
}  # fmt: skip


def draw(kind: str, seed: int) -> dict:
    source = random.Random(f"{kind} {seed}")

    def between(ends: tuple[float, float], unit: float = 1) -> float:
        return float(f"{unit * math.exp(source.uniform(*map(math.log, ends))):.2g}")

    count, down, up, hub, latency, model = _RANGES[kind]
    agencies = []
    for _ in range(source.randint(*count)):
        rate = between(down, 1e6)
        agency = {"down_bps": rate, "up_bps": between(up, 1e6) if up else rate}
        agency |= {"latency_s": between(latency, 1e-3), "compute_s": between((0.1, 1))}
        agencies.append(agency | ({"loss": between((1e-4, 5e-3))} if kind == "lossy" else {}))
    case = {
        "name": f"{kind}-{seed}",
        "congestion": "bbr" if seed % 4 == 0 else "cubic",
        "buffer_s": source.choice([0.02, 0.05, 0.1]),
        "model_bytes": between(model, 1e6),
        "rounds": {"long": 2, "ring": 12}.get(kind, 4),
        "agencies": agencies,
    }
    if hub:
        case["hub_bps"] = between(hub, 1e6)
    if kind == "dumbbell":
        case["trunk"] = {"bps": between((20, 100), 1e6), "latency_s": between((10, 60), 1e-3)}
    return case


def names(case: dict) -> list[str]:
    return [f"a{number}" for number in range(1, len(case["agencies"]) + 1)]


def links(case: dict) -> list[tuple[str, str, float, float, float, float]]:
    """The ends, the rate each way, the latency and the loss. A dumbbell has half its agencies at each end."""
    sites = names(case)
    if "hub_bps" not in case:
        far_ends, core = [*sites[1:], sites[0]], []
    else:
        far_ends = ["far" if "trunk" in case and index % 2 else "near" for index in range(len(sites))]
        core = [("hub", "near", case["hub_bps"], case["hub_bps"], 0.0, 0.0)]
    if trunk := case.get("trunk"):
        core.append(("near", "far", trunk["bps"], trunk["bps"], trunk["latency_s"], 0.0))
    return core + [
        (site, end, own["up_bps"], own["down_bps"], own["latency_s"], own.get("loss", 0.0))
        for site, end, own in zip(sites, far_ends, case["agencies"], strict=True)
    ]


def scenario(case: dict, transport: str) -> dict:
    tcp = transport == "tcp"
    listed = [
        {"a": a, "b": b, "a_to_b": f"{out} bit/s", "b_to_a": f"{back} bit/s", "latency": f"{latency} s"}
        | ({"loss": loss} if tcp else {})
        for a, b, out, back, latency, loss in links(case)
    ]
    network = {"links": listed, "transport": transport}
    if tcp:
        network |= {"congestion": case["congestion"], "buffer": f"{case['buffer_s']} s"}
    common = {"network": network, "model": {"size": f"{case['model_bytes']} B"}}
    if "hub_bps" not in case:
        return common | {"protocol": {"name": "consensus", "iterations": case["rounds"]}}
    rates = [f"{1 / own['compute_s']} samples/s" for own in case["agencies"]]
    return common | {
        "agencies": {"names": names(case), "compute": rates},
        "coordinator": {"node": "hub"},
        "data": {"samples": len(rates), "sample_size": "1 B"},
        "protocol": {"name": "synchronized", "rounds": case["rounds"]},
    }
