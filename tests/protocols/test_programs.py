"""Random programs of the runtime's calls, against a plain NumPy interpreter of what the docs say that they do."""

import math
import random

import numpy as np
import pytest

import netsim

SITES = ["hub", "a1", "a2", "a3"]
LENGTH, RATE = 7, 0.1  # six weights and a bias
RANDOM = np.random.default_rng(0)
# Each site's targets and features are standardised already, so scaling changes nothing.
DATA = {name: RANDOM.normal(size=(rows, LENGTH)) for name, rows in (("a1", 8), ("a2", 12), ("a3", 20))}
DATA = {name: (rows - rows.mean(0)) / rows.std(0) for name, rows in DATA.items()}
CHAINS = {
    "none": [],
    "float16": ["float16"],
    "top-k": ["top-k"],
    "clip, top-k": ["clip", "top-k"],
    "top-k, clip": ["top-k", "clip"],
}


LIMIT = 0.5


class Clip(netsim.Codec):
    """Softly, or equal magnitudes would leave top-k's choice to rounding."""

    def encode(self, values, random):
        return LIMIT * np.tanh(values / LIMIT)


def make_data():
    import torch
    from torch.utils.data import TensorDataset

    def dataset(rows):
        rows = torch.tensor(rows, dtype=torch.float32)
        return TensorDataset(rows[:, :-1], rows[:, -1])

    return {name: dataset(rows) for name, rows in DATA.items()}, dataset(DATA["a3"])


def blend(first, second, share):
    return share * first + (1 - share) * np.tanh(second)


class Interpreter:
    """A value is a dict from each site that holds it to the numbers that it has there."""

    def __init__(self, initial, chain, downloads):
        self.values, self.samples, self.trainers = [dict.fromkeys(SITES, initial)], [0], [None]
        self.initial, self.chain, self.downloads = initial, chain, downloads
        self.bases, self.copies, self.residuals, self.bytes = {}, {}, {}, 0
        self.servers = {}

    def add(self, held, samples, trainer=None):
        self.values.append(held)
        self.samples.append(samples)
        self.trainers.append(trainer)

    def holders(self, indices):
        return [site for site in SITES if all(site in self.values[index] for index in indices)]

    def coded(self, change, pair=None):
        size = 4 * LENGTH
        for codec in self.chain:
            if codec == "clip":
                change = LIMIT * np.tanh(change / LIMIT)
            elif codec == "float16":
                change, size = change.astype(np.float16).astype(float), 2 * LENGTH
            else:
                owed = change + (self.residuals.get(pair, 0) if pair else 0)
                kept = np.argsort(-np.abs(owed), kind="stable")[: math.ceil(0.4 * LENGTH)]
                change, size = np.where(np.isin(np.arange(LENGTH), kept), owed, 0), 8 * len(kept)
                self.residuals[pair] = owed - change
        return change, size

    def send(self, source, to, index):
        model = arrived = self.values[index][source]
        size = 4 * LENGTH
        answers = self.servers.get(source) == to and to not in self.values[index]
        upload = source != "hub" and (to == "hub" or self.trainers[index] == source or answers)
        if not upload:
            self.servers[to] = source
        elif self.servers.get(to) == source:
            del self.servers[to]
        if self.chain and upload:
            here, there = self.bases.get((source, to), (self.initial, self.initial))
            decoded, size = self.coded(model - here, (source, to))
            arrived = there + decoded
            self.bases[source, to] = (model, arrived)
        elif self.chain:
            if self.downloads and (source, to) in self.copies:
                decoded, size = self.coded(model - self.copies[source, to])
                arrived = self.copies[source, to] + decoded
            self.copies[source, to], self.bases[to, source] = arrived, (arrived, model)
        self.values[index][to] = arrived
        self.bytes += size

    def train(self, site, index):
        inputs, targets = np.c_[DATA[site][:, :-1], np.ones(len(DATA[site]))], DATA[site][:, -1]
        model = self.values[index][site]
        gradient = 2 * inputs.T @ (inputs @ model - targets) / len(targets)
        self.add({site: model - RATE * gradient}, len(targets), site)

    def map(self, site, first, second, share):
        self.add(
            {site: blend(self.values[first][site], self.values[second][site], share)}, self.samples[first]
        )

    def average(self, *indices):
        samples = [self.samples[index] for index in indices]
        weights = samples if any(samples) else None
        parts = {site: [self.values[index][site] for index in indices] for site in self.holders(indices)}
        self.add({site: np.average(own, 0, weights) for site, own in parts.items()}, sum(samples))

    def apply(self, model, before, after, weight):
        held = {
            site: self.values[model][site] + weight * (self.values[after][site] - self.values[before][site])
            for site in self.holders([model, before, after])
        }
        self.add(held, self.samples[after])

    def gather(self, quick, late, first, second):
        self.train(quick, first)


def draw(seed, interpreter):
    """A valid program, which the interpreter has run. Only values that were made at some site travel."""
    draws, program = random.Random(seed), []
    while len(program) < 30:
        call = draws.choice(["send"] * 4 + ["train", "train", "map", "average", "apply", "gather"])
        site, other = draws.sample(SITES, 2)

        def held(site):
            return draws.choice([i for i, value in enumerate(interpreter.values) if site in value][-4:])

        arguments = {
            "send": (site, other, held(site)),
            "train": (site, held(site)),
            "map": (site, held(site), held(site), draws.random()),
            "average": (held(site), held(site), held(site)),
            "apply": (held(site), held(site), held(site), draws.random()),
            "gather": (site, other, held(site), held(other)),
        }[call]
        idle = "hub" in arguments[: {"train": 1, "gather": 2}.get(call, 0)]
        parts = {"send": arguments[2:], "average": arguments, "apply": arguments[:3]}.get(call)
        if not idle and (parts is None or any(parts)):
            getattr(interpreter, call)(*arguments)
            program.append([call, *arguments])
    return program


def play(fed, settings):
    def visit(site, model, delay):
        update = yield fed.site(site).train(model, settings.local)
        yield fed.wait(delay)
        return update

    values = [fed.initial_model()]
    for call, *a in settings.program:
        if call == "send":
            yield fed.site(a[0]).send(fed.site(a[1]), values[a[2]])
        elif call == "train":
            values.append((yield fed.site(a[0]).train(values[a[1]], settings.local)))
        elif call == "map":
            values.append(fed.site(a[0]).map(blend, values[a[1]], values[a[2]], kind="model", share=a[3]))
        elif call == "average":
            values.append(fed.average([values[index] for index in a]))
        elif call == "apply":
            values.append(fed.apply(values[a[0]], [(a[3], values[a[1]], values[a[2]])]))
        else:
            values += yield fed.gather(
                [visit(a[0], values[a[2]], 0), visit(a[1], values[a[3]], 99)], quorum=1
            )
    yield fed.wait(1)
    looks = {
        f"{index} {site} {at}": number
        for index, site in settings.looks
        for at, number in enumerate(fed.site(site).read(np.ndarray.tolist, values[index]))
    }
    fed.record(values[0], **looks)


def scenario(program, looks, chain=(), downloads=False, **tables):
    codecs = {"compression": [Clip if name == "clip" else name for name in chain]}
    codecs |= {"compress_download": bool(chain) and downloads} | ({"keep": 0.4} if "top-k" in chain else {})
    return {
        "agencies": {"compute": "100 samples/s"},
        "network": {"bandwidth": "10 kbit/s", "latency": "5 ms"},
        "data": {"name": make_data},
        "model": {"name": "linear"},
        "training": {"optimizer": "sgd", "learning_rate": RATE, "batch_size": 20},
        "protocol": {"name": play, "program": program, "looks": looks} | codecs,
    } | tables


def looked(results, index, site):
    return [results.metrics[f"{index} {site} {at}"][0] for at in range(LENGTH)]


@pytest.fixture(scope="module")
def initial():
    return np.array(looked(netsim.run(scenario([], [[0, "hub"]])), 0, "hub"))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", CHAINS)
def test_values_and_bytes_agree_with_the_interpreter(initial, same_tables, name, seed):
    expected = Interpreter(initial, CHAINS[name], downloads=bool(seed % 2))
    program = draw(seed, expected)
    looks = [[index, site] for index, value in enumerate(expected.values) for site in value]
    results = netsim.run(scenario(program, looks, CHAINS[name], bool(seed % 2)))
    assert results.summary.status[0] == "done", results.summary.reason[0]
    assert results.summary.bytes_sent[0] == expected.bytes
    for index, site in looks:
        # A float32 and a float64 may round to neighbouring float16s.
        tolerance = 2e-3 if name == "float16" else 2e-5
        np.testing.assert_allclose(looked(results, index, site), expected.values[index][site], atol=tolerance)
    timed = netsim.run(scenario(program, [], CHAINS[name], bool(seed % 2)), timing_only=True)
    same_tables(results, timed, ["transfers", "compute", "links"])


@pytest.mark.parametrize("name", CHAINS)
def test_a_sweep_equals_separate_runs(initial, name):
    expected = Interpreter(initial, CHAINS[name], downloads=True)
    program = draw(100, expected)
    other = [[call, *a[:3], a[3] / 2] if call in ("map", "apply") else [call, *a] for call, *a in program]
    looks = [[index, next(iter(value))] for index, value in enumerate(expected.values)]
    sweep = {"protocol.program": [program, other], "network.bandwidth": ["1 kbit/s", "1 Mbit/s"]}
    swept = netsim.run(scenario(program, looks, CHAINS[name], True, sweep=sweep)).metrics
    assert len(swept.drop(columns=["run", "time_s"]).drop_duplicates()) == 2
    for run, (each, rate) in enumerate(
        (each, rate) for each in (program, other) for rate in sweep["network.bandwidth"]
    ):
        alone = netsim.run(
            scenario(each, looks, CHAINS[name], True), overrides={"network.bandwidth": rate}
        ).metrics
        assert swept.iloc[run].drop("run").to_dict() == alone.iloc[0].drop("run").to_dict()
