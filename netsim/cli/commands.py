"""The `netsim` command. Everything heavy is imported inside a command, so that `--help` is quick."""

import functools
import gc
import io
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from netsim import report as reporting
from netsim.collector import rare_collections
from netsim.errors import InputError, RunError, counted, suggest
from netsim.scenario.reading import bundled, parse_assignment
from netsim.version import __version__

if TYPE_CHECKING:
    from netsim.results.results import Results

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)

Scenario = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A TOML file, or the name of a bundled scenario.")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change one setting, or with no VALUE remove it. On a swept key it replaces that axis.",
    ),
]
TimingOnly = Annotated[bool, typer.Option("--timing-only", help="Simulate the times and train nothing.")]
_MOST_ROWS = 40


def start() -> None:
    if sys.getfilesystemencoding() == "ascii":
        # In such a locale Python can neither read "Zürich" as an argument nor open a file of that name.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", "-m", "netsim", *sys.argv[1:]])
    try:
        with rare_collections():
            app(prog_name="netsim")
    finally:
        # Python would walk every object of every library once more as it ends.
        gc.freeze()


def command(name: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a command whose expected errors end it with one message and the right status."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def guarded(**arguments: Any) -> None:
            try:
                function(**arguments)
            except (InputError, RunError, OSError) as error:
                print(f"error: {error}", file=sys.stderr)
                raise typer.Exit(2 if isinstance(error, InputError) else 1) from None

        return app.command(name)(guarded)

    return register


def _print_version(asked: bool) -> None:
    if asked:
        print(f"netsim {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Real training on a simulated network. Start with: netsim run quickstart"""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A site's name may have letters that this terminal's encoding lacks.
            stream.reconfigure(errors="replace")


@command("run")
def run(
    scenario: Scenario,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The results folder; results/NAME by default.")
    ] = None,
    assignments: Assignments = None,
    timing_only: TimingOnly = False,
    no_report: Annotated[bool, typer.Option("--no-report", help="Write the tables alone.")] = False,
    jobs: Annotated[int, typer.Option(min=1, metavar="N", help="Run points in N local processes.")] = 1,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run points on a Dask scheduler.")
    ] = None,
) -> None:
    """Run a scenario, or resume it, and write its results and report."""
    from netsim.cli.progress import Progress
    from netsim.study.points import read_study
    from netsim.study.run import run_study

    study = read_study(scenario, _overrides(assignments), timing_only)
    _say(study.notes[:_MOST_ROWS])
    folder = out or Path("results", study.source.name)
    try:
        results = run_study(
            study, folder, jobs=jobs, cluster=cluster, watcher=Progress(), or_next=out is None
        )
    except KeyboardInterrupt:
        print("Stopped. Finished runs are saved, and the same command goes on from there.", file=sys.stderr)
        raise typer.Exit(130) from None
    except OSError as error:
        raise RunError(
            f"{error}. Finished runs are saved, and the same command goes on from there."
        ) from None
    _present(results, draw=not no_report)
    lost = results.summary[results.summary["status"].isin(["failed", "diverged"])]
    for row in lost.drop_duplicates("reason").head(5).itertuples():
        print(f"error: run {row.run} {row.status}: {row.reason}", file=sys.stderr)
    raise typer.Exit(1 if len(lost) else 0)


@command("list")
def list_scenarios() -> None:
    """List the bundled scenarios."""
    for name, path in bundled().items():
        print(f"{name:19}{path.read_text(encoding='utf-8').splitlines()[0].removeprefix('# ')}")


@command("new")
def new(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The scenario file to create.")],
    source: Annotated[
        str, typer.Option("--from", metavar="BUNDLED", help="The bundled scenario to copy.")
    ] = "quickstart",
    flower: Annotated[Path | None, typer.Option(metavar="APP", help="Write one for this Flower app.")] = None,
) -> None:
    """Start a scenario file from a bundled one, or for a Flower app."""
    from netsim.flower.starter import first_scenario

    known = bundled()
    if source.casefold() not in known:
        raise InputError(f"there is no bundled scenario `{source}`; {suggest(source, known)}")
    file = file if file.suffix else file.with_suffix(".toml")
    text = first_scenario(flower, file).encode() if flower else known[source.casefold()].read_bytes()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as created:
            created.write(
                f"#:schema {Path(__file__).parent.with_name('scenario.schema.json').as_uri()}\n".encode()
            )
            created.write(text)
    except FileExistsError:
        raise InputError(f"{file} exists already, and was left as it is") from None
    verb = "plan" if b"[plan]" in text.splitlines() else "run"
    print(f"Wrote {file}. Edit it, then: netsim {verb} {_quoted(str(file))}")


@command("check")
def check(scenario: Scenario, assignments: Assignments = None, timing_only: TimingOnly = False) -> None:
    """Validate every point of a scenario, and show each site's settings."""
    from netsim.cli.overview import site_rows
    from netsim.study.points import read_study

    study = read_study(scenario, _overrides(assignments), timing_only)
    rows, left_out = site_rows(study, _MOST_ROWS)
    _say(study.notes)
    _print_table(rows, left_out)
    several = "; the table shows the first" if len(study.points) > 1 else ""
    print(f"{study.source.label} is valid: {counted(len(study.points), 'run')}{several}.")


@command("report")
def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")]) -> None:
    """Redraw the report and figures from a results folder."""
    from netsim.results.folder import read_folder
    from netsim.study.assemble import assemble

    _present(read_folder(folder, assemble), draw=True)


@command("plan")
def plan(scenario: Scenario, assignments: Assignments = None) -> None:
    """Find the least bandwidth, or the best coordinator, upgrade or protocol."""
    from rich.console import Console
    from rich.text import Text

    from netsim import planning
    from netsim.scenario.validation import as_option

    with Console(stderr=True).status("") as status:
        answer = planning.plan(
            scenario, overrides=_overrides(assignments), watch=lambda text: status.update(Text(text))
        )
    _print_table(answer.rows()[:_MOST_ROWS], len(answer.trials) - _MOST_ROWS)
    _say(answer.sentences)
    if answer.overrides:
        options = (as_option(key, value) for key, value in answer.overrides.items())
        print("To run it, add:", *(f"--set {_quoted(option)}" for option in options))


@command("calibrate")
def calibrate(scenario: Scenario, assignments: Assignments = None) -> None:
    """Time the scenario's model on this machine, and print the rates to put in the file."""
    from netsim.study.calibrate import calibrate
    from netsim.study.points import read_study

    for line in calibrate(read_study(scenario, _overrides(assignments))):
        print(line)


@command("lab")
def lab(
    export: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write the page here, and do not open it.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Open the lab and its five lessons, or write it as one file for a class."""
    import webbrowser

    from netsim import lab

    page = lab.export(export, functools.partial(print, file=sys.stderr))
    if export:
        print(f"Wrote {page}. It opens in any browser, offline.")
        return
    print(f"The lab is at {page.as_uri()}\nFor a copy to share: netsim lab --export lab.html")
    if not no_browser:
        webbrowser.open(page.as_uri())


def _overrides(assignments: list[str] | None) -> dict[str, Any]:
    return dict(map(parse_assignment, assignments or ()))


def _present(results: "Results", draw: bool) -> None:
    from netsim.report.comparison import Comparison

    assert results.folder is not None
    compared = Comparison(results)
    table = reporting.table(compared)
    _print_table(table.head(_MOST_ROWS).to_dict("records"), len(table) - _MOST_ROWS)
    _say(reporting.answer(compared))
    print(f"\nResults: {results.folder}", flush=True)
    if draw:
        print(f"Report:  {reporting.write(compared, results.folder)}")
        print(f"Figures: {results.folder / 'figures'}")


def _print_table(rows: Sequence[Mapping[Any, str]], left_out: int) -> None:
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Column, Table

    if not rows:
        return
    # Headers wrap and cells never do, so that the quickstart's table fits 80 columns.
    widths = {name: max(map(cell_len, [*name.split(), *(row[name] for row in rows)])) for name in rows[0]}
    gap = 2 if sum(widths.values()) + 2 * len(widths) <= _terminal_width() else 1
    columns = (
        Column(name, width=width, justify="right" if index and name else "left")
        for index, (name, width) in enumerate(widths.items())
    )
    table = Table(*columns, box=None, padding=(0, 0, 0, gap), pad_edge=False)
    table.caption = f"and {left_out:,} more" if left_out > 0 else None
    for row in rows:
        table.add_row(*row.values())
    Console(markup=False, emoji=False, highlight=False, width=1000).print("", table, "")


def _say(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        print(
            textwrap.fill(sentence, _terminal_width(), subsequent_indent="  ", break_on_hyphens=False),
            flush=True,
        )


def _terminal_width() -> int:
    """Output that goes to a file or a pipe is not wrapped."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize


def _quoted(argument: str) -> str:
    import shlex
    import subprocess

    return subprocess.list2cmdline([argument]) if sys.platform == "win32" else shlex.quote(argument)
