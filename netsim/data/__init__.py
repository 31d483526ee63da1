"""Data sets, their partition among agencies, and the policies on what may move. Knows nothing of time."""

from netsim.data.dataset import Dataset, Described
from netsim.data.exchanges import exchange
from netsim.data.given import Examples, examples_of
from netsim.data.intake import Intake, class_labels
from netsim.data.loading import load
from netsim.data.partitions import partition, site_owners
from netsim.data.policies import curate, degrade, release, usable
from netsim.data.preparation import Preparation
from netsim.data.rules import Curation, Quality, ReleasePolicy
from netsim.data.settings import DataSettings
from netsim.data.shards import Shard, pool
from netsim.data.source import Schema
