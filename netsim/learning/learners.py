"""The learner for each kind of model."""

from netsim.errors import InputError
from netsim.learning.base import Learner
from netsim.learning.blueprints import blueprint, samples_of
from netsim.learning.interface import Dataset, Encoder, Task
from netsim.learning.settings import ModelSettings, TrainingSettings
from netsim.learning.usage import note_device


def learner(
    model: ModelSettings,
    training: TrainingSettings,
    dataset: Dataset,
    seed: int,
    encoder: Encoder | None = None,
    *,
    input_shape: tuple[int, ...] | None = None,
    task: Task | None = None,
) -> Learner:
    """What trains and scores this model. With an `encoder`, `input_shape` is that of its output."""
    if model.declared:
        raise InputError("model.size declares a model that cannot be trained; give model.name in its place")
    model, shape = model.trained, input_shape if encoder else None
    plan = blueprint(model, dataset, training, input_shape=shape, task=task)
    if model.name == "rvfl":
        from netsim.learning.rvfl import RvflLearner

        note_device("cpu")
        return RvflLearner(plan, model, dataset, seed, encoder)
    from netsim.learning.neural.learner import NeuralLearner

    return NeuralLearner(
        plan, model, training, samples_of(model, dataset, shape, plan.task), dataset, seed, encoder
    )
