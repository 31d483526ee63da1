"""The peak memory of training on an image folder that is 20 GB once decoded.

    python benchmarks/large_images.py FOLDER

It writes 133,000 JPEG files of 224 × 224, about 250 MB, into FOLDER unless they are there.
"""

import json
import sys
import time
from pathlib import Path

from harness import measure, show

IMAGES, SIDE, CLASSES = 133_000, 224, 4
RUNS = {
    "`linear`, a whole epoch": ("linear", {"local_epochs": 1}, 0.2),
    "`cnn`, two steps at each agency": ("cnn", {"local_steps": 2}, 0.005),
}


def write_images(folder: Path) -> None:
    """A bright square, in the quarter that gives the class, on a background of a random colour."""
    import numpy as np
    from PIL import Image

    random = np.random.default_rng(0)
    for index in range(IMAGES):
        label = index % CLASSES
        image = Image.new("RGB", (SIDE, SIDE), tuple(random.integers(0, 128, 3).tolist()))
        left, top = (random.integers(0, 60, 2) + SIDE // 2 * np.array(divmod(label, 2))).tolist()
        image.paste("white", (left, top, left + 50, top + 50))
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        image.save(folder / str(label) / f"{index}.jpg")


def train(folder: str, run: str) -> dict:
    import netsim

    (model, work, held_out), began = RUNS[run], time.perf_counter()
    scenario = {
        "agencies": {"count": 4, "compute": "100 samples/s"},
        "network": {"bandwidth": "100 Mbit/s"},
        "data": {"path": folder, "test_fraction": held_out},
        "model": {"name": model},
        "training": {"learning_rate": 1e-4, "device": "cpu"},
        "protocol": {"name": "synchronized", "rounds": 1, **work},
    }
    return {"accuracy": netsim.run(scenario).summary.accuracy[0], "seconds": time.perf_counter() - began}


if __name__ == "__main__":
    folder, *chosen = sys.argv[1:]
    if chosen:
        print(json.dumps(train(folder, *chosen)))
    else:
        if not Path(folder).exists():
            write_images(Path(folder))
        rows = [{"run": run} | measure([sys.executable, __file__, folder, run]) for run in RUNS]
        show(f"{IMAGES * 3 * SIDE**2 / 1e9:.3g} GB of pixels", rows)
