import numpy as np
import pytest
from scipy.special import expit
from threadpoolctl import threadpool_info, threadpool_limits

from netsim import learning
from netsim.errors import Diverged
from netsim.seeds import stream


def hidden_layer(features, units):
    """The paper's hidden layer: sigmoid units, uniform on [−1, 1]."""
    random = stream(0, "model")
    weights, biases = random.uniform(-1, 1, (features.shape[1], units)), random.uniform(-1, 1, units)
    return expit(features @ weights + biases)


@pytest.mark.parametrize("batch_size", [1, 7, 700])
@pytest.mark.parametrize("classes", [None, 2, 4])
def test_one_node_equals_batch_ridge(toy, make_learner, fit, classes, batch_size):
    data = toy(classes=classes, count=700 if batch_size > 1 else 50)
    learner = make_learner({"name": "rvfl", "hidden": 30, "ridge": 0.125}, data)
    beta, state = None, None
    for start in range(0, data.count, batch_size):
        beta, state = fit(learner, data.train[start : start + batch_size], weights=beta, state=state)

    h, y = hidden_layer(data.train.x, 30), data.train.y
    mean, deviation = data.train.target_scale
    standard = (y.astype(float) - mean) / deviation
    targets = standard if classes is None else 2 * y - 1 if classes == 2 else np.eye(classes)[y]
    ridge = np.linalg.solve(h.T @ h + 0.125 * np.eye(30), h.T @ targets)
    np.testing.assert_allclose(beta, ridge.ravel(), rtol=1e-7, atol=1e-9)
    assert learner.blueprint.size == ridge.nbytes

    outputs = hidden_layer(data.test.x, 30) @ ridge
    if classes is None:
        expected = np.sqrt(np.mean((mean + deviation * outputs - data.test.y) ** 2))
    else:
        expected = np.mean((outputs > 0 if classes == 2 else outputs.argmax(axis=1)) == data.test.y)
    assert learner.evaluate([beta]).value == pytest.approx(expected)


def test_an_update_from_an_averaged_beta_follows_equations_16_and_17(toy, make_learner, fit):
    data = toy(classes=None)
    learner = make_learner({"name": "rvfl", "hidden": 20, "ridge": 10}, data)
    p, state = np.eye(20) / 10, None
    for start in (0, 5, 10):
        rows = data.train[start : start + 5]
        averaged = np.random.default_rng(start).normal(size=20)
        kept = None if state is None else (state.root, state.root.copy())
        beta, state = fit(learner, rows, weights=averaged, state=state)

        h = hidden_layer(rows.x, 20)
        p = p - p @ h.T @ np.linalg.inv(np.eye(5) + h @ p @ h.T) @ h @ p
        y = (rows.y.astype(float) - rows.target_scale[0]) / rows.target_scale[1]
        np.testing.assert_allclose(beta, averaged + p @ h.T @ (y - h @ averaged), rtol=1e-9)
        assert kept is None or np.array_equal(*kept)


def test_a_tiny_ridge_stays_accurate(toy, make_learner, fit):
    data = toy(shape=(2,), classes=None)
    learner = make_learner({"name": "rvfl", "hidden": 100, "ridge": 1e-12}, data)
    beta, state = None, None
    for start in range(0, 200, 5):
        beta, state = fit(learner, data.train[start : start + 5], weights=beta, state=state)
    assert learner.evaluate([beta]).value < 0.001 * data.test.y.std()


def test_results_do_not_depend_on_threads(toy, make_learner, fit):
    data = toy(shape=(200,), count=600)
    results = []
    for threads in (1, 3):
        learning.set_threads(threads)
        with threadpool_limits(threads, "blas"):
            learner = make_learner({"name": "rvfl", "hidden": 300}, data)
            before = threadpool_info()
            results.append(fit(learner, data.train)[0])
            assert threadpool_info() == before
    np.testing.assert_array_equal(*results)


def test_weights_that_are_not_finite_are_reported(toy, make_learner, fit):
    data = toy(classes=None)
    saver = make_learner("rvfl", data)
    beta, _ = fit(saver, data.train)
    with pytest.raises(Diverged):
        saver.evaluate([beta * np.inf])
