"""Models and their training. Nothing here knows of time, and only `neural` and `outputs` import torch as they load."""

from netsim.learning.base import Arithmetic, Learner, measure_rate
from netsim.learning.blueprints import blueprint, takes_as_given, weights_checksum
from netsim.learning.interface import Blueprint, Dataset, Encoder, Job, Score, Shard, State, Task, Vector
from netsim.learning.learners import learner
from netsim.learning.rehearsal import Trial, rehearse
from netsim.learning.scoring import check_metric, usual_metric
from netsim.learning.settings import ModelSettings, TrainingSettings
from netsim.learning.threads import set_threads
from netsim.learning.usage import devices_used, note_device
