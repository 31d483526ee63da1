"""Which device trains. A GPU is taken only once it has been seen to work."""

import multiprocessing
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from netsim.errors import InputError

Made = TypeVar("Made")
CPU = torch.device("cpu")


def on_chosen_device(choice: str, make: Callable[[torch.device], Made]) -> Made:
    """`make` for the device that `training.device` chooses. It raises `InputError` if one does not suit."""
    if choice == "cpu" or (choice == "auto" and not torch.cuda.is_available()):
        return make(CPU)
    try:
        gpu = _working_gpu()
        with using(gpu):
            return make(gpu)
    except InputError as error:
        reason = str(error)
    # A mistake that the CPU meets too is not the GPU's, and is raised as it is.
    made = make(CPU)
    if choice == "cuda":
        raise InputError(f'training.device = "cuda" cannot be used: {reason}; choose "auto" or "cpu"')
    warnings.warn(f"training on the CPU, as the GPU cannot be used: {reason}", stacklevel=1)
    return made


@contextmanager
def using(device: torch.device) -> Iterator[None]:
    """Makes a GPU this thread's current one, and keeps cuDNN to algorithms that always give the same result."""
    if device.type != "cuda":
        yield
        return
    # `cudnn.flags` would also reset the caller's choice of TensorFloat-32.
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark, cudnn.deterministic
    cudnn.benchmark, cudnn.deterministic = False, True
    try:
        with torch.cuda.device(device):
            yield
    finally:
        cudnn.benchmark, cudnn.deterministic = before


def describe(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def _working_gpu() -> torch.device:
    """Torch calls a card available even if this build has no kernels for it, or another program fills it."""
    reason = "torch finds no GPU here"
    for index in gpus_in_turn(torch.cuda.device_count()):
        gpu = torch.device("cuda", index)
        try:
            _run_a_kernel(gpu)
        except RuntimeError as error:
            reason = f"torch cannot compute on {gpu} ({str(error).strip().splitlines()[0]})"
        else:
            return gpu
    raise InputError(reason)


def gpus_in_turn(count: int) -> list[int]:
    """The order in which this process tries the GPUs. Each worker of a pool starts from the next one."""
    # Python numbers the children of a process from 1, and gives the main process no number.
    number = (multiprocessing.current_process()._identity or (1,))[-1]
    return [(number - 1 + offset) % count for offset in range(count)]


def _run_a_kernel(device: torch.device) -> None:
    ones = torch.ones(2, 2, device=device)
    (ones @ ones).sum().item()  # A kernel's error shows only when its result is read.
