"""The best protocol, among rivals that keep the scenario's privacy, policies and sites."""

import math
from functools import cached_property
from typing import Any

from netsim import data
from netsim.errors import InputError, counted, some
from netsim.planning.answers import Plan
from netsim.planning.options import Option
from netsim.planning.race import Race
from netsim.planning.trials import Overrides, Trial, Trials
from netsim.protocols import PROTOCOLS

_LOCAL_STEPS = (10, 5, 20, 2, 50, 1)
_SCHEDULE = {"name", "rounds", "updates", "buffer", "passes", "epochs", "local_steps", "local_epochs"}
"""What a rival sets for itself."""
_TUNING = {
    *("deadline", "quorum", "fraction", "select", "overlap"),
    *("concurrency", "max_staleness", "staleness_exponent"),
    *("proximal", "server_optimizer", "server_learning_rate", "server_momentum", "fusion", "exchange"),
    *("groups", "group_rounds", "group_deadline"),
    *("compression", "keep", "compress_download", "consensus_step", "iterations", "tolerance", "stopping"),
    *("weights", "alpha", "acceleration", "overlay", "overlay_degree", "overlay_p"),
}
"""What only changes how fast or how well it learns. Any other key may be a promise, which a rival must keep."""


def best_protocol(trials: Trials) -> Plan:
    if trials.base.stages[0].protocol.brings_task:
        raise InputError('plan.find = "protocol" cannot rewrite an app; compare its settings with a [sweep]')
    if len(trials.base.stages) > 1 or trials.base.dataset is None:
        raise InputError('plan.find = "protocol" needs a scenario with data and one stage')
    own = trials.base.stages[0].protocol
    race = Race(Option(trials, f"{own.name}, as it is", {}))
    terms = _Terms(race.current)
    names = [
        name
        for name, kind in PROTOCOLS.items()
        if not (kind.baseline or kind.brings_task) and terms.schedule(name, 1)
    ]
    steps = 0
    # The first protocol that takes local steps tries each number of them, and the others take its best.
    for name in sorted(names, key=lambda name: name != own.name):
        stepped, times = "local_steps" in PROTOCOLS[name].model_fields, {}
        for count in _LOCAL_STEPS if stepped and not steps else [steps]:
            rival = race.enter(terms.rival(name, count if stepped else 0))
            if not rival.settings:
                break
            times[count] = rival.typical()
        steps = min(times, key=times.__getitem__, default=steps)
    plan = race.answer("The fastest protocol is {}")
    if trials.target is None:
        plan.sentences.append(
            "That is for equal passes, however well each learns. Set evaluation.target for a fair race."
        )
    return plan


class _Rival(Option):
    """It keeps the sites, and spends no more privacy, than the scenario's protocol does in its whole run."""

    epsilon = math.inf

    def breach(self, trial: Trial, seed: int) -> str:
        if (trial.epsilon or 0) > self.epsilon * (1 + 1e-9):
            return f"spends ε = {trial.epsilon:.3g}, and the scenario {self.epsilon:.3g}"
        # A target says what must be learned. Without one, only the samples behind the model do.
        if self.reference and self.trials.target is None:
            usual = self.reference.under(seed).updates
            if len(trial.updates) < len(usual):
                return f"leaves out {some((site for site in usual if site not in trial.updates), 3)}"
        return ""


class _Terms:
    """What the scenario's own protocol does, and so what a rival has to."""

    def __init__(self, current: Option) -> None:
        self._current, trials = current, current.trials
        self._trials, self._setup, self._stage = trials, trials.base, trials.base.stages[0]
        self._own = own = self._stage.protocol
        defaults = {key: field.default for key, field in type(own).model_fields.items()}
        self._keys = {
            key: value
            for key, value in trials.table["protocol"].items()
            if key not in _SCHEDULE and value is not None and getattr(own, key) != defaults.get(key)
        }
        whole = trials.run(self._setup.stopping_at_target(False), scored=False).record
        self._counts = list(self._setup.trainers.values())
        self._samples = whole.samples_trained or sum(self._counts)
        self._epsilon = whole.metrics[-1].get("epsilon") if whole.metrics else None

    def schedule(self, name: str, steps: int, share: float = 1) -> dict[str, int]:
        """At least the scenario's passes, at `share` turns for each agency in a round. For a target, its rounds too."""
        fields, counts = PROTOCOLS[name].model_fields, self._counts
        if "local_steps" not in fields:
            keys = [key for key in ("passes", "epochs", "local_epochs") if key in fields]
            return dict.fromkeys(keys[:1], math.ceil(self._samples / sum(counts)))
        each_round = share * steps * sum(min(self._stage.training.batch_size, count) for count in counts)
        least = getattr(self._trials.scenario.protocol, "rounds", 1) if self._trials.target is not None else 1
        rounds = max(least, math.ceil(self._samples / each_round))
        if "buffer" not in fields:
            return {"rounds": rounds, "local_steps": steps}
        buffer = max(1, len(counts) // 2)
        return {"updates": math.ceil(rounds * len(counts) / buffer), "buffer": buffer, "local_steps": steps}

    def rival(self, name: str, steps: int) -> Option:
        """One that is left out has no settings, and the reason as its result."""
        try:
            table = self._table(name, steps)
        except InputError as error:
            refused = Option(self._trials, name, {})
            refused.add(Trial(note=f"left out: {error}", random=False), self._trials.seeds)
            return refused
        settings: Overrides = {"protocol": table}
        if self._epsilon is not None and self._trials.target is not None:
            settings["evaluation.stop"] = True
        label = f"{name}, {counted(steps, 'local step')}" if steps else name
        rival = _Rival(self._trials, label, settings, self._current)
        rival.epsilon = self._epsilon or math.inf
        dropped = [f"`{key}`" for key in self._keys if key not in table]
        moves = PROTOCOLS[name].pooled and not self._own.pooled
        remarks = ["moves raw samples to the coordinator"] * moves + [f"has no {some(dropped)}"] * bool(
            dropped
        )
        rival.remark = " and ".join(remarks)
        return rival

    def _table(self, name: str, steps: int) -> dict[str, Any]:
        kind = PROTOCOLS[name]
        if lost := [f"`{key}`" for key in self._keys if key not in _TUNING and key not in kind.model_fields]:
            raise InputError(f"it cannot keep {lost[0]}")
        if kind.pooled != self._own.pooled and (self._setup.curation or (kind.pooled and self._withholds)):
            raise InputError("under the data policies it would learn from other samples")
        if "overlay" in kind.model_fields and not hasattr(self._own, "overlay"):
            raise InputError("it leaves each agency with a model of its own")
        kept = {key: value for key, value in self._keys.items() if key in kind.model_fields}
        try:
            return self._checked(name, steps, kept)
        except InputError:
            return self._checked(name, steps, {key: kept[key] for key in kept if key not in _TUNING})

    def _checked(self, name: str, steps: int, kept: dict[str, Any]) -> dict[str, Any]:
        table = {"name": name, **self.schedule(name, steps), **kept}
        protocol = self._trials.variant({"protocol": table})[1].stages[0].protocol
        asked = len(self._counts)
        answering = min(protocol.at_once(asked), getattr(protocol, "quorum", None) or asked)
        share = answering / asked * getattr(protocol, "group_rounds", 1)
        return table | self.schedule(name, steps, share) if "rounds" in table else table

    @cached_property
    def _withholds(self) -> bool:
        setup = self._setup
        return any(
            policy.withhold_columns
            or data.release(setup.shards[site], policy, setup.seed).count < setup.shards[site].count
            for site, policy in setup.policies.items()
            if site != setup.layout.coordinator
        )
