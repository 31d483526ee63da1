"""Checks the whole lab, at every stop of its sliders: python benchmarks/lab.py [--page FILE] [--sample N]

It times a first and a second export with an empty cache, unless it is given a page. In Chromium it then looks for raw
numbers, cut or overlapping labels and points off a chart, and times the redraws. Every stop is seen at 390 px, where
space is shortest, and a sample at the other widths. `--sample` takes a sample at 390 px too.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from harness import show
from playwright.sync_api import sync_playwright

from netsim.lab.controls import SLIDERS, Sliders
from netsim.lab.lessons.consensus import CONTROLS

INSPECT = (Path(__file__).parents[1] / "tests" / "lab" / "inspect.js").read_text(encoding="utf-8")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
FLAWS = "(states) => states.flatMap((state) => (lab.move(state), lab.flaws().map((flaw) => [state, flaw])))"
REDRAW = "(places) => { lab.move(places); return new Promise((done) => requestAnimationFrame(() => setTimeout(done))) }"


def export(page: Path) -> dict:
    began, before = time.monotonic(), sum(os.times()[2:4])
    command = [sys.executable, "-m", "netsim", "lab", "--export", page]
    subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": str(page.parent)}, check=True)
    return {"seconds": time.monotonic() - began, "CPU seconds": sum(os.times()[2:4]) - before}


def counts(sliders: Sliders) -> dict[str, int]:
    return {name: len(slider.stops) for name, slider in sliders.items()}


def states(stops: dict[str, int]) -> list[dict[str, int]]:
    return [dict(zip(stops, places, strict=True)) for places in product(*map(range, stops.values()))]


def redraws(tab, stops: dict[str, int], chance: random.Random) -> dict:
    """From a slider's event to the end of the next frame, in the CPU time of the page's thread."""
    tools = tab.context.new_cdp_session(tab)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})
    spent, places = [], dict.fromkeys(stops, 0)
    tab.evaluate(REDRAW, places)
    for name in [None, *chance.choices(list(stops), k=200)]:
        if name:
            places[name] = (places[name] + chance.randrange(1, stops[name])) % stops[name]
            tab.evaluate(REDRAW, places)
        metrics = tools.send("Performance.getMetrics")["metrics"]
        spent += [1000 * each["value"] for each in metrics if each["name"] == "TaskDuration"]
    tools.detach()
    return {"median redraw, ms": np.median(np.diff(spent)), "worst, ms": np.diff(spent).max()}


def inspect(page: Path, sample: int | None) -> bool:
    stops = counts(SLIDERS)
    every, chance, rows, requests = states(stops), random.Random(0), [], []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", *QUIET]
        )
        for width in (1024, 800, 390):
            tab = browser.new_page(viewport={"width": width, "height": 768}, offline=True)
            tab.on("request", lambda request: requests.append(request.url))
            tab.goto(page.as_uri())
            tab.evaluate(f"() => {{{INSPECT}}}")
            row, flaws = {"width": width} | redraws(tab, stops, chance), []
            some = every if width == 390 and not sample else chance.sample(every, sample or 300)
            for start in range(0, len(some), 100):
                flaws += tab.evaluate(FLAWS, some[start : start + 100])
            tab.click("nav a:nth-child(5)")
            tab.wait_for_selector("#weights")
            flaws += tab.evaluate(FLAWS, states(counts(CONTROLS)))
            rows.append(row | {"states": len(some), "flaws": len(flaws)})
            print(*flaws[:20], rows[-1], sep="\n", flush=True)
            tab.close()
    size, outside = page.stat().st_size / 1e6, [url for url in requests if url != page.as_uri()]
    show(f"The page: {size:.2f} MB, {len(outside)} requests", rows)
    return size <= 5 and not outside and all(not row["flaws"] and row["worst, ms"] < 50 for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", type=Path)
    parser.add_argument("--sample", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        page = (options.page or Path(folder, "lab.html")).resolve()
        if not options.page:
            show("Exports", [{"export": which} | export(page) for which in ("first", "second")])
        sys.exit(not inspect(page, options.sample))
