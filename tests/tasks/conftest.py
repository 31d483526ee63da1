import copy

import numpy as np
import pytest
import torch

import netsim


@pytest.fixture
def federate():
    """Runs federated averaging on a function's data, and gives the results."""

    def run(data, model, rounds=3, steps=2, protocol=None, **tables):
        scenario = {
            "agencies": {"compute": "1 GFLOP/s"},
            "network": {"bandwidth": "8 Mbit/s"},
            "data": data if isinstance(data, dict) else {"name": data},
            "model": model if isinstance(model, dict) else {"name": model},
            "protocol": protocol or {"name": "synchronized", "rounds": rounds, "local_steps": steps},
        }
        results = netsim.run(scenario | tables)
        assert results.summary.reason.isna().all(), results.summary.reason[0]
        return results

    return run


@pytest.fixture
def plain_fedavg():
    """The loop that one would write by hand. `batches(site, round)` gives what a site trains on."""

    def run(make, sizes, batches, loss, optimizer, rounds=3, rate=lambda turn: 1):
        model = make()
        own = {site: copy.deepcopy(model).train() for site in sizes}
        optimizers = {
            site: optimizer([p for p in own[site].parameters() if p.requires_grad]) for site in sizes
        }
        schedules = [torch.optim.lr_scheduler.LambdaLR(each, rate) for each in optimizers.values()]
        for turn in range(rounds):
            for site, local in own.items():
                local.load_state_dict(model.state_dict())
                for batch in batches(site, turn):
                    optimizers[site].zero_grad()
                    loss(local, batch).backward()
                    optimizers[site].step()
            for schedule in schedules:
                schedule.step()
            states, total = {site: local.state_dict() for site, local in own.items()}, sum(sizes.values())
            model.load_state_dict(
                {
                    name: sum(states[site][name].double() * size for site, size in sizes.items()) / total
                    for name in model.state_dict()
                }
            )
        return model.eval()

    return run


@pytest.fixture
def same_weights():
    def check(results, module, tolerance=2e-5):
        saved, expected = results.model(), module.state_dict()
        assert saved.keys() == expected.keys()
        for name, array in saved.items():
            np.testing.assert_allclose(array, expected[name].double(), atol=tolerance, err_msg=name)

    return check
