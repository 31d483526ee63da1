"""Predicts training across four continents from its runs in one zone: python benchmarks/four_continents.py

The measurements are those of Erben, Mayer and Jacobsen (arXiv 2306.03163). Peers share 32,768 samples, and then
average their models: each sends every other a slice, and gets the averaged slices back, over one stream a pair.
`processing` and `overhead` are fitted to the runs within the US, and to nothing else.
"""

import tempfile
from collections.abc import Iterator
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
from harness import show, spread
from scipy.optimize import least_squares

import netsim

SAMPLES = 32_768
MODELS = {"vision": (395.6e6, 35.9), "language": (1120.2e6, 117.5)}  # bytes, and samples/s at a peer
ZONE_BPS = 6.85e9
ROUND_TRIP_MS = {
    ("US", "EU"): 103.1,
    ("US", "Asia"): 157.1,
    ("US", "Aus"): 176.2,
    ("EU", "Asia"): 253.1,
    ("EU", "Aus"): 272.0,
    ("Asia", "Aus"): 131.4,
}
ZONE_ROUND_TRIP_MS = 0.66
# Peers in the US, EU, Asia and Australia, and the seconds of a round for each model.
MEASURED = {
    (2, 0, 0, 0): (467.6, 156.4),
    (4, 0, 0, 0): (234.0, 87.4),
    (8, 0, 0, 0): (126.2, 57.3),
    (1, 1, 0, 0): (478.6, 185.5),
    (2, 2, 0, 0): (240.9, 105.4),
    (4, 2, 0, 0): (165.1, 81.2),
    (4, 4, 0, 0): (127.5, 71.5),
    (1, 1, 1, 0): (335.8, 169.2),
    (1, 1, 1, 1): (256.4, 136.4),
    (2, 2, 2, 0): (176.8, 103.6),
    (2, 2, 2, 2): (134.7, 100.2),
}
ZONES = ("US", "EU", "Asia", "Aus")
ROUNDS = 3


def all_to_all(fed, settings) -> Iterator:
    model, peers = fed.initial_model(), fed.agencies
    for _ in range(ROUNDS):
        yield fed.all(peer.train(model, settings.local) for peer in peers)
        for _ in ("scatter", "gather"):
            yield fed.all(
                a.transmit(b, settings.bytes / len(peers), "slice") for a, b in permutations(peers, 2)
            )
        fed.record(model)


def round_seconds(counts: tuple[int, ...], model: str, processing: float, overhead: float) -> float:
    size, rate = MODELS[model]
    peers = {f"{zone}{n}": zone for zone, count in zip(ZONES, counts, strict=True) for n in range(count)}
    rows = [
        f"{a},{b},{ROUND_TRIP_MS.get((peers[a], peers[b]), ZONE_ROUND_TRIP_MS)}"
        for a, b in combinations(peers, 2)
    ]
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "round-trips.csv")
        table.write_text("\n".join(["a,b,rtt (ms)", *rows]), encoding="utf-8")
        network = {
            "file": table,
            "bandwidth": f"{ZONE_BPS} bit/s",
            "transport": "tcp",
            "overhead": f"{overhead} s",
        }
        scenario = {
            "agencies": {"compute": f"{rate} samples/s", "processing": f"{processing} B/s"},
            "network": network,
            "data": {"samples": SAMPLES, "sample_size": "1 B"},
            "model": {"size": f"{size} B"},
            "protocol": {"name": all_to_all, "local_epochs": 1, "bytes": size},
        }
        return netsim.run(scenario).summary.time_s[0] / ROUNDS


def main() -> None:
    runs = [
        (counts, model, time)
        for counts, times in MEASURED.items()
        for model, time in zip(MODELS, times, strict=True)
    ]
    at_home = [run for run in runs if not any(run[0][1:])]

    def misfit(guess: np.ndarray) -> list[float]:
        return [
            round_seconds(counts, model, 1e6 * guess[0], guess[1]) / time - 1
            for counts, model, time in at_home
        ]

    megabytes, overhead = least_squares(misfit, [200, 1], bounds=([10, 1e-3], [1e4, 10]), diff_step=0.01).x
    rows = []
    for counts, model, time in runs:
        predicted = round_seconds(counts, model, 1e6 * megabytes, overhead)
        peers = ", ".join(f"{count} {zone}" for zone, count in zip(ZONES, counts, strict=True) if count)
        row = {"peers": peers, "model": model, "measured s": time, "netsim s": predicted}
        rows.append(
            row | {"error %": 100 * (predicted / time - 1), "fitted": (counts, model, time) in at_home}
        )
    show(f"processing = {megabytes:.0f} MB/s, overhead = {overhead:.2f} s", rows)
    summary = spread([row["error %"] for row in rows if not row["fitted"]])
    show(
        "The rows that were not fitted",
        [summary | {"median of 4%": "met" if summary["median %"] <= 4 else "MISSED"}],
    )


if __name__ == "__main__":
    main()
