"""Telling whether the files of a results folder are still as they were written."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from netsim.checksums import file_checksum
from netsim.results.results import Results


def changed_files(folder: Path, checksums: Mapping[str, str]) -> list[str]:
    return [
        name
        for name, checksum in checksums.items()
        if not (folder / name).is_file() or file_checksum(folder / name) != checksum
    ]


def is_whole_model(path: Path) -> bool:
    """Whether it is as long as its header says, which is all that can be told with no checksum."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy"):
            return True
    except (OSError, SafetensorError):
        return False


def cut_short(results: Results, folder: Path) -> Iterator[str]:
    """The files of format 1, which has no checksums, that lack what the others say they hold."""
    summary, transfers = results.summary.set_index("run"), results.transfers
    for name in results.manifest["tables"]:
        with (folder / f"{name}.csv").open("rb") as file:
            file.seek(-1, 2)
            if file.read() != b"\n":
                yield f"{name}.csv"
    if len(summary) != results.manifest["runs"]:
        yield "summary.csv"
    ended = summary[~summary["status"].isin(["failed", "diverged"])]
    learned = ended[ended["protocol"].notna()]
    for name, runs in {"sites": ended, "metrics": learned, "stages": learned}.items():
        if not runs.index.isin(getattr(results, name)["run"]).all():
            yield f"{name}.csv"
    if not ended.index[ended["bytes_sent"] > 0].isin(results.links["run"]).all():
        yield "links.csv"
    traced = transfers.groupby("run")["bytes"].sum()
    if (traced < summary["bytes_sent"].reindex(traced.index) * (1 - 1e-9)).any():
        yield "transfers.csv"
    models = summary["model_file"].dropna().unique() if "model_file" in summary else ()
    yield from (name for name in models if not is_whole_model(folder / name))
