"""A step and a test before any run, so that a user's model, loss or metric that cannot work says so at once."""

from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np

from netsim.errors import InputError, RunError
from netsim.learning.base import Learner
from netsim.learning.interface import Job, Shard
from netsim.learning.learners import learner
from netsim.learning.settings import ModelSettings, TrainingSettings
from netsim.usercode import UserFunction

_TESTED, _TESTED_BY_OWN_METRIC, _REMEMBERED = 4, 512, 32


class Trial(NamedTuple):
    """What is rehearsed on. `content` is the same for all seeds."""

    content: str
    dataset: Any
    hardest: Shard
    """The samples that are the likeliest to be out of a model's range."""
    test: Shard


_directions: OrderedDict[tuple, bool | None] = OrderedDict()


def rehearse(
    model: ModelSettings, training: TrainingSettings, metric: str | UserFunction | None, trial: Trial
) -> bool | None:
    """Gives whether a metric of the user's own is higher for better outputs, if that shows."""
    key = model.name, str(model.hidden), training.loss, training.precision, metric, trial.content
    if key not in _directions:
        try:
            _directions[key] = _rehearse(learner(model, training, trial.dataset, 0), model, metric, trial)
        except RunError as error:
            raise InputError(str(error)) from error.__cause__
        if len(_directions) > _REMEMBERED:
            _directions.popitem(last=False)
    return _directions[key]


def _rehearse(
    trainer: Learner, model: ModelSettings, metric: str | UserFunction | None, trial: Trial
) -> bool | None:
    start, own = trainer.initial(), isinstance(metric, UserFunction)
    if model.name != "rvfl":
        ((_, state),) = trainer.train([Job(start, None, trial.hardest, [np.arange(trial.hardest.count)], 0)])
        if not np.isfinite(state.loss).all():
            raise InputError(
                f"the loss of `{trainer.blueprint.name}` is {state.loss.item()} on its first batch; look for values "
                "that are missing or infinite in the samples, or a logarithm of zero in the loss"
            )
    # Some of every class, which a metric such as an AUC insists on.
    labels = trial.test.labels()
    spread = np.linspace(0, len(labels) - 1, _TESTED_BY_OWN_METRIC if own else _TESTED, dtype=int)
    some = np.argsort(labels, kind="stable")[spread]
    some = np.union1d(
        some, np.unique(labels, return_index=True)[1] if own and trainer.dataset.classes else some
    )
    if not isinstance(metric, UserFunction):
        trainer.evaluate([start], trial.test, metric, some)
        return None
    from netsim.learning.neural.direction import direction

    return direction(trainer, metric, trial.test, some)
