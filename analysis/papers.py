"""Run both papers' experiments, copy their figures into the docs, and set each claim beside its measurement.

    python analysis/papers.py [--out results/papers] [--jobs 2]

It resumes if it is interrupted, and exits with status 1 if a claim's check fails.
"""

import argparse
import shutil
import sys
from pathlib import Path

from scipy import stats

import netsim

CURVES = ("accuracy-vs-steps", "accuracy-vs-time")
FIGURES = {
    "verma-fig4": ("speedup-vs-n", "time-vs-network.bandwidth"),
    "verma-fig6": (*CURVES, "audit"),
    "verma-fig7": CURVES,
    "verma-fig8": CURVES,
    "verma-fig9": CURVES,
    "verma-fig10": ("final-vs-protocol.exchange", "accuracy-vs-time"),
    "fierimonte-fig1": ("iterations-per-batch", "seconds-per-batch"),
    "fierimonte-fig2": ("disagreement-vs-iterations", "disagreement-vs-time"),
    "consensus-seconds": ("time-vs-network.bandwidth",),
    "consensus-stream": ("lag",),
    "quickstart": ("accuracy-vs-time",),
}


def claims(studies: dict[str, netsim.Results]):
    """Each claim, what was measured as a mean over seeds, and whether that meets it."""

    def accuracy(figure: int, case: str) -> float:
        return studies[f"verma-fig{figure}"].summary.groupby("case")["accuracy"].mean()[case]

    one_shot = studies["verma-fig4"].summary.dropna(subset="speedup")
    error = (one_shot["speedup"] / one_shot["speedup_formula"] - 1).abs().max()
    yield "The formula is exact for one-shot (relative error)", error, error < 1e-9
    for claim, figure, case, least, most in [
        ("Centralized reaches 98.8%", 6, "centralized", 0.988, 1),
        ("Flavor 1 reaches 97.5% by round 150", 6, "flavor 1", 0.975, 1),
        ("Flavor 2 reaches 98%", 7, "flavor 2", 0.98, 1),
        ("With one class each, flavor 2 stays near 10%", 8, "flavor 2, Adam", 0.08, 0.12),
        ("128 exchanged samples of each class lift it past 90%", 9, "flavor 2, Adam", 0.9, 1),
    ]:
        yield claim, accuracy(figure, case), least <= accuracy(figure, case) <= most

    for data, runs in studies["fierimonte-fig1"].summary.groupby("data.name"):
        iterations = runs.groupby("protocol.weights")["iterations"].mean()
        yield (
            f"{data}: optimal needs the fewest iterations",
            iterations["optimal"],
            iterations.idxmin() == "optimal",
        )
        for rival, papers in (("max-degree", 0.35), ("metropolis", 0.28)):
            saving = 1 - iterations["optimal"] / iterations[rival]
            yield f"{data}: its saving on {rival} is near {papers:.0%}", saving, abs(saving - papers) <= 0.1
        quality = runs.groupby("protocol")[["accuracy", "rmse"]].mean()
        if data == "g50c":
            gap = abs(quality["accuracy"]["consensus"] - quality["accuracy"]["centralized"])
            yield f"{data}: within one point of centralized", gap, gap <= 0.01
        else:
            gap = quality["rmse"]["consensus"] / quality["rmse"]["centralized"] - 1
            yield f"{data}: within 3% of centralized", gap, gap <= 0.03


def intervals(results: netsim.Results) -> str:
    """Each case's means over the seeds, with Student's 95% intervals."""

    def interval(values) -> str:
        return f"{values.mean():.4g} ± {stats.t.ppf(0.975, len(values) - 1) * values.sem():.2g}"

    keys = [key for key in ("case", "protocol.exchange") if key in results.summary]
    cases = results.summary.groupby(keys, sort=False, dropna=False)
    return cases[["accuracy", "time_to_target_s"]].agg(interval).to_string()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("results/papers"))
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    gallery = Path(__file__).parents[1] / "docs" / "figures"
    gallery.mkdir(exist_ok=True)
    studies = {}
    for name, figures in FIGURES.items():
        studies[name] = netsim.run(name, out=options.out / name, jobs=options.jobs, progress=True)
        print(f"\n{name}\n{netsim.report.table(studies[name]).to_string(index=False)}", flush=True)
        if name.startswith("verma") and not studies[name].manifest["timing_only"]:
            print(intervals(studies[name]), flush=True)
        for figure in figures:
            shutil.copy(options.out / name / "figures" / f"{figure}.png", gallery / f"{name}-{figure}.png")
    verdicts = list(claims(studies))
    print(
        "",
        *(f"{'holds' if met else 'FAILS'}  {measured:<10.4g}{claim}" for claim, measured, met in verdicts),
        sep="\n",
    )
    return 0 if all(met for *_, met in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
