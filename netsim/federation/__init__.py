"""The sites, values and transfers that a protocol is written with. These names are all that it may use."""

from netsim.federation.availability import until_up
from netsim.federation.codec_settings import Compression, Encryption
from netsim.federation.collecting import Answers
from netsim.federation.federation import Federation
from netsim.federation.processes import Process
from netsim.federation.protocol import Exchange, LocalTraining, ProtocolSettings, Rounds, choice_or_function
from netsim.federation.releases import check_exchange, exchange, pool_data
from netsim.federation.setup import Setup, Stage
from netsim.federation.sites import Site
from netsim.federation.values import Value
from netsim.federation.work import Work, drawn_count
from netsim.federation.workload import Workload, evaluated_training, sending, training, visiting
