"""The ways of learning, each a short generator with its settings. They use only what a user's can."""

from typing import Annotated, Any, Union, get_args

from pydantic import BeforeValidator, Discriminator, Tag

from netsim.errors import suggest
from netsim.federation import ProtocolSettings
from netsim.protocols.buffered import Buffered
from netsim.protocols.centralized import Centralized
from netsim.protocols.consensus import Consensus
from netsim.protocols.custom import Custom
from netsim.protocols.gossip import Gossip
from netsim.protocols.local import Local
from netsim.protocols.movement import Movement
from netsim.protocols.one_shot import OneShot
from netsim.protocols.synchronized import Synchronized
from netsim.settings import keyword

PROTOCOLS: dict[str, type[ProtocolSettings]] = {
    get_args(kind.model_fields["name"].annotation)[0]: kind
    for kind in (Centralized, Synchronized, Movement, OneShot, Consensus, Gossip, Buffered, Local)
}
_NOT_ENCRYPTED = {
    "centralized": "the coordinator trains on the data, so it has to read it",
    "movement": "the model passes from agency to agency, and nothing is added at the coordinator",
    "buffered": "the coordinator scales each difference by its staleness, and it may only add ciphertexts",
    "consensus": "there is no coordinator to hide the models from",
    "gossip": "there is no coordinator to hide the models from",
    "local": "nothing is sent",
}


def takes_key(name: Any, key: str) -> bool:
    """Whether the protocol of this name has such a key. A user's own protocol takes any."""
    kind = PROTOCOLS.get(keyword(name)) if isinstance(name, str) else None
    return kind is None or key in kind.model_fields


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
    if "encryption" in table and name in _NOT_ENCRYPTED:
        raise ValueError(f"`{name}` cannot use `encryption`: {_NOT_ENCRYPTED[name]}")
    return table | {"name": name}


def _tag(table: Any) -> str:
    name = table["name"] if isinstance(table, dict) else table.name
    return f"<{name}>" if isinstance(name, str) and name in PROTOCOLS else "<custom>"


_TAGGED = tuple(Annotated[kind, Tag(f"<{name}>")] for name, kind in (PROTOCOLS | {"custom": Custom}).items())
AnyProtocol: Any = Annotated[Union[_TAGGED], Discriminator(_tag), BeforeValidator(_named)]  # noqa: UP007
