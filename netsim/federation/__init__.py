"""The sites, values and transfers that a protocol is written with. These names are all that it may use."""

from netsim.federation.availability import drawn_count, until_up
from netsim.federation.federation import Federation
from netsim.federation.processes import Process
from netsim.federation.protocol import (
    Compression,
    Encryption,
    Exchange,
    LocalTraining,
    ProtocolSettings,
    Rounds,
)
from netsim.federation.record import Record, Row
from netsim.federation.releases import check_exchange, collect, exchange
from netsim.federation.setup import EvaluationSettings, Setup, Stage, seconds_per_sample
from netsim.federation.sites import Site
from netsim.federation.values import Answers, Cache, Miss, Mode, Value, digest
from netsim.federation.work import Work
from netsim.federation.workload import (
    Workload,
    evaluated_training,
    refuse_endless,
    sending,
    training,
    visiting,
)
