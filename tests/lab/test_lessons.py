import re
from pathlib import Path

import pytest

from netsim.lab.controls import SLIDERS

GUIDE, *SOLUTIONS = re.split(
    r"\n## \d\. ", (Path(__file__).parents[2] / "docs" / "teaching.md").read_text(encoding="utf-8")
)
# The figures that the teacher's solutions work out by hand, for each question.
WORKED = [
    [["1,800 s", "3,300 s", "4 GB"], ["26.7 Mbit/s"], ["400 MB"]],
    [["132 s", "8.18×", "10.6×"], ["480 s", "2.25×"], ["418 s", "2.59×"]],
    [[], ["200 of the 4,000"], []],
    [[], []],
    [["2.8 MB", "224 Mbit/s"], [], []],
]


def charts(content, lesson):
    return [question["chart"] for question in content["lessons"][lesson - 1]["questions"]]


@pytest.mark.parametrize("number", range(5))
def test_the_engine_agrees_with_the_worked_solutions(content, number):
    lesson, solution = content["lessons"][number], SOLUTIONS[number]
    assert solution.startswith(lesson["title"])
    answers = re.findall(r"^\d\. \*\*(.+?)\.\*\*", solution, re.MULTILINE)
    for question, answer, figures in zip(lesson["questions"], answers, WORKED[number], strict=True):
        assert " ".join(question["answer"].split()) == answer
        assert question["answer"] in question["options"]
        assert not any(re.search(r"\d Mbit", option) for option in question["options"])
        for figure in figures:
            assert figure in solution
            assert figure in " ".join(question["explanation"].split())


def test_the_guide_lists_the_stops_that_a_link_can_name():
    for name, slider in SLIDERS.items():
        assert f"| `{name}` | {', '.join(map(str, slider.stops))} |" in GUIDE


def test_a_timeline_has_each_round(content):
    central, federated = (spans for _, spans in charts(content, 1)[0]["rows"])
    assert central == {"Sending data": [[0, 800]], "Training": [[800, 1800]]}
    # Ten models of 20 MB take 160 s each way, and a pass over a tenth of the data takes 10 s.
    assert federated["Training"] == [[330 * turn + 160, 330 * turn + 170] for turn in range(10)]
    assert federated["Sending models"][:2] == [[0, 160], [170, 490]]


def test_consensus_curves_stop_at_one_error_and_the_slowest_link_in_use_paces_them(content):
    by_iteration, by_time = ([each["points"] for each in chart["series"]] for chart in charts(content, 4))
    for points in by_iteration + by_time:
        assert points[-1][1] == 0.1 < min(error for _, error in points[:-1])
    paces = [times[-1][0] / counts[-1][0] for counts, times in zip(by_iteration, by_time, strict=True)]
    assert paces == pytest.approx([0.805, 0.805, 0.805, 0.013])
    assert "5 ms" in " ".join(content["lessons"][3]["setting"].split())
    max_degree, metropolis, optimal, fastest = (points[-1][0] for points in by_iteration)
    assert optimal < metropolis < max_degree < fastest


def test_a_connection_delivers_the_lesser_of_the_link_and_a_window_in_each_round_trip(content):
    for round_trip_ms, rate in charts(content, 5)[0]["series"][0]["points"]:
        window = 8 * 2 / 3 * 4 * 2**20 / (1000 * round_trip_ms)
        assert rate == pytest.approx(min(1000 * 1448 / 1502, window), rel=0.1)
