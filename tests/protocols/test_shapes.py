"""Rings and hierarchies: their seconds and bytes, and the slices and uploads that they are made of."""

import numpy as np
import pytest

import netsim
from netsim.protocols import Ring

RING = {"name": "all-reduce", "rounds": 1, "local_epochs": 1}
TIERS = {"name": "hierarchical", "groups": 2, "rounds": 1, "local_epochs": 1}
SHARES = ["computing_share", "sending_share", "receiving_share", "waiting_share"]


@pytest.mark.parametrize("count", [1, 2, 4, 10])
def test_a_ring_takes_its_formula(declared, count):
    results = netsim.run(declared(RING, count, network={"bandwidth": "8 Mbit/s", "latency": "5 ms"}))
    steps = 2 * (count - 1)
    assert results.summary.time_s[0] == pytest.approx(2 + steps / count + steps * 0.01)
    assert list(results.transfers.bytes) == [1e6 / count] * count * steps


@pytest.mark.parametrize(("overlap", "hidden"), [(False, 0), (1, 0.5), (2, 1), (4, 1.5), (True, 1.5)])
def test_overlap_hides_the_ring_behind_training(declared, overlap, hidden):
    protocol = {"name": "all-reduce", "rounds": 3, "local_steps": 4, "overlap": overlap}
    results = netsim.run(declared(protocol, 4, agencies={"count": 4, "compute": "0.5 s/step"}))
    assert list(results.metrics.time_s) == pytest.approx([3.5, 7 - hidden, 10.5 - 2 * hidden])
    assert results.sites.computing_share[0] == pytest.approx(6 / (10.5 - 2 * hidden))


def test_int4_is_half_a_byte_on_every_hop_of_a_magnified_model(small):
    model = {"name": "linear", "parameters": 102 * 2560, "dtype": "bfloat16"}
    network = {"topology": "ring", "bandwidth": "1 Mbit/s"}
    sweep = {"protocol.compression": ["none", "int4"]}
    transfers = netsim.run(
        small(RING, 3, model=model, network=network, sweep=sweep), timing_only=True
    ).transfers
    assert list(transfers.bytes) == [34 * 2560 * 2] * 12 + [34 * 2560 / 2 + 340 * 4] * 12


def test_int4_has_seven_levels_on_each_side():
    decoded = netsim.codecs.compressors()["int4"].apply(np.array([7, -3.4, 0.4, 1.6]))
    np.testing.assert_allclose(decoded, [7, -3, 0, 2], atol=1e-6)


class Dither(netsim.Codec):
    def encode(self, values, random):
        return values + random.normal(0, 0.01, len(values))


def test_every_site_of_a_ring_ends_with_the_same_numbers_under_any_codec(tiny):
    def own(fed, settings):
        def take_part(site):
            update = yield site.train(start, settings.local)
            return (yield from ring.mean(site, site.combine([update, start], [1, -1], "difference"), 0))

        ring, start = Ring(fed, fed.agencies), fed.initial_model()
        means = yield fed.all(map(take_part, fed.agencies))
        found.extend(
            site.read(np.ndarray.tolist, mean) for site, mean in zip(fed.agencies, means, strict=True)
        )
        fed.record(start)

    found = []
    tiny.run({"name": own, "compression": Dither})
    assert found == found[:1] * 5
    assert 1e-3 < np.abs(found[0] - (tiny.round(tiny.start) - tiny.start)).max() < 0.05


def test_a_hierarchy_takes_its_time(declared):
    results = netsim.run(declared(TIERS | {"group_rounds": 3}, 4))
    # Two models share the hub's link each way. In between, each member has a download, an epoch and an upload.
    assert results.summary.time_s[0] == pytest.approx(2 + 3 * (1 + 2 + 1) + 2)
    assert results.summary.bytes_sent[0] == (4 + 3 * 4) * 1e6


def test_a_leader_may_be_a_router_and_every_upward_hop_is_coded(declared):
    links = [{"a": a, "b": b} for a, b in (("hub", "edge"), ("edge", "a1"), ("edge", "a2"))]
    tables = {"network": {"links": links, "bandwidth": "8 Mbit/s"}, "coordinator": {"node": "hub"}}
    protocol = TIERS | {"groups": [["edge", "a1", "a2"]], "compression": "float16"}
    results = netsim.run(declared(protocol, 2, **tables))
    assert list(results.transfers.bytes) == [1e6] * 3 + [5e5] * 3
    assert results.summary.time_s[0] == pytest.approx(1 + 1 + 2 + 0.5 + 0.5)


@pytest.mark.parametrize(
    ("out", "keys", "absent"),
    [
        ("a2", {"group_deadline": "9 s"}, "a2"),
        ("a1", {"deadline": "20 s"}, "a1, a2"),
        ("a2", {"quorum": 1}, "a1, a2"),
    ],
)
def test_a_hierarchy_does_without_a_member_or_a_group(declared, out, keys, absent):
    results = netsim.run(declared(TIERS | keys, 4, outage=[{"agency": out, "start": "0 s"}]))
    assert results.summary.absent[0] == absent


def test_each_round_of_a_group_draws_anew(declared):
    jobs = netsim.run(declared(TIERS | {"fraction": 0.25, "group_rounds": 12}, 8)).compute
    assert (len(jobs), jobs.node.isin(["a1", "a2", "a3", "a4"]).sum()) == (24, 12)
    assert jobs.node.nunique() > 5


def test_slices_of_a_model_are_coded_as_the_whole_is(tiny):
    def sliced(fed, settings):
        agency, hub, model = fed.agencies[0], fed.coordinator, fed.initial_model()
        for _ in range(3):
            parts = yield fed.all(hub.send(agency, part) for part in hub.split(model, 2))
            update = yield agency.train(agency.join(parts), settings.local)
            model = hub.join((yield fed.all(agency.send(hub, part) for part in agency.split(update, 2))))
            fed.record(model)

    results, model, owed = tiny.run({"name": sliced, "compression": "top-k", "keep": 0.25}), tiny.start, 0
    for _ in range(3):
        owed = owed + tiny.train("a1", model) - model
        kept = np.isin(np.arange(7), [np.abs(owed[:3]).argmax(), 3 + np.abs(owed[3:]).argmax()]) * owed
        model, owed = model + kept, owed - kept
    assert list(results.transfers.bytes) == [12, 16, 8, 8] * 3
    np.testing.assert_allclose(tiny.weights(results), model, atol=1e-6)


@pytest.mark.parametrize("handed_over", [False, True])
def test_a_rotating_aggregators_broadcasts_are_downloads(declared, handed_over):
    def rotating(fed, settings):
        model = fed.initial_model()
        for leader, following in zip(fed.agencies * 2, fed.agencies[1:] + fed.agencies, strict=False):
            if handed_over:
                yield fed.all(leader.send(site, model) for site in fed.agencies)
            updates = yield fed.all(site.train(model, settings.local) for site in fed.agencies)
            yield fed.all(
                site.send(leader, update) for site, update in zip(fed.agencies, updates, strict=True)
            )
            model = fed.average(updates)
            yield fed.all(leader.send(site, model) for site in ([following] if handed_over else fed.agencies))
        fed.record(model)

    sizes = list(netsim.run(declared({"name": rotating, "compression": "float16"}, 3)).transfers.bytes)
    assert sizes == ([1e6, 1e6, 5e5, 5e5, 1e6] if handed_over else [5e5, 5e5, 1e6, 1e6]) * 5


def test_each_sites_time_is_shared_out(declared):
    agencies = {"count": 2, "compute": ["300 samples/s", "100 samples/s"]}
    network = {"downlink": "8 Mbit/s", "uplink": "4 Mbit/s", "hub_bandwidth": "unlimited"}
    traffic = [{"src": "a1", "dst": "a2", "size": "1 kB", "start": "5.5 s"}]
    scenario = declared(
        RING | {"name": "synchronized"}, 2, agencies=agencies, network=network, traffic=traffic
    )
    shares = netsim.run(scenario).sites.set_index("node")[SHARES] * 9
    np.testing.assert_allclose(
        shares.loc[["a1", "a2", "hub"]], [[2, 2, 1, 4], [6, 2, 1, 0], [0, 1, 4, 4]], atol=1e-6
    )


def test_shares_need_the_trace(declared):
    assert "waiting_share" not in netsim.run(declared({"name": "local"}, output={"trace": False})).sites


def test_what_an_outage_holds_up_is_waiting(declared):
    outages = [
        {"agency": "a1", "start": "0.5 s", "duration": "1 s"},
        {"agency": "a1", "start": "3 s", "duration": "2 s"},
        {"link": ["a1", "hub"], "start": "5.5 s", "duration": "3.5 s"},
    ]
    shares = netsim.run(declared(RING | {"name": "synchronized"}, outage=outages)).sites.set_index("node")[
        SHARES
    ]
    np.testing.assert_allclose(10 * shares.loc[["a1", "hub"]], [[2, 1, 1, 6], [0, 1, 1, 8]], atol=1e-6)


def quarter(graph):
    import networkx as nx

    return np.eye(len(graph)) - nx.laplacian_matrix(graph).toarray() / 4


def test_consensus_takes_a_users_weights(tiny):
    results = tiny.run({"name": "gossip", "rounds": 1, "overlay": "ring", "weights": quarter})
    own = {name: tiny.train(name, tiny.start) for name in tiny.names}
    weights, _ = sorted(results.model(0, "a1").values(), key=np.size, reverse=True)
    np.testing.assert_allclose(weights[0], (own["a1"] / 2 + own["a2"] / 4 + own["a5"] / 4)[:6], atol=1e-6)


@pytest.mark.parametrize(
    ("matrix", "words"),
    [
        (np.eye(3), "4 by 4"),
        (np.eye(4), "never agree"),
        (np.full((4, 4), 0.25), "a1 gives a weight to a3"),
        ((np.eye(4) + np.roll(np.eye(4), 1, 0)) / 2, "symmetric"),
        (np.eye(4) / 2, "a1 do not add up to 1"),
        ("many", "ValueError"),
    ],
)
def test_weights_that_cannot_average_are_refused(declared, matrix, words):
    with pytest.raises(netsim.InputError, match=f"protocol.weights.*{words}"):
        netsim.run(declared({"name": "gossip", "overlay": "ring", "weights": lambda graph: matrix}, 4))
