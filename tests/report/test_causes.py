"""What the answer says a run waited for, and where it says the winner changes, against pencil and against new runs."""

import copy
import random

import pytest

import netsim
from netsim import report
from netsim.formula import Star
from netsim.units import show

ROUNDS = {"name": "synchronized", "rounds": 10, "local_epochs": 1}
FAST_HUB = {"bandwidth": "8 Mbit/s", "hub_bandwidth": "1 Gbit/s"}


@pytest.fixture(autouse=True)
def without_the_time_over_tcp(request, monkeypatch):
    """It takes longer than all the rest of these runs."""
    if "tcp" not in request.node.name:
        monkeypatch.setattr("netsim.study.findings._Timer.over_tcp", lambda *_: {})


def said(scenario, overrides=None):
    return " ".join(report.answer(netsim.run(scenario, overrides=overrides)))


def marked(results, run=None):
    """The titles' last lines, and the rows that the timeline marks."""
    timeline, chart = report.timeline(results, run=run), report.network_map(results, run=run)
    rows = [label.get_text() for label in timeline.get_yticklabels() if label.get_color() != "#222222"]
    return {" ".join(ax.get_title().splitlines()[1:]) for ax in (timeline, chart)}, rows


def test_a_busy_link_that_delays_nothing_is_not_the_cause(declared):
    # a3 takes 4 s each way and 2 s to train. At twice the rate that is 6 s, and then a1's shared link takes 5 s.
    scenario = declared(ROUNDS, 4, network=FAST_HUB, traffic=[{"src": "a1", "dst": "a2", "size": "500 MB"}])
    results = netsim.run(scenario, overrides={"agencies.site.a3.bandwidth": "2 Mbit/s"})
    assert report.answer(results)[1] == (
        "It waited mostly for a3's link: with twice its bandwidth, it would take 60 s and not 100 s; "
        "with no limit on it, 50 s."
    )
    assert marked(results) == ({"waited for a3's link"}, ["a3"])


def test_the_hubs_link_is_named_with_its_default(declared):
    # A hundred models of 1 s each go down, and up, around 2 s of training.
    assert (
        "the hub's link: with twice its bandwidth, it would take 102 s and not 202 s; with no limit on it, 4 s. "
        "That link is left at its default, 8 Mbit/s, and is full whenever it is used"
    ) in said(declared(ROUNDS | {"rounds": 1}, 100))


@pytest.mark.parametrize("target", [{"agency": "a2"}, {"link": ["a2", "hub"]}])
def test_an_outage_is_neither_training_nor_moving_models(declared, target):
    outages = [
        target | {"start": "0.5 s", "duration": "120 s"},
        {"agency": "a1", "start": "1 h", "duration": "1 d"},
    ]
    results = netsim.run(declared(ROUNDS, 4, network=FAST_HUB, outage=outages))
    _, cause, shares, *_ = report.answer(results)
    assert cause.endswith("without it, it would take 40 s and not 160 s.")
    assert shares.startswith("It spent its time on a2's outage (75%), ")
    assert marked(results)[1] == ["a2"]
    (bar,) = [bars for bars in report.timeline(results).collections if bars.get_label() == "out"]
    assert tuple(bar.get_paths()[0].get_extents().intervalx) == (0.5, 120.5)


def test_the_far_site_is_named_and_not_the_link_that_carries_most(declared):
    near = [{"a": name, "b": "NL", "latency": "10 ms"} for name in ("DE", "UK", "IS", "PT")]
    scenario = declared(
        ROUNDS,
        agencies={"names": ["UK", "IS", "PT", "IL"], "compute": "1e9 samples/s"},
        coordinator={"node": "DE"},
        network={"links": [*near, {"a": "DE", "b": "IL", "latency": "100 ms"}], "bandwidth": "1 Tbit/s"},
    )
    results = netsim.run(scenario)
    assert report.answer(results)[1].endswith("IL's latency: with it halved, it would take 1 s and not 2 s.")
    assert marked(results) == ({"waited for IL's latency"}, ["IL"])


def test_equally_slow_sites_are_named_together(declared):
    agencies = {"count": 4, "compute": [f"{rate} samples/s" for rate in (300, 6, 300, 6)]}
    text = said(declared(ROUNDS | {"rounds": 1}, 4, agencies=agencies, network={"bandwidth": "80 Gbit/s"}))
    assert "the machines of a2 and a4: with them twice as fast, it would take 50 s and not 100 s." in text
    assert "Nothing in the network matters: with a perfect one, it would take 100 s, against 100 s." in text


def test_a_deadline_is_put_down_to_the_sites_that_miss_it(declared):
    scenario = declared(ROUNDS | {"deadline": "30 s"}, 4, network=FAST_HUB)
    text = said(scenario, {"agencies.site.a2.latency": "100 s", "agencies.site.a3.bandwidth": "400 kbit/s"})
    assert "the links of a2 and a3: with them perfect, it would take 40 s and not 300 s" in text


def test_a_machine_that_misses_the_deadline_is_named(declared):
    # In time, a round is 1 s each way around 2 s of training. The rest of the 30 s goes on a3.
    scenario = declared(ROUNDS | {"deadline": "30 s"}, 4, network=FAST_HUB)
    text = said(scenario, {"agencies.site.a3.compute": "1 samples/s"})
    assert "mostly for a3's machine: with no limit on it, it would take 40 s and not 300 s." in text
    assert "on work that was cut off (87%)" in text


def test_a_deadline_that_one_site_misses_by_its_link_and_one_by_its_machine(declared):
    scenario = declared(ROUNDS | {"deadline": "30 s"}, 4, network=FAST_HUB)
    text = said(scenario, {"agencies.site.a2.latency": "100 s", "agencies.site.a3.compute": "1 samples/s"})
    assert "links and machines of a2 and a3: with no limit on them, it would take 40 s and not 300 s." in text
    assert "othing in the network" not in text


@pytest.mark.parametrize("slack", [{}, {"deadline": "1 h"}])
def test_a_link_and_a_machine_that_hide_each_other_are_named_together(declared, slack):
    # a2 trains for 100 s between trips of 1 s, and a3 for 2 s between trips of 50 s.
    slow = {"agencies.site.a2.compute": "6 samples/s", "agencies.site.a3.bandwidth": "160 kbit/s"}
    results = netsim.run(declared(ROUNDS | {"rounds": 1} | slack, 4, network=FAST_HUB), overrides=slow)
    assert report.answer(results)[1] == (
        "It waited mostly for a3's link and a2's machine at once: "
        "with both twice as fast, it would take 52 s and not 102 s."
    )
    assert marked(results) == ({"waited for a3's link and a2's machine at once"}, ["a2", "a3"])


def test_the_send_buffer_is_named_where_it_sets_the_rate(declared):
    network = {"bandwidth": "10 Gbit/s", "latency": "100 ms", "transport": "tcp"}
    assert "waited mostly for TCP's send buffer" in said(
        declared({"name": "one-shot"}, network=network, model={"size": "1 TB"})
    )


@pytest.mark.parametrize("scheme", ["ckks", "masks"])
def test_encryption_is_a_cause_of_its_own(declared, scheme):
    rates = {f"{work}_rate": "10 kB/s" for work in ("encrypt", "add", "decrypt")}
    scenario = declared(
        {"name": "one-shot", "encryption": scheme} | rates, 3, network={"bandwidth": "1 Tbit/s"}
    )
    assert "waited mostly for encryption" in said(scenario)


def test_a_wait_for_batches_is_not_put_down_to_the_network(small):
    protocol = {"name": "consensus", "iterations": 2, "batch_interval": "10 s"}
    assert "waited mostly for the data to arrive" in said(
        small(protocol, model={"name": "rvfl", "hidden": 5})
    )


def test_each_competitor_has_its_own_cause_and_a_folder_keeps_them(declared, cli, monkeypatch):
    cases = [{"label": "rounds"}, {"label": "central", "protocol": {"name": "centralized", "epochs": 10}}]
    scenario = declared(ROUNDS, 4, sweep={"case": cases})
    netsim.run(scenario, out="out", report=False)
    assert netsim.load("out").findings == {}
    monkeypatch.setattr("netsim.report.write", lambda *_: None)
    netsim.run(scenario, out="out")
    monkeypatch.setattr("netsim.engine.Simulation.run", None)
    results = netsim.load("out")
    assert marked(results, 0)[0] == {"waited for the hub's link"}
    assert marked(results, 1)[0] == {"waited for the hub's machine, then the hub's link"}


def test_a_long_run_is_timed_again_for_its_first_rounds(declared, monkeypatch):
    monkeypatch.setattr("netsim.study.findings._BUDGET", 1000)
    results = netsim.run(declared(ROUNDS | {"rounds": 100}, 4))
    (found,) = results.findings["causes"]
    rounds = found["step"]
    assert 1 < rounds < 100
    assert (
        f"its first {rounds} rounds would take {show(6 * rounds, 's')} and not {show(10 * rounds, 's')}"
        in report.answer(results)[1]
    )


@pytest.mark.parametrize(
    ("budget", "opening"),
    [
        (1000, "It waited mostly for a2's outage: without it, it would take 16.7 min and not 2.5 h."),
        (600, "It at first waited mostly for the hub's link: with twice its bandwidth, its first"),
    ],
)
def test_first_rounds_do_not_stand_for_a_run_that_changes_later(declared, monkeypatch, budget, opening):
    monkeypatch.setattr("netsim.study.findings._BUDGET", budget)
    late = [{"agency": "a2", "start": "995 s", "duration": "8000 s"}]
    assert opening in said(declared(ROUNDS | {"rounds": 100}, 4, outage=late))


def test_tcp_is_not_judged_by_a_first_round_that_is_unlike_the_rest(declared):
    # Round the ring, the second round's slices slow the first's. Each takes 12 s over the slow link, or more.
    network = {"topology": "ring", "bandwidth": ["100 Mbit/s", "10 Mbit/s", "100 Mbit/s", "100 Mbit/s"]}
    scenario = declared({"name": "all-reduce"}, 4, network=network, model={"size": "10 MB"})
    found = netsim.run(scenario).over_tcp
    assert found["time_s"] / found["own_s"] > 0.95


def test_a_race_of_unequal_work_says_so(declared):
    protocols = [{"name": "centralized", "epochs": 50}, {"name": "one-shot"}]
    results = netsim.run(declared(None, 4, sweep={"protocol": protocols}))
    assert "in 6 s for 1 pass over the data; " in report.answer(results)[0]
    assert list(report.table(results)["passes"]) == ["50", "1"]


def test_in_a_budget_the_cause_is_of_the_work_that_fitted(declared):
    # The data takes 2.4 s, and ten steps 2 s. Three such pieces fit in the budget.
    scenario = declared({"name": "centralized"}, 4, evaluation={"until": "9 s"}, training={"batch_size": 60})
    assert "machine: with it twice as fast, its first 30 steps would take 5.4 s and not 8.4 s" in said(
        scenario
    )


def test_nothing_trains_again_where_timing_changes_what_is_learned(small, trainings):
    scenario = small({"name": "buffered", "updates": 40, "buffer": 2}, evaluation={"target": 0.8})
    results = netsim.run(scenario, overrides={"agencies.site.a1.bandwidth": "20 kbit/s"})
    updates = results.metrics["step"][results.metrics["accuracy"] >= 0.8].iloc[0]
    assert f"its first {updates} updates would take" in report.answer(results)[1]
    assert len(trainings) == 1


def random_scenario(seed):
    """With every number explicit, in base units, so that a relief is a change of one of them."""
    rng = random.Random(seed)
    names = [f"s{n}" for n in range(rng.randint(2, 6))]

    def around(usual):
        return usual * 10 ** rng.uniform(-1, 1)

    rate, delay, speed = around(1e7), around(0.2), around(300)
    nodes = ["hub", *["relay"] * rng.randint(0, 1), *names]
    links = [
        {"a": node, "b": rng.choice(nodes[:place]), "bandwidth": around(rate), "latency": around(delay)}
        for place, node in enumerate(nodes[1:], 1)
    ]
    protocol = rng.choice(
        [
            {"name": "synchronized", "rounds": 3, "local_epochs": 1, "fraction": rng.choice([0.5, 1])},
            {"name": "buffered", "updates": 6, "buffer": 2, "local_epochs": 1},
            {"name": "gossip", "rounds": 2, "overlay": "complete"},
            *({"name": name} for name in ("centralized", "one-shot", "movement")),
        ]
    )
    return {
        "links": links,
        "speeds": {name: around(speed) for name in ["hub", *names]},
        "outage": [{"agency": rng.choice(names), "start": "1 s", "duration": f"{around(10)} s"}]
        * (seed % 3 == 0),
        "traffic": [{"src": names[0], "dst": "hub", "size": "1 GB"}] * (seed % 4 == 0),
        "protocol": protocol,
    }


def run_of(world):
    links = [
        link | {"bandwidth": f"{link['bandwidth']} bit/s", "latency": f"{link['latency']} s"}
        for link in world["links"]
    ]
    hub, *speeds = (f"{speed} samples/s" for speed in world["speeds"].values())
    return netsim.run(
        {
            "agencies": {"names": list(world["speeds"])[1:], "compute": speeds},
            "coordinator": {"node": "hub", "compute": hub},
            "network": {"links": links},
            "data": {"samples": 3000, "sample_size": "1 kB"},
            "model": {"size": "1 MB"},
            **{key: world[key] for key in ("outage", "traffic", "protocol")},
        }
    )


def relieved(world, *causes):
    world = copy.deepcopy(world)
    for kind, links, ends in (map(cause.get, ("kind", "links", "ends")) for cause in causes):
        for link in world["links"] if kind in ("bandwidth", "latency") else ():
            if links is None or {link["a"], link["b"]} in map(set, links):
                link[kind] *= 2 if kind == "bandwidth" else 0.5
        for name in world["speeds"]:
            if kind == "compute" and (ends is None or [name] in ends):
                world["speeds"][name] *= 2
        world |= {key: [] for key in ("outage", "traffic") if key == kind}
    return run_of(world).summary["time_s"][0]


@pytest.mark.parametrize("seed", range(36))
def test_relieving_the_named_cause_shortens_the_run_by_what_the_answer_says(seed):
    world = random_scenario(seed)
    results = run_of(world)
    own, (found,) = results.summary["time_s"][0], results.findings["causes"]
    assert found["causes"]
    sentence = report.answer(results)[1]
    for cause in found["causes"]:
        if cause["kind"] != "network":
            seconds = relieved(world, *cause.get("parts", [cause]))
            assert seconds == pytest.approx(cause.get("time_s", cause["all_s"]), rel=1e-9)
            assert seconds < own
            assert f"it would take {show(seconds, 's')} and not {show(own, 's')}" in sentence
    # Unless what is named is most of the time, no other kind is more of it.
    doubled = [
        2 * (1 - relieved(world, {"kind": kind}) / own) for kind in ("bandwidth", "latency", "compute")
    ]
    assert found["causes"][0]["share"] >= min(0.5, max(doubled) - 1e-9)


def sweep_of(declared, *protocols, **tables):
    """Ten agencies with 6 MB of data, on which a pass takes one machine 20 s."""
    cases = [{"label": "central", "protocol": {"name": "centralized", "epochs": 10}}]
    cases += [{"label": f"rival {n}", "protocol": protocol} for n, protocol in enumerate(protocols, 1)]
    return declared(
        None, 10, sweep={"network.bandwidth": ["100 kbit/s", "1 Gbit/s"], "case": cases}, **tables
    )


def test_the_break_even_is_the_closed_forms(declared):
    results = netsim.run(sweep_of(declared, ROUNDS))
    even = Star(6e6, 1e6, training_s=200, rounds=10, download=True).break_even_bandwidth(10)
    assert results.findings["break_evens"][0]["value"] == pytest.approx(even, rel=1e-4)
    assert report.answer(results)[1] == (
        "As bandwidth grows, central wins below 8.62 Mbit/s; rival 1 wins above 8.62 Mbit/s."
    )
    ax = report.time_to_target(results, key="network.bandwidth")
    assert [text.get_text() for text in ax.texts] == ["8.62 Mbit/s"]
    for line in ax.lines[:2]:
        assert line.get_xydata()[1] == pytest.approx([even, 200 + 48e6 / even], rel=1e-4)
        assert line.get_markevery() == [True, False, True]


@pytest.mark.parametrize(
    ("key", "values", "even"),
    [
        # With p in MB/s and no other limit: 200 + 6/p against 20 + 200/p.
        ("coordinator.processing", ["100 kB/s", "800 Mbit/s"], "1.08 MB/s"),
        # With s for a step, and 0.008 s for a megabyte: 0.048 + 470 s against 1.6 + 50 s.
        ("agencies.compute", ["0.001 s/step", "1 s/step"], "0.0037 s/step"),
    ],
)
def test_a_break_even_is_in_the_unit_of_its_setting(declared, key, values, even):
    scenario = sweep_of(declared, ROUNDS, network={"bandwidth": "1 Gbit/s"})
    scenario["sweep"] = {key: values, "case": scenario["sweep"]["case"]}
    assert f"central wins below {even}; rival 1 wins above {even}." in said(scenario)


def test_a_winner_between_two_swept_values_is_found(declared):
    # With b in Mbit/s: 200 + 48/b, 80 + 80/b and 20 + 1600/b, which cross at 0.267 and 25.3.
    text = said(sweep_of(declared, {"name": "one-shot", "local_epochs": 40}, ROUNDS))
    assert (
        "central wins below 267 kbit/s; rival 1 wins from 267 kbit/s to 25.3 Mbit/s; rival 2 wins above"
        in text
    )


def test_the_break_even_to_a_target_is_where_new_runs_tie(small, trainings):
    protocols = [
        {"name": "centralized", "epochs": 3},
        {"name": "synchronized", "rounds": 30, "local_steps": 2},
    ]
    sweep = {"network.bandwidth": ["10 kbit/s", "1 Gbit/s"], "seed": [0, 1], "protocol": protocols}
    scenario = small(None, sweep=sweep, evaluation={"target": 0.8, "every_steps": 4})
    scenario["coordinator"] = {"compute": "10000 samples/s"}
    results = netsim.run(scenario)
    before, (even,) = len(trainings), results.findings["break_evens"]
    assert len(trainings) == before
    there = netsim.run(scenario, overrides={"network.bandwidth": f"{even['value']} bit/s"}).summary
    first, second = there.groupby("protocol")["time_to_target_s"].mean()
    assert first == pytest.approx(second, rel=1e-4)


def test_a_failure_is_not_a_break_even(declared):
    # At 100 kbit/s the data is in after 480 s, and the rounds are still going when a1 dies.
    results = netsim.run(sweep_of(declared, ROUNDS, outage=[{"agency": "a1", "start": "1000 s"}]))
    assert results.findings["break_evens"] == []
    assert report.answer(results)[1] == (
        "As bandwidth grows, only central gets there at 100 kbit/s; rival 1 wins at 1 Gbit/s."
    )


def test_lists_that_are_written_alike_are_two_rows(declared):
    lists = [["8 Mbit/s"] * 29 + [last] for last in ("8 Mbit/s", "80 kbit/s")]
    table = report.table(netsim.run(declared({"name": "one-shot"}, 30, sweep={"network.bandwidth": lists})))
    assert list(table["time"]) == ["32 s", "102 s"]
    assert list(table["bandwidth"]) == ['[30 × "8 Mbit/s"]', '[29 × "8 Mbit/s", "80 kbit/s"]']
    uneven = [["8 Mbit/s", "9 Mbit/s"] * 14 + each[-2:] for each in lists]
    results = netsim.run(declared({"name": "one-shot"}, 30, sweep={"network.bandwidth": uneven}))
    assert len(report.table(results)) == 2
