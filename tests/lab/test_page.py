"""The lab in real browsers. Starting one is slow, so a single visit to each goes through every check."""

import os
import random
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

import netsim
from netsim.lab.sandbox import scenario
from netsim.units import BANDWIDTH, parse, show

INSPECT = (Path(__file__).parent / "inspect.js").read_text(encoding="utf-8")


class Student:
    def __init__(self, tab, file):
        self.tab, self.file = tab, file
        tab.goto(file.as_uri())
        self.inspect()

    def inspect(self):
        self.tab.evaluate(f"(() => {{{INSPECT}}})()")

    def follow(self, link):
        self.tab.goto(f"{self.file.as_uri()}#{link}")
        self.await_(f"document.querySelector('nav [aria-current=page]').hash === '#{link}'")

    def await_(self, condition):
        deadline = time.monotonic() + 60
        while not self.tab.evaluate(condition):
            assert time.monotonic() < deadline, self.tab.evaluate(condition.split(" === ")[0])
            time.sleep(0.05)

    def reload(self):
        self.tab.reload()
        self.inspect()

    def read(self, *selectors):
        """Elements' text, each by its selector or by the name of what it looks up."""
        selectors = [each if each[0] in "#." else f"[data-text={each}]" for each in selectors]
        return [" ".join(text.split()) for text in self.tab.evaluate(f"{selectors}.map(lab.text)")]

    def sees(self, selector):
        return self.tab.evaluate(f"document.querySelector('{selector}').offsetParent !== null")

    def press(self, *keys):
        for key in keys:
            self.tab.keyboard.press(key)

    def tab_to(self, selector):
        for _ in range(20):
            if self.tab.evaluate(f"document.activeElement.matches('{selector}')"):
                return
            self.press("Tab")
        pytest.fail(f"the Tab key does not reach {selector}")


def sliders_apply_and_stay_after_a_reload(student):
    # Ten rounds, each with 10 s of training and two trips of four 500 kB models, 20 ms apart.
    assert student.read("federated_time", "centralized_time") == ["132 s", "403 s"]
    assert student.read("L", "K_n", "K_s", "T", "simple_formula", "full_formula", "speedup") == [
        *("0.02", "2.51", "400", "1.62", "3.96", "3.04", "3.04")
    ]
    # To the target, f rounds send 32f Mbit and compute for 10f s, and c passes send 25.12 Mbit and take 40c s.
    c, f = map(int, student.read("centralized_needs", "federated_needs"))
    even = (32 * f - 25.12) / (40 * c + 0.02 - 10.04 * f)
    assert student.read("#break-even") == [
        f"It is at {even:.3g} Mbit/s. Below it centralized wins, and above it federated wins."
    ]
    slower = (40 * c + 2.532) / (13.24 * f)
    assert student.read("#verdict")[0].endswith(f", or {slower:.3g}× as long.")
    for slider, key in (("bandwidth", "ArrowRight"), ("model", "End"), ("rounds", "Home")):
        student.tab_to(f"#{slider}")
        student.press(key)
    for _ in range(2):
        assert student.tab.evaluate("location.hash") == "#lesson=0&bandwidth=20Mbit/s&model=500MB&rounds=1"
        assert student.read(".control [for=model] + output", "federated_sent", "T") == [
            "500 MB",
            "4 GB",
            "800",
        ]
        assert student.read("#verdict") == ["Neither reaches 92% accuracy in 1 pass."]
        assert student.read("#break-even") == [
            "There is none, since neither side reaches 92%. Try more rounds."
        ]
        assert student.read("#map [data-bandwidth='2'][data-model='2'][aria-current=true]") == ["N"]
        assert student.tab.evaluate("document.querySelector('#model').value") == "2"
        student.reload()


def the_saved_scenario_has_the_sliders_stops(student):
    student.tab_to("#save")
    with student.tab.expect_download() as download:
        student.press("Enter")
    assert download.value.suggested_filename == "lab.toml"
    saved = tomllib.loads(download.value.path().read_text(encoding="utf-8"))
    assert saved == scenario("20 Mbit/s", "20 ms", 4, "100 samples/s", "500 MB", 1)


def the_first_prediction_counts(student):
    student.follow("lesson=2")
    student.reload()
    student.tab_to("#q2-1 input")
    assert not student.sees("#q2-2")
    student.press("ArrowRight")
    assert student.tab.evaluate("document.forms['q2-1'].elements.prediction.value") == "About 8×"
    assert not student.sees("#q2-1 .answer")
    student.tab_to("#q2-1 button")
    student.press("Enter")
    assert student.sees("#q2-1 .answer")
    student.tab_to("#q2-2 input")
    student.press("Space", "Tab", "Enter")
    for _ in range(2):
        student.tab.evaluate("document.querySelector('#q2-2 [value^=Between]').click()")
        student.tab.evaluate("document.forms['q2-2'].requestSubmit()")
        assert student.read("#q2-1 .mark", "#q2-2 .mark") == [
            "Yes:",
            "No. You predicted “About 10×”. The answer:",
        ]
        student.reload()
    # As if another tab had answered while this one still shows the question.
    student.tab.evaluate("localStorage.setItem('netsim lab q2-3', 'About 5×')")
    student.tab.evaluate("document.querySelector('#q2-3 [value^=Between]').click()")
    student.tab.evaluate("document.forms['q2-3'].requestSubmit()")
    assert student.read("#q2-3 .mark") == ["No. You predicted “About 5×”. The answer:"]
    student.tab_to(".again")
    student.press("Enter")
    assert not student.sees("#q2-1 .answer")


def the_keyboard_reaches_a_lesson_and_its_sliders(student):
    student.follow("lesson=0")
    student.reload()
    student.tab_to("nav a:nth-child(5)")
    student.press("Enter")
    student.await_("location.hash === '#lesson=4' && !!document.querySelector('#weights').offsetParent")
    student.tab_to("#iteration")
    student.press("ArrowRight")
    # By Metropolis's rule a, at 80, gives a fifth to each of its four neighbours, at 0, 120, 30 and 10.
    assert student.read("node_a") == ["48"]
    student.press("End")
    assert student.read(*(f"node_{node}" for node in "abcdef")) == ["50"] * 6


def a_mangled_link_opens_what_it_can_and_names_the_rest(student):
    assert not student.sees("#notice")
    student.tab.goto(f"{student.file.as_uri()}#lesson=9&bandwidth=<b>&agencies=20&model=%&rounds=-1")
    student.await_("location.hash === '#lesson=0&agencies=20'")
    assert student.sees("#notice")
    assert student.read("#notice")[0].endswith(": lesson=9, bandwidth=<b>, model=%, rounds=-1")
    assert student.read("#break-even") == [
        "There is none, since only centralized reaches 92%. Try fewer agencies."
    ]
    student.follow("lesson=0&agencies=20&rounds=1")
    assert not student.sees("#notice")
    assert student.read("#break-even")[0].endswith("Try more rounds.")


def nothing_is_cut_at_any_width(student):
    slowest = "lesson=0&bandwidth=100kbit/s&latency=2s&agencies=20&compute=10000samples/s&model=500MB"
    links = [slowest, "lesson=0&bandwidth=1Gbit/s&model=5kB&rounds=1", *(f"lesson={n}" for n in (1, 2, 3, 5))]
    student.tab.evaluate(
        "[...document.forms].forEach((f) => localStorage.setItem('netsim lab ' + f.id, 'x'))"
    )
    for width in (390, 800, 1024):
        student.tab.set_viewport_size({"width": width, "height": 768})
        for link in [*links, "lesson=4&weights=optimal&iteration=20"]:
            student.follow(link)
            student.await_("JSON.stringify(lab.flaws()) === '[]'")


def the_command_returns_while_the_page_is_open(student, sliders):
    program = (
        f"import sys; from netsim.lab.controls import *; SLIDERS.update({sliders})\n"
        "from netsim.cli.commands import app; app(['lab', '--no-browser'], standalone_mode=False)\n"
        "assert not {'torch', 'pandas'} & set(sys.modules)"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(student.file.parent)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("The lab is at file://")


def test_a_visit(tab, lab_file, sliders):
    student = Student(tab, lab_file)
    sliders_apply_and_stay_after_a_reload(student)
    the_saved_scenario_has_the_sliders_stops(student)
    the_command_returns_while_the_page_is_open(student, sliders)
    the_first_prediction_counts(student)
    the_keyboard_reaches_a_lesson_and_its_sliders(student)
    a_mangled_link_opens_what_it_can_and_names_the_rest(student)
    nothing_is_cut_at_any_width(student)
    assert tab.evaluate("performance.getEntriesByType('resource').length") == 0


def test_random_states_agree_with_netsim_run_on_their_saved_scenarios(browser, lab_file, sliders, cli):
    context, heard = browser.new_context(offline=True), []
    context.on("request", lambda request: heard.append(request.url))
    context.on("weberror", heard.append)
    context.on("console", heard.append)
    student, other = Student(context.new_page(), lab_file), Student(context.new_page(), lab_file)
    chance, winners = random.Random(118), set()
    for number in range(4):
        student.tab.evaluate(
            "lab.move", {name: chance.randrange(len(each.stops)) for name, each in sliders.items()}
        )
        with student.tab.expect_download() as download:
            student.tab.click("#save")
        download.value.save_as("lab.toml")
        assert cli("run", "lab.toml", "--no-report", "--out", number).exit_code == 0
        results = netsim.load(str(number))
        summary = results.summary.set_index("case")
        reached = summary["time_to_target_s"].dropna()
        winner = "neither" if reached.empty else reached.idxmin()
        winners.add(winner)
        (verdict,) = student.read("#verdict")
        assert verdict.lower().startswith(winner)
        assert all(show(time, "s") in verdict for time in reached)
        assert student.read("#map [aria-current=true]") == [winner[0].upper()]
        for rank, (side, run) in enumerate(summary.iterrows()):
            assert student.read(f"{side}_time", f"{side}_sent", f"{side}_accuracy") == [
                *(show(run["time_s"], "s"), show(run["bytes_sent"], "B"), f"{run['accuracy']:.1%}")
            ]
            points = student.tab.evaluate(f"Chart.getChart('curves').data.datasets[{rank}].data")
            curve = results.metrics[results.metrics["run"] == run["run"]]
            unit = student.tab.evaluate("Chart.getChart('curves').options.scales.x.title.text")[6:-1]
            seconds = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}[unit]
            assert [point["x"] * seconds for point in points] == pytest.approx(
                list(curve["time_s"]), rel=1e-4
            )
            assert [point["y"] / 100 for point in points] == pytest.approx(list(curve["accuracy"]))
            bars = student.tab.evaluate(
                "Chart.getChart('timelines').data.datasets.flatMap((set) => set.data)"
            )
            spans = sorted(
                bar["x"] for bar in bars if bar["y"].lower() == side and isinstance(bar["x"], list)
            )
            # End to end, with no gap, from the start to the finish.
            starts, ends = zip(*spans, strict=True)
            assert [*starts, run["time_s"] / seconds] == pytest.approx([0, *ends], rel=1e-4)
        speedups = [
            float(text.replace(",", "")) for text in student.read("speedup", "full_formula", "simple_formula")
        ]
        # The paper has no latency: the data and the models each cross the link once, at its full rate.
        saved = tomllib.loads(Path("lab.toml").read_text(encoding="utf-8"))
        byte_s, agencies = 8 / parse(saved["network"]["bandwidth"], BANDWIDTH), saved["agencies"]["count"]
        paper = (4000 * 785 * byte_s + run["k_s_s"]) / (
            run["k_s_s"] / agencies + agencies * run["model_bytes"] * byte_s
        )
        assert speedups == pytest.approx([run["speedup"], run["speedup"], paper], rel=0.005)
    assert winners == {"centralized", "federated", "neither"}
    assert other.read("federated_time") == ["132 s"]
    assert heard == [lab_file.as_uri()] * 2
