"""Timing a scenario's model on this machine, to find the rates to put in the file."""

from collections.abc import Iterator

from netsim import learning
from netsim.errors import InputError
from netsim.federation import Encryption
from netsim.federation.preparations import preparation_for
from netsim.study.points import Study
from netsim.units import show


def calibrate(study: Study) -> Iterator[str]:
    """Lines of TOML with this machine's rates."""
    point = study.points[0]
    setup = point.prepared()
    protocols: list[object] = [each for p in study.points for each in p.scenario.protocols]
    schemes = {p.encryption: p for p in protocols if isinstance(p, Encryption) and p.encryption != "none"}
    if setup.dataset and not point.timing_only:
        stage, shard = setup.stages[0], max(setup.shards.values(), key=lambda shard: shard.count)
        batch = min(stage.training.batch_size, shard.count)
        learner = learning.learner(stage.model, stage.training, setup.dataset, setup.seed)
        rate = learning.measure_rate(
            learner, preparation_for(stage.model, setup.dataset, [shard]).of(shard), batch
        )
        amounts = {
            "steps/s": 1 / batch,
            "tokens/s": learner.blueprint.tokens,
            "FLOP/s": learner.blueprint.flops,
        }
        in_flops = "".join(f", or {show(rate * amount, unit)}" for unit, amount in amounts.items() if amount)
        yield "[agencies]"
        yield f'compute = "{show(rate, "samples/s")}"  # {stage.blueprint.name} in batches of {batch}{in_flops}'
    elif lines := [line for stage in setup.stages for line in stage.protocol.calibration()]:
        yield from lines
    elif not schemes:
        raise InputError(
            f"{study.source.label}: calibrating needs real data and a real model, not declared sizes"
        )
    for name, protocol in schemes.items():
        yield f'\n[protocol]\nencryption = "{name}"'
        for key, rate in zip(
            ("encrypt_rate", "add_rate", "decrypt_rate"), protocol.measure_rates(), strict=True
        ):
            yield f'{key} = "{show(rate, "B/s")}"'
