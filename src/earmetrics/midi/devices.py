"""Waits for the device that a step runs on, and reads how much of it the step used."""

import sys
from contextlib import suppress
from typing import NamedTuple

import torch


class Usage(NamedTuple):
    """The peak memory in bytes, the seconds that a GPU was busy, and the seconds for which that is known."""

    memory: int
    busy: float = 0.0
    watched: float = 0.0


def wait_for(device: torch.device) -> None:
    if gpu := _gpu(device):
        torch.cuda.synchronize(gpu)
    elif device.type == "mps":
        torch.mps.synchronize()


def usage(device: torch.device, seconds: float) -> Usage:
    """Of the `seconds` just past. It does not wait for the device."""
    if gpu := _gpu(device):
        memory = torch.cuda.max_memory_allocated(gpu)
        with suppress(Exception):  # NVML has errors of its own, and no such figure for a partitioned GPU.
            return Usage(memory, torch.cuda.utilization(gpu) / 100 * seconds, seconds)
        return Usage(memory)
    if sys.platform == "win32":
        return Usage(0)
    import resource

    return Usage(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def _gpu(device: torch.device) -> torch.device | None:
    """The GPU that a step uses. Its batch may still be on the host."""
    if device.type == "cuda":
        return device
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_initialized() else None
