"""A model's scaling comes from the rows that it learns from, and its fit does not depend on units."""

import numpy as np
import pandas as pd
import pytest

import netsim
from netsim.data.preparation import Preparation

SITES = ("aaa", "bbb", "ccc")
CENTRALIZED, CONSENSUS = {"name": "centralized", "epochs": 5}, {"name": "consensus", "iterations": 3}
ROUNDS = {"name": "synchronized", "rounds": 5, "local_epochs": 1, "deadline": "5 s"}
RVFL = {"name": "rvfl", "hidden": 30}
FIX = {"column": "x", "scale": 1 / 1024, "where": "site == 'ccc'"}


def rows(site, count=120):
    """The class is whether x is above 5."""
    x, z = np.random.default_rng(list(site.encode())).normal(size=(2, count))
    return pd.DataFrame({"x": 5 + x, "z": z, "y": np.where(x > 0, "p", "n"), "site": site})


@pytest.fixture
def run(tmp_path):
    """Runs on three sites, the last of which has `change` made to its rows."""

    def run(protocol, change=None, model=RVFL, given=True, target="y", overrides=None, **tables):
        frames = [rows(site) for site in SITES]
        frames[-1] = frames[-1].assign(**change or {})
        pd.concat(frames).to_csv(tmp_path / "train.csv", index=False)
        rows("test").to_csv(tmp_path / "test.csv", index=False)
        data = {"path": tmp_path / "train.csv", "target": target, "column": "site"}
        scenario = {
            "agencies": {"compute": "500 samples/s"},
            "network": {"bandwidth": "10 Mbit/s"},
            "data": data | ({"test_path": tmp_path / "test.csv"} if given else {}),
            "model": model,
            "training": {"batch_size": 20} | ({} if model["name"] == "rvfl" else {"learning_rate": 0.05}),
            "protocol": protocol,
        }
        results = netsim.run(scenario | tables, overrides=overrides)
        assert set(results.summary.status) == {"done"}, results.summary.reason.tolist()
        return results

    return run


# A power of two, so that the correction is exact.
OTHER_UNITS = {"x": lambda frame: frame.x * 1024}


def assert_same(ours, theirs, agency=None):
    np.testing.assert_equal(ours.model(0, agency), theirs.model(0, agency))
    probes = rows("probes")
    np.testing.assert_array_equal(ours.predict(probes, 0, agency), theirs.predict(probes, 0, agency))


@pytest.mark.parametrize("model", [RVFL, {"name": "mlp"}])
@pytest.mark.parametrize(
    "policy",
    [
        {"agencies.site.ccc.release.nothing": True},
        {"agencies.site.ccc.release.withhold_columns": ["x"]},
        {"coordinator.curation.drop_rows": "site == 'ccc'"},
    ],
)
def test_what_the_coordinator_never_accepted_has_no_effect(run, model, policy):
    plain, odd = (run(CENTRALIZED, change, model, overrides=policy) for change in (None, OTHER_UNITS))
    assert_same(plain, odd)
    assert odd.summary.accuracy[0] == plain.summary.accuracy[0] > 0.9


def test_a_withheld_target_does_not_set_the_targets_scale(run):
    silent = {"agencies.site.ccc.release.nothing": True}
    assert_same(*(run(CENTRALIZED, change, target="x", overrides=silent) for change in (None, OTHER_UNITS)))


def test_a_category_that_was_withheld_is_like_a_gap(run):
    silent = {"agencies.site.ccc.release.nothing": True}
    results = run(CENTRALIZED, {"y": "rare"}, target="x", overrides=silent)
    rare, gap, known = results.predict(pd.DataFrame({"z": 0, "y": ["rare", None, "p"]}))
    assert rare == gap != known


def test_withheld_images_have_no_effect(small, tmp_path):
    def run(factor):
        x = np.random.default_rng(0).normal(size=(80, 2, 4, 4))
        x[40:60] *= factor
        y = np.arange(80) % 2
        np.savez(
            tmp_path / "x.npz",
            x_train=x[:60],
            y_train=y[:60],
            x_test=x[60:],
            y_test=y[60:],
            s=np.arange(60) // 20,
        )
        agencies = {"compute": "100 samples/s", "site": {"2": {"release": {"nothing": True}}}}
        return netsim.run(
            small(CENTRALIZED, agencies=agencies, data={"path": tmp_path / "x.npz", "column": "s"})
        )

    np.testing.assert_equal(run(1).model(), run(1000).model())


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize(
    "stages",
    [
        [],
        [{"start": "weights", "protocol": ROUNDS}],
        [{"start": "weights", "protocol": ROUNDS | {"exchange": 5}}],
        [{"start": "weights", "protocol": CENTRALIZED}],
        [{"start": "features", "model": RVFL, "protocol": CONSENSUS}],
    ],
)
def test_units_that_curation_corrects_are_as_good_as_right_ones(run, given, stages):
    common = {"model": {"name": "mlp"}, "given": given, "stage": stages}
    right = run(CENTRALIZED, **common)
    fixed = run(CENTRALIZED, OTHER_UNITS, coordinator={"curation": {"transform": FIX}}, **common)
    assert_same(right, fixed)
    assert fixed.metrics.accuracy.tolist() == right.metrics.accuracy.tolist()
    assert fixed.summary.accuracy[0] > 0.9


def test_a_given_test_set_is_not_corrected(run):
    shifted = run(CENTRALIZED, coordinator={"curation": {"transform": {"column": "x", "offset": 100}}})
    assert shifted.summary.accuracy[0] == pytest.approx(np.mean(rows("test").y == "n"))


def test_a_correction_by_the_target_does_not_give_the_answer_away(run):
    telling = {"column": "z", "offset": 100, "where": "y == 'p'"}
    results = run(
        CENTRALIZED,
        given=False,
        coordinator={"curation": {"transform": telling}},
        overrides={"data.drop": "x"},
    )
    assert results.classes.set_index("label").accuracy.to_dict() == {"n": 1, "p": 0}


@pytest.mark.parametrize("model", [RVFL, {"name": "mlp"}])
def test_an_agency_alone_is_scaled_and_tested_by_its_own_rows(run, model):
    plain, odd = (run({"name": "local", "epochs": 5}, change, model) for change in (None, OTHER_UNITS))
    assert_same(plain, odd, "aaa")
    np.testing.assert_equal(plain.model(0, "ccc"), odd.model(0, "ccc"))
    assert plain.summary.worst_accuracy[0] > 0.9
    # To ccc every test row is far below its own.
    assert odd.summary.worst_accuracy[0] == pytest.approx(np.mean(rows("test").y == "n"))


def without_ccc(fed, settings):
    updates = yield fed.all(agency.train(fed.initial_model(), settings.local) for agency in fed.agencies[:2])
    fed.record(updates[0])


HUB_IS_LATE = {"agency": "hub", "duration": "2 s"}


@pytest.mark.parametrize(
    ("protocol", "outages"),
    [
        (ROUNDS, [{"agency": "ccc"}]),
        (ROUNDS, [{"link": ["ccc", "hub"]}]),
        (ROUNDS, [{"link": ["ccc", "hub"]}, HUB_IS_LATE]),
        ({"name": without_ccc}, [{"agency": "ccc"}, HUB_IS_LATE]),
    ],
)
def test_a_site_that_is_out_sets_nothing(run, protocol, outages):
    assert_same(
        *(
            run(protocol, change, outage=[{"start": "0 s"} | each for each in outages])
            for change in (None, OTHER_UNITS)
        )
    )


@pytest.mark.parametrize(
    ("outages", "sharing"),
    [
        ([], SITES),
        ([{"agency": "ccc", "start": "1 ms", "duration": "1 s"}], SITES),
        ([{"link": ["aaa", "hub"], "duration": "1 s"}], SITES[1:]),
        ([HUB_IS_LATE], SITES),
        ([{"agency": site, "duration": "1 s"} for site in SITES], SITES),
    ],
)
@pytest.mark.parametrize("protocol", [CONSENSUS, {"name": "one-shot"}])
def test_the_agencies_in_reach_at_the_start_share_their_statistics(run, tmp_path, protocol, outages, sharing):
    # So heavy a penalty leaves β at zero, and the prediction at the mean of the targets.
    results = run(
        protocol,
        model=RVFL | {"ridge": 1e30},
        target="x",
        outage=[{"start": "0 s"} | each for each in outages],
    )
    assert results.predict(rows("probes"))[0] == pytest.approx(
        pd.concat(map(rows, sharing)).x.mean(), rel=1e-12
    )


def test_a_later_stage_keeps_the_scaling_unless_it_starts_from_scratch(run):
    def mean_after(start):
        results = run(
            CENTRALIZED,
            model=RVFL | {"ridge": 1e30},
            target="x",
            stage=[{"start": start, "protocol": ROUNDS}],
            overrides={"agencies.site.ccc.release.nothing": True},
        )
        return results.predict(rows("probes"))[0]

    assert mean_after("weights") == pytest.approx(pd.concat(map(rows, SITES[:2])).x.mean(), rel=1e-12)
    assert mean_after("scratch") == pytest.approx(pd.concat(map(rows, SITES)).x.mean(), rel=1e-12)


def test_a_sweep_shares_a_training_only_where_the_scaling_is_the_same(run, trainings):
    def outcome(start, **tables):
        outage = [{"agency": "ccc", "start": start}]
        return run(ROUNDS, OTHER_UNITS, target="z", outage=outage, **tables).summary.rmse.tolist()

    # The same agencies train each time, but ccc shares its statistics if it is there at the start.
    swept = outcome("0 s", sweep={"outage.1.start": ["0 s", "1 ms", "2 ms"]})
    assert len(trainings) == 2
    assert swept == outcome("0 s") + 2 * outcome("1 ms")
    assert swept[0] != swept[1]


@pytest.mark.parametrize("protocol", [CENTRALIZED, ROUNDS, {"name": "local"}])
def test_timing_fits_nothing(small, monkeypatch, protocol):
    monkeypatch.delattr(Preparation, "scaler")
    monkeypatch.delattr(Preparation, "key")
    assert netsim.run(small(protocol), timing_only=True).summary.status[0] == "done"


@pytest.mark.parametrize(
    ("model", "protocol"),
    [
        (RVFL, CONSENSUS),
        (RVFL, {"name": "one-shot", "compression": "float16"}),
        ({"name": "mlp"}, {"name": "synchronized", "compression": "float16"}),
    ],
)
@pytest.mark.parametrize("shape", [(4,), (1, 2, 2)])
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e5, 3e5), (1, 1e9)])
def test_the_fit_is_the_same_in_any_units(small, tmp_path, model, protocol, shape, scale, offset):
    def rmse(scale, offset):
        x = np.random.default_rng(0).normal(size=(300, 4))
        x, y = x.reshape(-1, *shape) * scale + offset, x @ [1, 2, -1, 0.5] * scale + offset
        np.savez(tmp_path / "x.npz", x_train=x[:200], y_train=y[:200], x_test=x[200:], y_test=y[200:])
        scenario = small(
            protocol, data={"path": tmp_path / "x.npz"}, model=model, training={"batch_size": 10}
        )
        return netsim.run(scenario).summary.rmse[0] / scale

    assert rmse(scale, offset) == pytest.approx(rmse(1, 0), rel=1e-3)
    assert rmse(1, 0) < np.linalg.norm([1, 2, -1, 0.5])


@pytest.mark.parametrize("stopping", ["global", "distributed"])
def test_the_papers_tolerance_is_in_the_targets_own_units(small, tmp_path, stopping):
    def iterations(scale, tolerance):
        x = np.random.default_rng(0).normal(size=(100, 2))
        np.savez(tmp_path / "x.npz", x=x, y=x.sum(axis=1) * scale)
        protocol = {"name": "consensus", "overlay": "ring", "tolerance": tolerance, "stopping": stopping}
        scenario = small(protocol, 6, data={"path": tmp_path / "x.npz"}, model=RVFL, training={})
        return netsim.run(scenario).summary.iterations[0]

    assert iterations(1, 1e-6) == iterations(1000, 1) < iterations(1000, 1e-6)


def test_a_condition_finds_a_target_that_came_as_float32(small, tmp_path):
    x, y = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40, dtype=np.float32) / 10
    np.savez(tmp_path / "x.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    scenario = small(CENTRALIZED, 1, data={"path": tmp_path / "x.npz"})
    results = netsim.run(
        scenario, overrides={"agencies.release.withhold_rows": "label <= 0.1"}, timing_only=True
    )
    assert results.releases.withheld.tolist() == [2]
