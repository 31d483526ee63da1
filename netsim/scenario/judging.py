"""What a scenario's models are judged by, and a rehearsal of the user's own code on its data."""

import re
from typing import Any

from netsim import learning
from netsim.errors import InputError
from netsim.federation import Stage
from netsim.federation.preparations import preparation_for
from netsim.federation.setup import EvaluationSettings
from netsim.metrics import METRICS, Metric, own_metric
from netsim.results.schema import is_taken
from netsim.usercode import UserFunction


def metric_of(evaluation: EvaluationSettings, stages: list[Stage], dataset: Any, timing_only: bool) -> Metric:
    chosen, trains = evaluation.metric, not (timing_only or dataset.declared)
    if not isinstance(chosen, UserFunction):
        name = chosen or learning.usual_metric(stages[0].blueprint.task) if trains else chosen or "accuracy"
        for stage in stages if trains else ():
            learning.check_metric(name, stage.blueprint.task)
            if stage.model.name == "rvfl" and name in ("loss", "perplexity"):
                raise InputError(
                    f"rvfl is solved in closed form, so it has no {name}; choose another evaluation.metric"
                )
        return METRICS[name]
    name = re.sub(r"\W+", "_", chosen.label.rpartition(":")[2]).strip("_").replace("lambda", "metric")
    if is_taken(name):
        raise InputError(
            f"evaluation.metric: the results already have a column `{name}`; rename the function"
        )
    if evaluation.better or not trains:
        return own_metric(name, evaluation.better != "lower")
    if (rising := rehearse(stages[0], evaluation, dataset)) is None:
        raise InputError(
            f'trying `{chosen}` does not show whether more is better; set evaluation.better to "higher" or "lower"'
        )
    return own_metric(name, rising)


def metric_of_app(evaluation: EvaluationSettings) -> Metric:
    """One that a protocol's own code reports. Only netsim's names say which way is better."""
    name = evaluation.metric or "accuracy"
    if not isinstance(name, str):
        raise InputError(f"evaluation.metric = {name}: the app evaluates itself, so name one of its metrics")
    if is_taken(name):
        raise InputError(
            f"evaluation.metric: the results have a column `{name}`, so the app's is `app_{name}`"
        )
    if evaluation.better:
        return own_metric(name, evaluation.better == "higher")
    if name not in METRICS:
        raise InputError(f'is more `{name}` better? Set evaluation.better to "higher" or "lower"')
    return METRICS[name]


def rehearse(stage: Stage, evaluation: EvaluationSettings, dataset: Any) -> bool | None:
    """Of a stage that has any code of the user's. It gives whether their metric is higher for better outputs."""
    own = (stage.model.name, stage.training.loss, evaluation.metric)
    if stage.start == "features" or not (
        dataset.examples or any(isinstance(each, UserFunction) for each in own)
    ):
        return None
    preparation = preparation_for(stage.model, dataset, [dataset.fitted_for_trial])
    trial = learning.Trial(dataset.source.key, dataset, preparation.of(dataset.hardest), preparation.test)
    return learning.rehearse(stage.model, stage.training, evaluation.metric, trial)
