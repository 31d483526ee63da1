"""The `[network]` table, a site's link keys and `[[outage]]`."""

import math
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, WithJsonSchema, model_validator

from netsim import units
from netsim.engine import Buffer
from netsim.network.presets import PresetName
from netsim.network.terms import Repeats
from netsim.network.topologies import Topology, check_parameters
from netsim.settings import Bandwidth, Count, Duration, ExistingPath, Keyword, Settings, Spread, keyword


def parse_loss(value: Any) -> float:
    """A share of packets, written `0.01` or `"1%"`."""
    text = str(value).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share < 1:
        raise ValueError('it needs a share of packets, zero or more and below 1, such as 0.001 or "0.1%"')
    return share


def _parse_limit(text: Any, kind: units.Kind) -> float:
    if keyword(text) == "unlimited":
        return math.inf
    try:
        return units.parse(text, kind)
    except ValueError as error:
        raise ValueError(f'{error}, or "unlimited"') from None


def _limit(kind: units.Kind) -> Any:
    def written(value: float) -> str:
        return "unlimited" if math.isinf(value) else f"{value!r} {kind.unit}"

    return Annotated[
        float,
        PlainValidator(partial(_parse_limit, kind=kind)),
        PlainSerializer(written, when_used="json"),
        WithJsonSchema({"type": "string", "title": kind.noun, "examples": [kind.example, "unlimited"]}),
    ]


def _parse_buffer(text: Any) -> Buffer:
    with suppress(ValueError):
        return Buffer(0.0, units.parse(text, units.SIZE))
    try:
        return Buffer(units.parse(text, units.DURATION))
    except ValueError as error:
        raise ValueError(f'{error}, or a size, such as "256 kB"') from None


def _written_buffer(buffer: Buffer) -> str:
    return f"{buffer.seconds!r} s" if buffer == Buffer(buffer.seconds) else f"{buffer.size!r} B"


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it needs a number")
    return value


Loss = Annotated[
    float,
    PlainValidator(parse_loss),
    WithJsonSchema({"type": ["number", "string"], "title": "a share", "examples": [0.001, "0.1%"]}),
]
QueueSize = Annotated[
    Buffer,
    PlainValidator(_parse_buffer),
    PlainSerializer(_written_buffer),
    WithJsonSchema({"type": "string", "title": "a time or a size", "examples": ["50 ms", "256 kB"]}),
]
if TYPE_CHECKING:
    Limit = float
    SizeLimit = float
    ThroughputLimit = float
else:
    Limit, SizeLimit, ThroughputLimit = map(_limit, (units.BANDWIDTH, units.SIZE, units.THROUGHPUT))
Node = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]


TCP_KEYS = ("congestion", "window", "streams", "buffer", "loss", "connections")


class LinkKeys(Settings):
    """What the network, a site and a single link have in common."""

    directions: ClassVar[tuple[str, str]] = ("uplink", "downlink")

    preset: PresetName | None = None
    """A typical link, whose rates and latency apply where this table gives none."""
    trace: ExistingPath | None = None
    """A file of rates over time for both directions: Mahimahi's format, or time and rate columns."""
    buffer: QueueSize | None = None
    """With `tcp`, what each queue holds: a time at its link's rate, by default 50 ms, or a size."""

    def given(self, *keys: str) -> list[str]:
        """Those of `keys` that are set."""
        return [key for key in keys if getattr(self, key) is not None]

    @model_validator(mode="after")
    def _every_rate_is_used(self) -> Self:
        both = self.given("bandwidth", "trace")
        one, other = (self.given(direction, f"{direction}_trace") for direction in self.directions)
        for keys in (both, one, other):
            if len(keys) > 1:
                raise ValueError(f"`{keys[0]}` and `{keys[1]}` set the same rate; remove one of them")
        if both and one and other:
            raise ValueError(
                f"`{both[0]}` has no effect beside `{one[0]}` and `{other[0]}`; remove one of them"
            )
        return self


class SiteLink(LinkKeys):
    """One site's own link on a star or with round-trip times; elsewhere, every link that touches the site."""

    bandwidth: Bandwidth | None = None
    """The rate of this site's link in each direction."""
    uplink: Bandwidth | None = None
    """The rate away from this site."""
    downlink: Bandwidth | None = None
    """The rate toward this site."""
    uplink_trace: ExistingPath | None = None
    """A file of rates over time away from this site."""
    downlink_trace: ExistingPath | None = None
    """A file of rates over time toward this site."""
    latency: Duration | None = None
    """The one-way delay of this site's link."""
    jitter: Duration | None = None
    """The most that this site's link adds at random to a message's delay."""
    loss: Loss | None = None
    """The share of packets that this site's link loses, with the `tcp` transport."""


class LinkSettings(LinkKeys):
    """One of `network.links`. The network's own keys fill what it leaves out."""

    directions: ClassVar[tuple[str, str]] = ("a_to_b", "b_to_a")

    a: Node
    """The node at one end, which is the subscriber's end of a preset."""
    b: Node
    """The node at the other end."""
    bandwidth: Bandwidth | None = None
    """The rate in each direction."""
    a_to_b: Bandwidth | None = None
    """The rate from `a` to `b`."""
    b_to_a: Bandwidth | None = None
    """The rate from `b` to `a`."""
    a_to_b_trace: ExistingPath | None = None
    """A file of rates over time from `a` to `b`."""
    b_to_a_trace: ExistingPath | None = None
    """A file of rates over time from `b` to `a`."""
    latency: Duration | None = None
    """The one-way delay."""
    jitter: Duration | None = None
    """The most that the link adds at random to a message's delay."""
    loss: Loss | None = None
    """The share of packets lost, with the `tcp` transport."""

    @model_validator(mode="after")
    def _two_ends(self) -> Self:
        if self.a == self.b:
            raise ValueError(f"`a` and `b` are both `{self.a}`; a link joins two different nodes")
        return self


class NetworkSettings(LinkKeys):
    """The links between the sites, and how messages cross them."""

    topology: Topology | None = None
    """A generated graph over the agencies; a star unless `links`, `file` or `map` is given."""
    p: Annotated[float, BeforeValidator(_number), Field(gt=0, le=1)] | None = None
    """The chance of each link in an `erdos-renyi` graph."""
    degree: Count | None = None
    """The number of links at each agency in a `regular` graph."""
    links: Annotated[list[LinkSettings], Field(min_length=1)] | None = None
    """The links one by one, in place of a topology."""
    file: ExistingPath | None = None
    """A GraphML or GML map, a table of links or a table of round-trip times, in place of a topology."""
    repeats: Annotated[Repeats, Keyword] | None = None
    """Whether a pair's several entries in `file` are `parallel` links or `measurements`; judged by default."""
    map: str | None = None
    """A map from TopoHub, such as `topozoo/Geant2012`, in place of a topology."""
    bandwidth: Spread[Bandwidth] | None = None
    """The rate in each direction of every link that has none of its own."""
    uplink: Spread[Bandwidth] | None = None
    """The rate in one direction: on a star, away from each agency."""
    downlink: Spread[Bandwidth] | None = None
    """The rate in the other direction: on a star, toward each agency."""
    uplink_trace: ExistingPath | None = None
    """A file of rates over time, in place of `uplink`."""
    downlink_trace: ExistingPath | None = None
    """A file of rates over time, in place of `downlink`."""
    latency: Spread[Duration] | None = None
    """The one-way delay of every link that has none of its own; zero by default, except in a file or map."""
    jitter: Spread[Duration] | None = None
    """The most that each link adds at random to a message's delay."""
    hub_bandwidth: Limit | None = None
    """The rate of the link that all the hub's traffic shares; by default that of the fastest agency link."""
    transport: Annotated[Literal["ideal", "tcp"], Keyword] = "ideal"
    """`ideal` is fair sharing plus latency; `tcp` is Linux's. `netsim plan` takes `tcp` unless this is set."""
    congestion: Annotated[Literal["cubic", "bbr"], Keyword] | None = None
    """TCP's congestion control; `cubic` by default."""
    window: SizeLimit | None = None
    """A TCP connection's send buffer: by default Linux's 4 MiB. A long transfer keeps two thirds in flight."""
    streams: Annotated[Count, Field(le=128)] | None = None
    """The parallel TCP connections that carry each message; 1 by default."""
    loss: Spread[Loss] | None = None
    """The share of packets that each link loses, with the `tcp` transport."""
    connections: Annotated[Literal["kept", "per-message"], Keyword] | None = None
    """Whether a TCP connection is `kept` between messages, the default, or opened for each one."""
    overhead: Duration = 0.0
    """A fixed wait before each message leaves, under either transport."""

    @property
    def generated(self) -> bool:
        """Whether the nodes come from the list of agencies, rather than from links, a file or a map."""
        return self.links is None and self.file is None and self.map is None

    @property
    def star(self) -> bool:
        return self.generated and self.topology in (None, "star")

    @model_validator(mode="after")
    def _every_key_is_used(self) -> Self:
        if len(sources := self.given("topology", "links", "file", "map")) > 1:
            raise ValueError(f"`{sources[0]}` and `{sources[1]}` each describe the whole network; keep one")
        if self.repeats is not None and self.file is None:
            raise ValueError("`repeats` applies only to a `file`; remove it")
        check_parameters(self.topology, self.degree, self.p)
        if self.hub_bandwidth is not None and not self.star:
            raise ValueError("`hub_bandwidth` applies only to a star; remove it")
        if self.transport != "tcp" and (unused := self.given(*TCP_KEYS)):
            raise ValueError(f'`{unused[0]}` applies only to TCP; set transport = "tcp", or remove it')
        return self


class OutageSettings(Settings):
    """A link or an agency that goes down, on a schedule or at random."""

    link: Annotated[list[Node], Field(min_length=2, max_length=2)] | None = None
    """The two ends of the link that goes down."""
    agency: Node | None = None
    """The agency, or any other node, that goes down with all its links. `"*"` is each agency, with draws of its own."""
    start: Duration | None = None
    """When it goes down."""
    duration: Duration | None = None
    """How long it stays down; for good if this is left out."""
    mean_up: Duration | None = None
    """The mean time between random outages."""
    mean_down: Duration | None = None
    """The mean length of a random outage."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.link is None) == (self.agency is None):
            raise ValueError('it needs either link = ["a", "b"] or agency = "a3", and not both')
        keys = ("start", "duration", "mean_up", "mean_down")
        given = [key for key in keys if getattr(self, key) is not None]
        if given not in (["start"], ["start", "duration"], ["mean_up", "mean_down"]):
            raise ValueError(
                "it needs either `start` (with `duration`, unless it is for good) or both `mean_up` and "
                f"`mean_down`; it has {', '.join(f'`{key}`' for key in given) or 'none of them'}"
            )
        for key in given:
            if key != "start" and getattr(self, key) == 0:
                raise ValueError(f"`{key}` must be above zero")
        return self
