"""The first scenario for an app, which `netsim new --flower` writes."""

import json
import os
import re
from pathlib import Path

import tomli_w

from netsim.flower.project import flower_table, read_project

_SCENARIO = """\
# How long does this Flower app take when deployed? The sites and the network are placeholders for yours.

[agencies]
count = {count}
compute = "500 samples/s"  # or each round's training time, as in "30 s/round"

[network]
transport = "tcp"
bandwidth = "50 Mbit/s"
latency = "20 ms"

[protocol]
name = "flower"
app = {app}
local_epochs = {epochs}

[protocol.config]  # replaces what the app's pyproject.toml has
{config}
[evaluation]
# metric = "accuracy"  # one of the app's
# target = 0.9

[plan]
find = "bandwidth"
within = "1 h"
seeds = 1  # each runs the app again; polling varies with the seed, so use more for a final answer
"""


def first_scenario(app: Path, file: Path) -> str:
    project = read_project(app.resolve(), os.urandom(6).hex())
    federations = flower_table(app).get("federations", {}).values()
    counts = [each.get("options", {}).get("num-supernodes") for each in federations if isinstance(each, dict)]
    keys = [key for key in project.config if re.search(r"(^|\.|local.|num.)epochs$", key)]
    return _SCENARIO.format(
        count=next(filter(None, counts), 4),
        app=json.dumps(
            Path(os.path.relpath(project.folder, file.resolve().parent)).as_posix(), ensure_ascii=False
        ),
        epochs=f'"{keys[0]}"  # the key of the config that holds them'
        if len(keys) == 1
        else "1  # Flower does not report them: state what the app does",
        config="".join(f"# {line}\n" for line in tomli_w.dumps(project.config).splitlines()),
    )
