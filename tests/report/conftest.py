import numpy as np
import pandas as pd
import pytest

from netsim.results.results import Results

UNITS = {"network.bandwidth": "bit/s", "network.latency": "s"}
COLUMNS = {
    "metrics": "stage step step_unit time_s bytes_sent",
    "transfers": "src dst kind bytes start_s end_s status",
    "compute": "node kind start_s end_s status",
    "links": "src dst bandwidth_bps latency_s bytes utilisation",
    "sites": "node role samples samples_per_s compute_s",
    "classes": "label accuracy",
    "convergence": "step iteration time_s disagreement",
    "contributions": "stage agency rounds updates samples policy",
    "releases": "stage origin src dst purpose samples bytes withheld rejected policy curation",
    "stages": "stage protocol model start start_s end_s",
    "audit": "step change speedup",
    "outages": "node peer start_s end_s",
}


@pytest.fixture
def made_up():
    """Builds results from a dict for each run, and for other tables a tuple for each row, run first.

    Numbers chosen by hand make the right answer plain, and reach cases that are awkward to simulate.
    """

    def build(runs, axes=(), findings=None, **tables):
        usual = {"protocol": "synchronized", "seed": 0, "status": "done", "reason": np.nan, "agencies": 2}
        usual |= {"time_s": 10.0, "bytes_sent": 1e6, "time_to_target_s": np.nan}
        summary = pd.DataFrame([{"run": run, **usual, **row} for run, row in enumerate(runs)])
        frames = {}
        for name, columns in COLUMNS.items():
            rows = tables.get(name, [])
            framed = isinstance(rows, pd.DataFrame)
            frames[name] = rows if framed else pd.DataFrame(rows, columns=["run", *columns.split()])
        manifest = {
            "axes": [{"column": column, "unit": UNITS.get(column)} for column in axes],
            **{"timing_model": 1, "versions": {}, "timing_only": False, "scenario": "seed = 0"},
            "traits": {"local": ["baseline"], "centralized": ["pooled", "roundless"]},
            **{"notes": [], "assumptions": ["Averaging is free."]},
        }
        return Results(manifest | {"name": "made up", "findings": findings or {}}, summary, **frames)

    return build
