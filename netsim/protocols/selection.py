"""Whom a round asks: a random share, Oort's choice (Lai et al. 2021), or a user's own."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netsim.errors import RunError, some
from netsim.federation import Answers, Federation, Site, drawn_count


class Candidate(NamedTuple):
    """What the coordinator knows of an agency that is up."""

    name: str
    samples: int
    waited: int | None = None
    """The rounds since it was last asked: 1 if that was in the round before. None if it never was."""
    seconds: float | None = None
    """What its last round took, or if it was late, how long that round waited."""
    loss: float | None = None
    """That of its last answer."""


Rule = Callable[[list[Candidate], int, np.random.Generator], Iterable[Candidate]]


class Selector:
    """Keeps what each agency last did, for a `rule` to choose by. Losses are read only `with_losses`."""

    def __init__(self, fed: Federation, rule: Rule, with_losses: bool = True) -> None:
        self._fed, self._rule, self._with_losses = fed, rule, with_losses
        self._round = 0
        self._last: dict[Site, tuple[int, float, float | None]] = {}

    def choose(self, agencies: Sequence[Site], fraction: float, tag: str = "") -> list[Site]:
        self._round += 1
        up = {agency.name: agency for agency in list(filter(self._fed.is_up, agencies)) or agencies}
        count = min(drawn_count(fraction, len(agencies)), len(up))
        chosen = self._rule(list(map(self._candidate, up.values())), count, self._fed.random("select", tag))
        listed = list(chosen) if isinstance(chosen, Iterable) else [chosen]
        if not listed or not all(isinstance(each, Candidate) and each.name in up for each in listed):
            raise RunError(
                f"protocol.select must return one or more of its candidates, not {some(listed, 3) or 'none'}"
            )
        names = {each.name for each in listed}
        return [agency for name, agency in up.items() if name in names]

    def learn(self, asked: Sequence[Site], answers: Answers, waited_s: float) -> None:
        seconds, updates = answers.seconds, dict[Site, Any](zip(answers, answers.part(), strict=True))
        for agency in asked:
            loss = self._last[agency][2] if agency in self._last else None
            if self._with_losses and agency in updates:
                loss = updates[agency].loss
            self._last[agency] = self._round, seconds.get(agency, waited_s), loss

    def _candidate(self, agency: Site) -> Candidate:
        if agency not in self._last:
            return Candidate(agency.name, agency.samples)
        asked_in, seconds, loss = self._last[agency]
        return Candidate(agency.name, agency.samples, self._round - asked_in, seconds, loss)


class Oort:
    """Prefers agencies with much loss on many samples, that answer within a preferred time."""

    PENALTY, CUT_OFF, WINDOW = 2, 0.95, 20

    def __init__(self) -> None:
        self._patience = 0.3  # the quantile of the agencies' times that is preferred
        self._gained: list[float] = []  # the utility of those that each round asked

    def __call__(
        self, candidates: list[Candidate], count: int, random: np.random.Generator
    ) -> list[Candidate]:
        self._pace(sum(_utility(each) for each in candidates if each.waited == 1))
        known = [each for each in candidates if each.waited]
        new = [each for each in candidates if not each.waited]
        exploring = max(0.2, 0.9 * 0.98 ** len(self._gained))
        exploited = max(min(int(count * (1 - exploring)), len(known)), count - len(new))
        chosen = [new[index] for index in random.choice(len(new), count - exploited, replace=False)]
        if exploited:
            scores = self.scores(known)
            chances = np.where(scores >= self.CUT_OFF * np.sort(scores)[-exploited], scores, 0)
            drawn = random.choice(len(known), exploited, replace=False, p=chances / chances.sum())
            chosen += [known[index] for index in drawn]
        return chosen

    def scores(self, known: Sequence[Candidate]) -> np.ndarray:
        now, utilities = len(self._gained), np.array([_utility(each) for each in known])
        # One agency with bad labels must not set the scale.
        capped = np.minimum(utilities, np.quantile(utilities, 0.95, method="inverted_cdf"))
        waited, seconds = np.array([(each.waited, each.seconds) for each in known], float).T
        scores = (capped - capped.min()) / (np.ptp(capped) or 1) + np.sqrt(
            0.1 * math.log(now) / (now - waited)
        )
        preferred = np.quantile(seconds, self._patience, method="inverted_cdf")
        return scores * (preferred / np.maximum(seconds, preferred)) ** self.PENALTY if preferred else scores

    def _pace(self, utility: float) -> None:
        """When the quick agencies have less to give, slower ones are let in."""
        gained, window = self._gained, self.WINDOW
        gained.append(utility)
        is_due = len(gained) >= 2 * window and len(gained) % window == 0
        if is_due and sum(gained[-window:]) < sum(gained[-2 * window : -window]):
            self._patience = min(1, self._patience + 0.05)


def _utility(candidate: Candidate) -> float:
    loss = candidate.loss
    return candidate.samples * loss if loss is not None and math.isfinite(loss) else 0.0
