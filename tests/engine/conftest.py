import pytest


@pytest.fixture
def play():
    """Sends each `(start, src, dst, size)` in a simulation, and returns the times of arrival."""

    def arrivals(simulation, messages):
        env = simulation.env

        def carry(start, src, dst, size):
            yield env.timeout(start)
            yield simulation.send(src, dst, size, "model")
            return env.now

        processes = [env.process(carry(*message)) for message in messages]
        simulation.run(env.all_of(processes))
        return [process.value for process in processes]

    return arrivals


@pytest.fixture(scope="session")
def fair_rates():
    def progressive_filling(flows, capacity):
        """The textbook method: raise all rates together, and freeze the flows of each channel that fills."""
        rates = {}
        while open_flows := [flow for flow in flows if flow not in rates]:
            levels = {
                channel: (capacity(channel) - sum(rates[flow] for flow in rates if channel in flows[flow]))
                / sum(channel in flows[flow] for flow in open_flows)
                for channel in dict.fromkeys(channel for flow in open_flows for channel in flows[flow])
            }
            full = min(levels, key=levels.get)
            rates |= {flow: max(levels[full], 0) for flow in open_flows if full in flows[flow]}
        return rates

    return progressive_filling
