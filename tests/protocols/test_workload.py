"""Absurd amounts of work are refused before anything runs, and large studies are not."""

import pytest

import netsim
from netsim.study.points import read_study

LINK = {"bandwidth": "10 Mbit/s"}
REAL = {"data": {"name": "g50c"}, "model": {"name": "rvfl", "hidden": 5}}
ROUNDS = {"name": "synchronized", "rounds": 2}
FLICKER = [{"agency": "a1", "mean_up": "1e-10 s", "mean_down": "1e-10 s"}]


def own(fed, settings):
    for _ in range(settings.rounds):
        yield fed.agencies[0].train(fed.initial_model(), settings.local)


def averaging(count, **protocol):
    tables = {"agencies": {"count": count}, "network": LINK | {"topology": "ring"}, "model": {"size": "40 B"}}
    return tables | {"protocol": {"name": "consensus"} | protocol}


@pytest.mark.parametrize(
    ("protocol", "tables", "words"),
    [
        # Ten updates of 1e12 arrivals, each with a message down and one up.
        ({"name": "buffered", "buffer": 10**12}, {}, r"2e\+13 messages.*buffer = 1,000,000,000,000"),
        # Four agencies each send to three.
        ({"name": "gossip", "rounds": 10**6, "iterations": 10**6}, {}, r"1.2e\+13 messages"),
        (
            {"name": "consensus", "iterations": 2},
            {"data": {"samples": 10**12, "sample_size": "1 B"}, "training": {"batch_size": 25}},
            r"2.4e\+11 messages.*batches of 25",
        ),
        (ROUNDS | {"local_steps": 10**9}, REAL, r"8e\+09 optimizer steps"),
        ({"name": own, "rounds": 3, "local_steps": 10**9}, REAL, r"3e\+09 optimizer steps"),
        (ROUNDS, {"stage": [{"protocol": {"name": "buffered", "buffer": 10**9}}]}, "from `buffered`"),
        *(
            (protocol, REAL | {"data": {"name": "mnist-5k"}, "training": {"batch_size": 1}}, r"4e\+09 optim")
            for protocol in (
                {"name": "centralized", "epochs": 10**6},
                {"name": "local", "epochs": 10**6},
                {"name": "one-shot", "local_epochs": 10**6},
                {"name": "movement", "passes": 1000, "local_epochs": 1000},
            )
        ),
        (ROUNDS, {"outage": FLICKER}, "random outages, from outage.mean_up"),
        (ROUNDS, {"outage": [FLICKER[0] | {"mean_down": "1 s"}]}, "random outages"),
    ],
)
def test_endless_work_is_refused(declared, protocol, tables, words):
    with pytest.raises(netsim.InputError, match=f"{words}.*limit is 1,000,000,000"):
        read_study(declared(protocol, 4, **tables))


@pytest.mark.parametrize(
    "scenario",
    [
        averaging(10_000),
        averaging(4, weights="laplacian", alpha=1e-12),
        {
            "agencies": {"count": 2},
            "network": LINK,
            "traffic": [{"src": "a1", "dst": "a2", "size": "1 GB"}],
            "outage": FLICKER,
        },
    ],
)
def test_endless_work_with_no_data_is_refused(scenario):
    with pytest.raises(netsim.InputError, match="limit is 1,000,000,000"):
        read_study(scenario)


def test_large_studies_pass(declared):
    hourly = [{"agency": "a1", "mean_up": "1 h", "mean_down": "1 min"}]
    large = [
        declared(ROUNDS | {"rounds": 10}, 100_000, outage=hourly),
        # Steps that are only timed cost nothing.
        declared(ROUNDS | {"local_steps": 10**9}, 4),
        averaging(1000),
        averaging(10_000, acceleration="chebyshev"),
    ]
    assert [len(read_study(scenario).points) for scenario in large] == [1] * 4
