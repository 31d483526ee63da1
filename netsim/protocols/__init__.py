"""The ways of learning, each a short generator with its settings. They use only what a user's can."""

from typing import Annotated, Any, Union, get_args

from pydantic import BeforeValidator, Discriminator, Tag

from netsim.errors import suggest
from netsim.federation import ProtocolSettings
from netsim.protocols.aggregation import krum, median, trimmed_mean
from netsim.protocols.all_reduce import AllReduce, Ring
from netsim.protocols.buffered import Buffered
from netsim.protocols.centralized import Centralized
from netsim.protocols.consensus import Consensus
from netsim.protocols.custom import Custom
from netsim.protocols.flower import Flower
from netsim.protocols.gossip import Gossip
from netsim.protocols.hierarchical import Hierarchical
from netsim.protocols.local import Local
from netsim.protocols.movement import Movement
from netsim.protocols.one_shot import OneShot
from netsim.protocols.privacy import epsilon
from netsim.protocols.scaffold import Scaffold
from netsim.protocols.selection import Oort, Selector
from netsim.protocols.server_optimizers import server_step
from netsim.protocols.synchronized import Synchronized
from netsim.settings import keyword

PROTOCOLS: dict[str, type[ProtocolSettings]] = {
    get_args(kind.model_fields["name"].annotation)[0]: kind
    for kind in (
        Centralized,
        Synchronized,
        Scaffold,
        Hierarchical,
        AllReduce,
        Movement,
        OneShot,
        Consensus,
        Gossip,
        Buffered,
        Local,
        Flower,
    )
}
_PEERS = "all-reduce consensus gossip"
_ALONE = "centralized local"
# Why some protocols lack some keys. Any other key that a protocol lacks is simply unknown to it.
_REASONS = [
    ("encryption", "centralized", "the coordinator trains on the data, so it has to read it"),
    ("encryption privacy", "local", "nothing is sent"),
    ("encryption", "buffered", "arrivals are scaled by their staleness, and have no fixed cohort to hide in"),
    ("encryption", _PEERS, "there is no coordinator to hide the models from"),
    ("privacy", "centralized", "the raw samples leave the agencies"),
    ("privacy", "buffered", "quick agencies answer more often, so the chance of taking part is unknown"),
    ("privacy", "scaffold", "the control variates would give each agency's gradient away"),
    ("privacy", "hierarchical", "within a group, agencies learn from each other before anything is clipped"),
    ("privacy", f"movement {_PEERS}", "agencies see each other's models, and not only a noisy sum"),
    ("privacy", "one-shot", 'use "synchronized" with rounds = 1'),
    ("proximal", "scaffold", "its control variates would take the pull for a gradient"),
    ("proximal", "consensus", "`rvfl` has no gradient to correct"),
    ("proximal server_optimizer aggregate", f"movement {_ALONE}", "no models are merged"),
    ("server_optimizer", "consensus gossip", "no site ever has a round's whole change"),
    ("server_optimizer", "one-shot", "there is only one step"),
    ("aggregate", "scaffold", "a bad agency could still drag the mean of the control variates"),
    ("aggregate", _PEERS, "no site ever has all the agencies' models"),
    ("deadline quorum fraction select", "all-reduce", "every slice passes through every agency"),
    (
        "deadline quorum fraction select",
        "buffered",
        "it has no rounds; see `concurrency` and `max_staleness`",
    ),
]


def takes_key(name: Any, key: str) -> bool:
    """Whether a key that is set for all protocols reaches the one of this name. A user's own takes any.

    `privacy` reaches every rival, so that one which cannot give it is refused, and does not win without it.
    """
    kind = PROTOCOLS.get(keyword(name)) if isinstance(name, str) else None
    if kind is None or key in kind.model_fields:
        return True
    return key == "privacy" and not (kind.baseline or kind.pooled)


def _named(table: Any) -> Any:
    if not isinstance(table, dict) or "name" not in table:
        raise ValueError(
            f'it needs a `name` key below [protocol], one of {", ".join(PROTOCOLS)} or "file.py:function"'
        )
    name = table["name"]
    if callable(name) or ".py:" in str(name):
        return table
    name = keyword(str(name))
    if name not in PROTOCOLS:
        raise ValueError(f"unknown name `{table['name']}`; {suggest(name, PROTOCOLS)}")
    lacking = {key: why for keys, names, why in _REASONS if name in names.split() for key in keys.split()}
    if key := next((key for key in lacking if table.get(key) is not None), None):
        raise ValueError(f"`{name}` cannot use `{key}`: {lacking[key]}")
    return {key: value for key, value in table.items() if key not in lacking} | {"name": name}


def _tag(table: Any) -> str:
    name = table["name"] if isinstance(table, dict) else table.name
    return f"<{name}>" if isinstance(name, str) and name in PROTOCOLS else "<custom>"


_TAGGED = tuple(Annotated[kind, Tag(f"<{name}>")] for name, kind in (PROTOCOLS | {"custom": Custom}).items())
AnyProtocol: Any = Annotated[Union[_TAGGED], Discriminator(_tag), BeforeValidator(_named)]  # noqa: UP007
