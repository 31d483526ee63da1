"""What the benchmarks share: running a contender in a fresh process, and printing a table."""

import json
import subprocess
import tempfile
from pathlib import Path


def measure(command: list[str], env: dict[str, str] | None = None) -> dict:
    """The JSON on the command's last line of output, plus the peak memory of its largest process."""
    with tempfile.TemporaryDirectory() as folder:
        usage = Path(folder, "usage")
        # A child's own ru_maxrss starts at its parent's size, so the small GNU time launches it.
        timed = ["/usr/bin/time", "--format=%M", f"--output={usage}", *map(str, command)]
        done = subprocess.run(timed, capture_output=True, encoding="utf-8", env=env)
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
        peak_kib = int(usage.read_text(encoding="utf-8").split()[-1])
    return json.loads(done.stdout.splitlines()[-1]) | {"peak_mb": round(peak_kib * 1024 / 1e6)}


def spread(percent: list[float]) -> dict[str, float]:
    import numpy

    median, ninetieth, worst = numpy.percentile(numpy.abs(percent), [50, 90, 100])
    return {"median %": median, "90th percentile %": ninetieth, "worst %": worst}


def show(title: str, rows: list[dict]) -> None:
    """Print the rows as a Markdown table."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([_cell(row.get(c)) for c in columns] for row in rows)]
    print(f"\n## {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def _cell(value: object) -> str:
    if value is None:
        return ""
    return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else str(value)
