"""What a user is told about a run before it starts: what was read, and what was assumed."""

from collections.abc import Iterator

from netsim.federation import Setup
from netsim.units import show
from netsim.usercode import UserFunction

_MOST_SITES_NOTED = 20


def classes_held(setup: Setup, site: str) -> str:
    """A site's classes with their counts, or only how many there are."""
    shard = setup.shards.get(site)
    counts = shard.class_counts() if shard and setup.dataset and setup.dataset.classes else {}
    present = [f"{label} ({count:,})" for label, count in counts.items() if count]
    return ", ".join(present) if len(present) <= 6 else f"{len(present)} classes"


def notes_on(setup: Setup) -> Iterator[str]:
    yield from setup.dataset.describe() if setup.dataset else ()
    if setup.dataset and setup.dataset.sites:
        for name, shard in list(setup.shards.items())[:_MOST_SITES_NOTED]:
            yield ": ".join(
                filter(None, [f"{name} has {shard.count:,} training samples", classes_held(setup, name)])
            )
    yield from setup.layout.notes
    if isinstance(own := setup.evaluation.metric, UserFunction) and setup.dataset:
        yield f"for `{own}`, {'higher' if setup.metric.rising else 'lower'} is better"
    for stage in setup.stages:
        if real := stage.blueprint.trained_size:
            yield (
                f"{stage.blueprint.name} ({show(real, 'B')}) is what trains, and it is charged as a model of "
                f"{show(stage.blueprint.size, 'B')}: the scores are the small model's, and the times the large one's"
            )
        if unused := stage.training.unused_by(stage.model):
            yield f"{stage.blueprint.name} is solved in closed form, so it has no use for training.{', '.join(unused)}"
