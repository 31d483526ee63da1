"""What each run waited for, in words: the causes that re-timing proved, and the shares of its critical path."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from netsim.errors import counted
from netsim.units import show

from .comparison import BROKEN, Comparison
from .critical_path import activity, critical_path, foreground, merged, outages, seconds_cut_off, seconds_out
from .wording import listed, named, quoted, share


class _Words(NamedTuple):
    everything: str
    relieved: str
    nouns: tuple[str, str] = ("", "")
    """For one suspect, and for several."""
    relief: str = "without {it}"


_TWICE_AS_FAST, _NO_LIMIT = "with {it} twice as fast", "with no limit on {it}"
_WORDS = {
    "traffic": _Words("background traffic", "without it"),
    "outage": _Words("outages", "with no outage at all", ("outage", "outages")),
    "bandwidth": _Words(
        "bandwidth", "with twice the bandwidth on every link", ("link", "links"), "with twice {its} bandwidth"
    ),
    "processing": _Words(
        "the sites' processing",
        "with every site's twice as fast",
        ("processing", "processing"),
        _TWICE_AS_FAST,
    ),
    "window": _Words("TCP's send buffer", "with twice the network.window"),
    "loss": _Words("lost packets", "with no loss anywhere", ("packet loss", "packet losses")),
    "latency": _Words(
        "latency", "with half the latency on every link", ("latency", "latencies"), "with {it} halved"
    ),
    "jitter": _Words("jitter", "with no jitter anywhere", ("jitter", "jitter")),
    "overhead": _Words("each message's overhead", "with half the network.overhead"),
    "network": _Words("the network", "with a perfect network", ("link", "links"), "with {it} perfect"),
    "late machines": _Words(
        "the machines that miss the deadline", "with no limit on them", ("machine", "machines"), _NO_LIMIT
    ),
    "late sites": _Words(
        "the sites that miss the deadline",
        "with no limit on their links and machines",
        ("link and machine", "links and machines"),
        "with no limit on them",
    ),
    "both": _Words("", "with both twice as fast", relief="with both twice as fast"),
    "runtime": _Words("Flower itself", 'with runtime = "none"'),
    "encryption": _Words("encryption", "with encrypting, adding and decrypting twice as fast"),
    "batches": _Words("the data to arrive", "with half the protocol.batch_interval"),
    "compute": _Words(
        "the machines", "with every machine twice as fast", ("machine", "machines"), _TWICE_AS_FAST
    ),
}
_WORK = {
    "train": "training",
    "encrypt": "encryption",
    "decrypt": "encryption",
    "add": "encryption",
    "evaluate": "evaluation",
    "extract": "extracting features",
}
_MESSAGES = {
    "model": "moving models",
    "update": "moving models",
    "data": "moving data",
    "exchange": "exchanging samples",
    "consensus": "consensus messages",
    "key": "moving keys",
    "request": "Flower's requests",
    "traffic": "transfers",
}


class Cause(NamedTuple):
    kind: str
    share: float
    """Of the time: what relieving everything of the kind saves, doubled where that only halves its delay."""
    all_s: float
    """The time with everything of the kind relieved."""
    time_s: float = math.nan
    """With the suspects alone relieved, where there are any."""
    ends: Sequence[Sequence[str]] = ()
    """What each suspect goes by: one site, or two nodes."""
    links: Sequence[Sequence[str]] = ()
    unlimited_s: float = math.nan
    parts: Sequence[Mapping[str, Any]] = ()
    """The kinds, and any suspects, of two causes that hide each other."""

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(node for ends in self.ends for node in ends))

    @property
    def suspects(self) -> str:
        if self.parts:
            return " and ".join(Cause(share=0, all_s=0, **part).suspects for part in self.parts) + " at once"
        if not self.ends:
            return _WORDS[self.kind].everything
        one, several = _WORDS[self.kind].nouns
        if len(self.ends) > 1:
            return f"the {several} of {named(('–'.join(ends) for ends in self.ends), 4)}"
        return f"the {one} between {named(self.nodes)}" if len(self.nodes) > 1 else _owned(self.nodes[0], one)


class Waiting(NamedTuple):
    """One run's causes, the greatest first and then the network's own, and the work that the times are of."""

    run: int
    own_s: float
    causes: list[Cause]
    span: Mapping[str, Any]

    def subject(self, cause: Cause) -> str:
        everything = _WORDS[cause.kind].everything
        if cause.parts or not cause.ends:
            return cause.suspects
        most = self.own_s - cause.time_s >= (self.own_s - cause.all_s) / 2
        suspects = cause.suspects if most else cause.suspects.replace(f"{everything} of", "those of", 1)
        return suspects if most else f"{everything}, above all {suspects}"

    def headline(self) -> str:
        """For a figure's title."""
        names = [*map(self.subject, self.causes[:1]), *(cause.suspects for cause in self.causes[1:])]
        return f"{self.waited} for {', then '.join(names)}" if names else ""

    @property
    def waited(self) -> str:
        return "at first waited" if self.span.get("atypical") else "waited"

    def proof(self, cause: Cause) -> str:
        words, own = _WORDS[cause.kind], show(self.own_s, "s")
        if not cause.ends:
            return f"{words.relieved}, {would_take(self.span, cause.all_s)} and not {own}"
        it, its = ("it", "its") if len(cause.ends) == 1 else ("them", "their")
        parts = [
            f"{words.relief.format(it=it, its=its)}, {would_take(self.span, cause.time_s)} and not {own}"
        ]
        if cause.unlimited_s < 0.9 * cause.time_s:
            parts.append(f"with no limit on {it}, {show(cause.unlimited_s, 's')}")
        elif not cause.parts and self.own_s - cause.all_s > 1.5 * (self.own_s - cause.time_s):
            parts.append(f"{words.relieved}, {show(cause.all_s, 's')}")
        return "; ".join(parts)


def waiting(study: Comparison, run: int | None) -> Waiting | None:
    """None for a run that was not timed again."""
    run = study.run(run)["run"]
    for found in study.results.findings.get("causes", ()):
        if found["run"] == run:
            return Waiting(found["run"], found["own_s"], [Cause(**each) for each in found["causes"]], found)
    return None


def would_take(span: Mapping[str, Any], seconds: float) -> str:
    time = show(seconds, "s")
    if "step" not in span:
        return f"it would {'reach the target in' if span['to_target'] else 'take'} {time}"
    steps = span["step_unit"] if span["step"] == 1 else counted(span["step"], span["step_unit"])
    steps = (
        f"first {steps}" if span["stage"] == 1 else f"work up to the first {steps} of stage {span['stage']}"
    )
    return f"its {steps} would take {time}"


def waited_for(study: Comparison, run: int, subject: str) -> list[str]:
    if not (found := waiting(study, run)):
        return []
    sentences = []
    for rank, cause in enumerate(found.causes):
        how_much = "mostly" if cause.share > 0.5 else "partly" if cause.share > 0.1 else "a little"
        also = "It also" if cause.kind == "network" else "In the network it"
        lead = f"{also} {found.waited}" if rank else f"{subject} {found.waited} {how_much}"
        sentences.append(f"{lead} for {found.subject(cause)}: {found.proof(cause)}.")
        if run == study.featured["run"] and not rank:
            sentences[0] += _of_the_link(study, found, cause)
    if (perfect := found.span.get("perfect_network_s")) is not None:
        lead = f"{'It' if sentences else subject} {found.waited} for nothing in the network"
        if sentences and not found.span.get("atypical"):
            lead = "Nothing in the network matters"
        would = f"{would_take(found.span, perfect)}, against {show(found.own_s, 's')}"
        sentences.append(f"{lead}: with a perfect one, {would}.")
    return sentences


def _of_the_link(study: Comparison, found: Waiting, cause: Cause) -> str:
    """A hub's link that nobody set is easily missed, and the share of the run in which it was busy hides it."""
    hub = found.span.get("default_link")
    if cause.kind != "bandwidth" or cause.nodes != [hub]:
        return ""
    messages, links = study.rows("transfers", found.run), study.rows("links", found.run)
    rate = links["bandwidth_bps"][links["src"] == hub].iloc[0]
    ways = [way for end in ("src", "dst") if not (way := messages[messages[end] == hub]).empty]
    full = ways and all(8 * way["bytes"].sum() >= 0.95 * rate * merged(way)[:, 1].sum() for way in ways)
    used = ", and is full whenever it is used" if full else ""
    return f" That link is left at its default, {show(rate, 'bit/s')}{used}; network.hub_bandwidth sets it."


def time_shares(study: Comparison, run: int) -> str:
    """The run's critical path, by what was going on."""
    row = study.run(run)
    until = row["time_s"] if math.isnan(row["time_to_target_s"]) else row["time_to_target_s"]
    events = foreground(activity(study, run))
    if row["status"] in BROKEN or not until > 0 or events.empty:
        return ""
    path = critical_path(events, until)
    out = seconds_out(path, outages(study, run))
    kinds = [
        (_WORK if job else _MESSAGES).get(kind, kind)
        for job, kind in zip(path["job"], path["kind"], strict=True)
    ]
    seconds = (path["end_s"] - path["start_s"] - out["seconds"]).groupby(pd.Series(kinds, path.index)).sum()
    stopped = out[out["seconds"] > 0]
    if not stopped.empty:
        whose = _owned(stopped["node"].iloc[0], "outage") if stopped["node"].nunique() == 1 else "outages"
        seconds[whose] = stopped["seconds"].sum()
    seconds["work that was cut off"] = seconds_cut_off(events, path, until)
    seconds["standing idle"] = until - seconds.sum()
    shares = (seconds[seconds >= 0.005 * until] / until).sort_values(ascending=False, kind="stable")
    return listed(f"{what} ({share(part)})" for what, part in shares.items())


def _owned(node: str, noun: str) -> str:
    if quoted(node) != node:
        return f"the {noun} of {quoted(node)}"
    return f"{'the ' * (node == 'hub')}{node}'s {noun}"
