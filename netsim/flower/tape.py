"""A record of an app's steps and replies, which stands in for the app when a run is timed again.

A ServerApp's next step depends only on what it has been told so far, and a node's reply on the messages that
the node has had. Both are kept under keys of that history, in which no time enters unless the app looks at one.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from netsim.checksums import digest
from netsim.federation.cache import Cache, Miss
from netsim.flower.steps import Letter, Reply, Step

if TYPE_CHECKING:
    from netsim.flower.session import Session

_BY_THE_CLOCK = "the step depends on the time"


class Tape:
    def __init__(self, cache: Cache, key: str, start_session: "Callable[[], Session]") -> None:
        self.key = key
        self.session = start_session() if cache.real else None
        self._answers, self._times = cache.answers, ""
        self._histories: dict[int, str] = {}

    def resume(self, told: object, now: float) -> Step:
        self.key, self._times = digest(self.key, told), digest(self._times, now)
        if self.session:
            step = self.session.resume(told, now)
            self._answers[self.key] = _BY_THE_CLOCK if self.session.clock.consulted else step
        if self._known(self.key) == _BY_THE_CLOCK:
            self.key = digest(self.key, self._times)
            if self.session:
                self._answers[self.key] = step
        return self._known(self.key)

    def reply(self, letter: Letter, written: str) -> tuple[str, Reply]:
        """`written` is the key of the step that sent the letter."""
        key = self._histories[letter.node] = digest(self._histories.get(letter.node), written, letter.serial)
        if self.session:
            self._answers[key] = self.session.answer(letter)
        return key, self._known(key)

    def _known(self, key: str) -> Any:
        if key not in self._answers:
            raise Miss
        return self._answers[key]
