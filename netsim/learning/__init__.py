"""Models and their training. Nothing here knows of time, and only `neural` imports torch."""

from netsim.errors import InputError
from netsim.learning.base import Arithmetic, Learner, measure_rate
from netsim.learning.blueprints import blueprint, weights_checksum
from netsim.learning.interface import Blueprint, Dataset, Encoder, Job, Score, Shard, State, Vector
from netsim.learning.settings import ModelSettings, TrainingSettings
from netsim.learning.threads import set_threads
from netsim.learning.usage import devices_used, note_device


def learner(
    model: ModelSettings,
    training: TrainingSettings,
    dataset: Dataset,
    seed: int,
    encoder: Encoder | None = None,
    *,
    input_shape: tuple[int, ...] | None = None,
) -> Learner:
    """What trains and scores this model. With an `encoder`, `input_shape` is that of its output."""
    if model.declared:
        raise InputError("model.size declares a model that cannot be trained; give model.name in its place")
    plan = blueprint(model, dataset, input_shape=input_shape, batch_size=training.batch_size)
    if model.name == "rvfl":
        from netsim.learning.rvfl import RvflLearner

        note_device("cpu")
        return RvflLearner(plan, model, dataset, seed, encoder)
    from netsim.learning.neural.learner import NeuralLearner

    return NeuralLearner(plan, model, training, dataset, seed, encoder)
