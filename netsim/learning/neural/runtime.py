"""Torch's process-wide settings, borrowed without the caller noticing."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from netsim.learning.neural.devices import CPU
from netsim.learning.threads import Workers
from netsim.seeds import GLOBAL_GENERATORS, global_generators

_thread_settings = threading.Lock()


def _set_up_worker() -> None:
    """One torch thread, because the order in which a kernel adds depends on how many it has."""
    with _thread_settings:
        default = torch.get_num_threads()
        torch.set_num_threads(1)
        # That call also set the default for every later thread. A passing thread puts it back.
        restorer = threading.Thread(target=torch.set_num_threads, args=(default,))
        restorer.start()
        restorer.join()
    # The moments of dead units decay into denormal numbers, on which some processors are very slow.
    torch.set_flush_denormal(True)


workers = Workers(_set_up_worker)


@contextmanager
def seeded(seed: int, device: torch.device = CPU, everything: bool = False) -> Iterator[None]:
    """Torch's generators are seeded and then put back. With `everything`, so are Python's and NumPy's."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        torch.cuda.init()
        generators.append(torch.cuda.default_generators[device.index])
    with (
        global_generators(seed) if everything else GLOBAL_GENERATORS,
    ):
        states = [generator.get_state() for generator in generators]
        for generator in generators:
            generator.manual_seed(seed)
        try:
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
