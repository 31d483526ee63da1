import gzip
import json
import os
from dataclasses import replace

import pytest
from filelock import FileLock

from netsim import lab
from netsim.lab.controls import SLIDERS

FEW_STOPS = {
    "bandwidth": ("100 kbit/s", "10 Mbit/s", "20 Mbit/s", "1 Gbit/s"),
    "latency": ("20 ms", "2 s"),
    "agencies": (4, 20),
    "compute": ("100 samples/s", "10000 samples/s"),
    "model": ("5 kB", "500 kB", "500 MB"),
    "rounds": (1, 2, 6, 10),
}


@pytest.fixture(scope="session")
def sliders():
    """The real sliders with fewer stops. benchmarks/lab.py checks the page that has them all."""
    return {name: replace(SLIDERS[name], stops=stops) for name, stops in FEW_STOPS.items()}


@pytest.fixture(scope="session")
def lab_file(tmp_path_factory, sliders):
    """The page, in a folder that is also its cache. It is worked out once, even under xdist."""
    base = tmp_path_factory.getbasetemp()
    folder = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    file = folder / "the lab.html"
    with FileLock(folder / "lab.lock"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        return file if file.exists() else lab.export(file, print, sliders)


@pytest.fixture(scope="session")
def content(lab_file):
    (cached,) = lab_file.parent.glob("netsim/lab/*.gz")
    return json.loads(gzip.decompress(cached.read_bytes()))
