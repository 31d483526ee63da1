"""Apps give Flower's own results, whichever of its parts they use."""

import random
import socket
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import netsim

HERE = Path(__file__).parent
LEGACY = """
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod, fixedclipping_mod
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerAppComponents, ServerConfig, strategy as old
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow


class Node(NumPyClient):
    def __init__(self, node):
        self.node = node

    def get_parameters(self, config):
        return [np.zeros(SIZE, np.float32)]

    def fit(self, parameters, config):
        return [parameters[0] + self.node + 1], 100 * (self.node + 1), {}

    def evaluate(self, parameters, config):
        return float(self.node), 100 * (self.node + 1), {"accuracy": self.node / 100}


def legacy(make, mods=(), **config):
    node = ClientApp(lambda context: Node(context.node_config["partition-id"]).to_client(), list(mods))
    parts = lambda context: ServerAppComponents(strategy=make(), config=ServerConfig(2, **config))
    return node, ServerApp(server_fn=parts)


SIZE = 10
"""


def weights(results):
    assert results.summary["status"][0] == "done", results.summary["reason"][0]
    (array,) = results.model().values()
    return array


@pytest.mark.parametrize(("name", "examples", "downloads"), [("digits", 375, 2), ("legacy", 172, 2)])
def test_the_model_is_that_of_flowers_own_simulation(name, examples, downloads):
    results = netsim.run(
        {
            "agencies": {"count": 4, "compute": "100 samples/s"},
            "network": {"bandwidth": "1 Tbit/s", "latency": "25 ms"},
            "protocol": {"name": "flower", "app": str(HERE / name), "local_epochs": 2, "runtime": "none"},
        }
    )
    theirs, ours = np.load(HERE / f"{name}.npz"), results.model()
    assert set(ours) == set(theirs)
    for key in theirs:
        # Flower adds the replies in the order of their arrival.
        np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-5, atol=1e-5)
    each_round = 2 * examples / 100 + 2 * downloads * 0.025
    assert np.diff([0, *results.metrics["time_s"]]) == pytest.approx(each_round, rel=1e-5)


# Seven nodes add 1 to 7 with weights 1 to 7, so the weighted mean is 140 / 28.
@pytest.mark.parametrize(
    ("made", "after_one_round"),
    [
        ("FedAvg(**ALL)", 5),
        ("FedProx(proximal_mu=0.1, **ALL)", 5),
        ("FedAvgM(server_learning_rate=0.5, **ALL)", 2.5),
        ("FedMedian(**ALL)", 4),
        ("FedTrimmedAvg(beta=0.2, **ALL)", 4),
        ("FedAdagrad(eta=0.1, tau=1e-9, **ALL)", 0.1),
        ("FedYogi(eta=0.1, beta_1=0.5, beta_2=0.75, tau=1e-9, **ALL)", 0.1),
        # Flower's Adam corrects its bias as for the next round.
        (
            "FedAdam(eta=0.1, beta_1=0.5, beta_2=0.75, tau=1e-9, **ALL)",
            0.1 * (1 - 0.75**2) ** 0.5 / (1 - 0.5**2),
        ),
        ("QFedAvg(client_learning_rate=0.1, q=0, **ALL)", 4),
        # With all the others as its neighbours, the middle one is the nearest.
        ("Krum(num_malicious_nodes=-1, **ALL)", 4),
        ("MultiKrum(num_malicious_nodes=0, num_nodes_to_select=7, **ALL)", 5),
        ("Bulyan(num_malicious_nodes=1, **ALL)", None),
        ("DifferentialPrivacyServerSideFixedClipping(strategy.FedAvg(**ALL), 0, 1, 7)", 0.5),
        ("DifferentialPrivacyServerSideAdaptiveClipping(strategy.FedAvg(**ALL), 0.01, 7)", None),
    ],
)
def test_built_in_strategies(app, made, after_one_round):
    app.write(f"""
        ALL = dict(fraction_evaluate=0)
        main = lambda grid, context: strategy.{made}.start(grid, ArrayRecord([np.zeros(4, np.float32)]), 1)
    """)
    final = weights(app.run(7))
    if after_one_round is None:
        assert final.min() > 0 and final.max() < 7
    else:
        assert final == pytest.approx(after_one_round, rel=1e-4)


@pytest.mark.parametrize(("made", "answers"), [("FedXgbBagging", 3), ("FedXgbCyclic", 1)])
def test_strategies_for_trees(app, made, answers):
    app.write(f"""
        import json

        def step(message, context):
            trees = {{"gbtree_model_param": {{"num_trees": "1", "num_parallel_tree": "1"}}, "trees": [{{}}]}}
            trees |= {{"iteration_indptr": [0, 1], "tree_info": [0]}}
            text = json.dumps({{"learner": {{"gradient_booster": {{"model": trees}}}}}}).encode()
            content = {{"arrays": ArrayRecord([np.frombuffer(text, np.uint8)])}}
            return Message(RecordDict(content | {{"m": MetricRecord({{"num-examples": 1}})}}), reply_to=message)

        none = ArrayRecord([np.frombuffer(b"", np.uint8)])
        main = lambda grid, context: strategy.{made}(fraction_evaluate=0).start(grid, none, 1)
    """)
    results = app.run(3)
    assert f'"num_trees": "{answers}"' in weights(results).tobytes().decode()
    assert results.metrics["answers"].tolist() == [answers]


def test_mods_run_and_noise_follows_the_seed(app):
    app.write("""
        from flwr.clientapp.mod import fixedclipping_mod

        client = ClientApp(mods=[fixedclipping_mod])
        client.train()(step)

        def main(grid, context):
            half = strategy.FedAvg(fraction_train=0.5, fraction_evaluate=0)
            private = strategy.DifferentialPrivacyClientSideFixedClipping(half, 0.002, 500, 2)
            unseeded = np.random.default_rng().normal(size=250_000) / 1e3
            private.start(grid, ArrayRecord([unseeded]), 1)
    """)
    before = random.getstate(), time.sleep
    first, again, other = (weights(app.run(4, seed=seed)) for seed in (1, 1, 2))
    assert (random.getstate(), time.sleep) == before
    assert (first == again).all() and (first != other).all()
    # Clipped to a norm of 500, each of 250,000 weights moves by 1. The noise is 0.002 * 500 / 2.
    assert (first.mean(), first.std()) == pytest.approx((1, 0.5), abs=0.01)


# Each node's change is clipped to a norm of 1, so each of four weights moves by a half.
@pytest.mark.parametrize(
    ("mods", "made"),
    [
        ("mod.LocalDpMod(1, 1e-9, 1, 0.5), mod.message_size_mod, mod.arrays_size_mod", "plain"),
        (
            "mod.adaptiveclipping_mod",
            "strategy.DifferentialPrivacyClientSideAdaptiveClipping(plain, 0, 2, 1)",
        ),
    ],
)
def test_mods_clip(app, mods, made):
    app.write(f"""
        from flwr.clientapp import mod

        client, plain = ClientApp(mods=[{mods}]), strategy.FedAvg(fraction_evaluate=0)
        client.train()(step)
        main = lambda grid, context: {made}.start(grid, ArrayRecord([np.zeros(4)]), 1)
    """)
    assert weights(app.run()) == pytest.approx(0.5, abs=1e-6)


def test_the_legacy_wrapper_clips_with_no_socket_or_ray(app, monkeypatch):
    private = "lambda: old.DifferentialPrivacyClientSideFixedClipping(old.FedAvg(), 0, 1, 2)"
    app.write(LEGACY + f"SIZE = 4\nclient, server = legacy({private}, [fixedclipping_mod])")
    calls = []
    for name in ("connect", "bind"):
        monkeypatch.setattr(socket.socket, name, lambda *given: calls.append(given))
    monkeypatch.setitem(sys.modules, "ray", None)
    assert weights(app.run(protocol={"runtime": "deployment"})) == pytest.approx(1) and not calls


def test_the_legacy_server_asks_its_nodes_side_by_side(app):
    results = app.write(LEGACY + "client, server = legacy(old.FedAvg)").run(40)
    assert results.summary["time_s"][0] == pytest.approx(2 * 40, abs=0.05)
    assert weights(results) == pytest.approx(2 * 27)
    # With no function to aggregate it, the accuracy is the nodes' weighted mean.
    assert results.metrics[["loss", "accuracy"]].iloc[0].tolist() == pytest.approx([26, 0.26])


@pytest.mark.parametrize(("nodes", "threads", "turns"), [(4, 2, 2), (32, None, 1), (33, None, 2)])
def test_a_deployed_legacy_server_asks_as_many_nodes_as_it_has_threads(app, nodes, threads, turns):
    app.write(
        LEGACY
        + f"""
from flwr.server import Server, SimpleClientManager

def parts(context):
    plain = old.FedAvg(fraction_evaluate=0, initial_parameters=ndarrays_to_parameters([np.zeros(1)]))
    (own := Server(client_manager=SimpleClientManager(), strategy=plain)).set_max_workers({threads})
    return ServerAppComponents(server=own)

client, server = legacy(None)[0], ServerApp(server_fn=parts)
"""
    )
    results = app.run(protocol={"runtime": "deployment"}, agencies={"count": nodes, "compute": "100 s/round"})
    assert results.summary["time_s"][0] // 100 == turns and results.metrics["answers"][0] == nodes


@pytest.mark.parametrize(
    ("made", "moved"),
    [
        ("FedMedian()", 2),
        ("FedAvgM(server_learning_rate=0.5, initial_parameters=ZERO)", 7 / 6),
        ("FaultTolerantFedAvg()", 7 / 3),
        ("FedAdagrad(eta=0.1, initial_parameters=ZERO)", 0.1 * (1 + 0.5**0.5) / 2),
    ],
)
def test_legacy_strategies(app, made, moved):
    zero = "ZERO = ndarrays_to_parameters([np.zeros(SIZE, np.float32)])\n"
    results = app.write(f"{LEGACY}{zero}client, server = legacy(lambda: old.{made})").run(3)
    assert weights(results) == pytest.approx(2 * moved, rel=1e-4)


def test_a_round_that_the_strategy_throws_away_has_no_contributions(app):
    strict = "client, server = legacy(lambda: old.FedAvg(accept_failures=False), round_timeout=2.5)"
    results = app.write(LEGACY + strict).run(3)
    assert not weights(results).any()
    assert results.summary["skipped_rounds"][0] == 2 and results.contributions.empty


def test_a_legacy_round_timeout_drops_the_slow_node(app):
    results = app.write(LEGACY + "client, server = legacy(old.FedAvg, round_timeout=2.5)").run(3)
    assert results.metrics["answers"][0] == 2
    assert weights(results) == pytest.approx(2 * 5 / 3)


@pytest.mark.parametrize(("timeout", "moved", "seconds"), [(None, 55 / 15, 5), (4.5, 30 / 10, 4.5)])
def test_secure_aggregation_with_and_without_a_dropout(app, timeout, moved, seconds):
    app.write(
        LEGACY
        + f"""
client, _ = legacy(None, [secaggplus_mod])

def main(grid, context):
    context = LegacyContext(context, ServerConfig(1), old.FedAvg(fraction_evaluate=0))
    DefaultWorkflow(SecAggPlusWorkflow(5, 3, timeout={timeout}))(grid, context)
"""
    )
    results, again = app.run(5), app.run(5)
    assert weights(results) == pytest.approx(moved, abs=1e-3)
    # Four exchanges are one round, and only one of them trains.
    assert results.metrics["time_s"].tolist() == pytest.approx([seconds], abs=0.05)
    assert results.transfers.equals(again.transfers) and (weights(results) == weights(again)).all()


def test_a_loop_of_the_apps_own_has_rounds_and_node_state(app):
    app.write("""
        @client.evaluate()
        def evaluate(message, context):
            seen = context.state.setdefault("seen", ConfigRecord({"times": 0}))
            seen["times"] += 1
            metrics = {"num-examples": 1, "score": seen["times"] * context.node_config["scale"], "step": 7}
            return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)

        def main(grid, context):
            for _ in range(3):
                for kind in ("train", "evaluate"):
                    content = RecordDict({"arrays": START} if kind == "train" else {})
                    grid.send_and_receive([Message(content, node, kind) for node in grid.get_node_ids()])
    """)
    evaluation = {"metric": "score", "better": "higher", "target": 40}
    results = app.run(protocol={"node_config": {"scale": [10, 30]}}, evaluation=evaluation)
    assert results.metrics[["step", "score", "app_step"]].to_numpy().tolist() == [
        [n, 20 * n, 7] for n in (1, 2, 3)
    ]
    assert results.summary["time_to_target_s"][0] == pytest.approx(8, abs=0.01)


OWN_LOOP = """
@client.evaluate()
def evaluate(message, context):
    metrics = {"num-examples": 1, "score": message.content["told"]["trainings"] + context.node_config["partition-id"]}
    return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)

def main(grid, context):
    trainings, nodes = 0, grid.get_node_ids()
    for act in %r:
        content = RecordDict({"arrays": START} if act == "T" else {"told": ConfigRecord({"trainings": trainings})})
        trainings += act == "T"
        if act == "S":
            time.sleep(100)
        elif act == "P":
            grid.push_messages([Message(RecordDict({"arrays": START}), nodes[0], "train")])
        else:
            asked = [nodes[int(act)]] if act.isdigit() else nodes
            grid.send_and_receive([Message(content, node, "train" if act == "T" else "evaluate") for node in asked])
"""


# Train, Evaluate all or one node by its number, Sleep, and Push a message whose reply is never read.
@pytest.mark.parametrize(
    ("acts", "times"),
    [("ETETE", [4, 8]), ("T01T01", [4, 8]), ("TESTES", [4, 108]), ("TSETE", [104, 108]), ("TETEP", [4, 8])],
)
def test_a_score_in_the_apps_own_loop_belongs_to_the_training_before_it(app, acts, times):
    metrics = app.write(OWN_LOOP % acts).run().metrics
    assert metrics["score"].tolist() == [1.5, 2.5]
    assert metrics["time_s"].tolist() == pytest.approx(times, abs=0.02)


def test_globals_are_new_for_each_message_as_in_a_deployment(app):
    (app.folder / "cache.py").write_text("node, calls = None, 0", encoding="utf-8")
    app.write("""
        import cache

        def step(message, context):
            if cache.node is None:
                cache.node = context.node_config["partition-id"]
            cache.calls += 1
            metrics = MetricRecord({"num-examples": 100 * (cache.node + 1), "calls": cache.calls})
            return Message(RecordDict({"arrays": START, "metrics": metrics}), reply_to=message)

        def progress(server_round, arrays):
            import cache

            cache.calls += 10
            return MetricRecord({"calls": cache.calls})
    """)
    results = app.run()
    assert results.contributions["samples"].tolist() == [100, 200]
    assert results.metrics[["train_calls", "calls"]].to_numpy().tolist() == [[1, 20], [1, 30]]


def test_a_message_leaves_no_data_or_log_handler_behind_and_its_pickles_load(app):
    app.write("""
        import logging, pickle, weakref

        class Data:
            pass

        DATA, log = Data(), logging.getLogger(__file__)
        log.addHandler(logging.NullHandler())
        vars(log).setdefault("alive", weakref.WeakSet()).add(DATA)
        plain = step

        def step(message, context):
            kept = context.state.setdefault("kept", ConfigRecord({"data": pickle.dumps(DATA)}))
            assert type(pickle.loads(kept["data"])) is Data
            reply = plain(message, context)
            reply.content["metrics"].update(alive=len(log.alive), handlers=len(log.handlers))
            return reply
    """)
    # The server's, and this message's.
    assert app.run().metrics[["train_alive", "train_handlers"]].to_numpy() == pytest.approx(2)


def test_metrics_with_like_names_each_keep_a_column(app):
    app.write("progress = lambda *_: MetricRecord({'accuracy': 0.5, 'Accuracy': 0.25, 'train_loss': 7})")
    row = app.run().metrics.iloc[0]
    assert row[["accuracy", "Accuracy", "train_loss", "train_train_loss"]].tolist() == pytest.approx(
        [0.5, 0.25, 7, 5 / 3]
    )


@pytest.mark.parametrize(("value", "status"), [("nan", "diverged"), ("inf", "done")])
def test_a_model_with_nan_has_diverged(app, value, status):
    assert app.write(f"START = ArrayRecord([np.array([0, np.{value}])])").run().summary["status"][0] == status
