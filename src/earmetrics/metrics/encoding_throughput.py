"""EncodingThroughput as a metric."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.runtime import as_tensor
from earmetrics.checks import check_integer, check_number
from earmetrics.metrics.base import EarMetric, State
from earmetrics.midi.encodings import real_notes
from earmetrics.midi.throughput import EncodingThroughputSummary


class EncodingThroughput(EarMetric[EncodingThroughputSummary]):
    """Real notes per second through a step of your loop. Padding does not count.

    A batch is (windows, steps, 4 x notes per step) CP or Measure ids, a `midi.Windows`, or for any other encoding a
    boolean (windows, steps) mask, in which a step counts as one note.

    Args:
        warmup: How many of the first `timing` blocks are left out. `reset` does not bring them back.
        kwargs: The options of `torchmetrics.Metric`.

    Example:
        >>> metric = EncodingThroughput()
        >>> metric.update(torch.zeros(2, 10, 16, dtype=torch.long), seconds=0.5)
        >>> metric.compute()
        tensor(160.)
    """

    higher_is_better = True
    plot_lower_bound = 0.0

    def __init__(self, *, warmup: int = 1, **kwargs: Any) -> None:
        check_integer("warmup", warmup, 0)
        states = {
            "work": State(torch.float64, "sum"),
            # Ranks run side by side, so the job takes as long as the slowest.
            "seconds": State(torch.float64, "sum", across_ranks="max"),
            "memory": State(torch.int64, "max"),
        }
        super().__init__(states, {"warmup": warmup}, **kwargs)
        self._warmup_left = warmup

    @contextmanager
    def timing(self, batch: Any) -> Iterator[None]:
        """Time the block as one step on `batch`, waiting for the GPU on both sides. A block that raises is left out."""
        work = _work(batch)  # Counted first, as the step may mask the ids in place.
        _synchronise(work.device)
        start = time.perf_counter()
        yield
        _synchronise(work.device)
        seconds = time.perf_counter() - start
        if self._warmup_left:
            self._warmup_left -= 1
        else:
            self._record(work, seconds)
            self._update_count += 1

    def update(self, batch: Any, seconds: float | Tensor) -> None:
        """Add a step that you timed yourself. Every such step counts."""
        seconds = seconds.item() if isinstance(seconds, Tensor) else seconds
        check_number("seconds", seconds, 1e-12, 1e9)
        self._record(_work(batch), seconds)

    def _record(self, work: Tensor, seconds: float) -> None:
        busy, memory = (0.0, 0.0), 0
        if gpu := _gpu(work.device):
            memory = torch.cuda.max_memory_allocated(gpu)
            with suppress(Exception):  # NVML has errors of its own, and no such figure for a partitioned GPU.
                busy = torch.cuda.utilization(gpu) / 100 * seconds, seconds
        elif sys.platform != "win32":
            import resource

            memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        work = work.to(self._state_device)
        measured = torch.tensor([*busy, seconds], dtype=torch.float64, device=work.device)
        self._accumulate(work=torch.cat([work, measured[:2]]), seconds=measured[2:], memory=torch.tensor([memory]))

    def _value(self) -> Tensor:
        return self._total("work")[0] / self._total("seconds")[0]

    def _summary(self) -> EncodingThroughputSummary:
        notes, steps, windows, slots, busy, watched = self._total("work").tolist()
        seconds = self._total("seconds").item()
        return EncodingThroughputSummary(
            notes_per_second=notes / seconds,
            steps_per_second=steps / seconds,
            windows_per_second=windows / seconds,
            padding_share=1 - steps / slots if slots else math.nan,
            seconds=seconds,
            peak_memory_bytes=int(self._total("memory").item()),
            gpu_utilisation=busy / watched if watched else None,
        )


def _work(batch: Any) -> Tensor:
    """Real notes, real steps, windows and all steps, counted on the batch's device."""
    ids = as_tensor(getattr(batch, "ids", batch))
    if ids.dtype == torch.bool and ids.ndim == 2:
        real = ids[..., None]
    elif ids.ndim == 3 and ids.shape[2] % 4 == 0 and not ids.is_floating_point():
        real = real_notes(ids)
    else:
        raise ValueError(
            "A batch must be integer ids of shape (windows, steps, 4 x notes per step) or a boolean (windows, steps) "
            f"mask, but is {ids.dtype} of shape {tuple(ids.shape)}."
        )
    parts, sizes = (real, real[..., 0]), [len(real), real.shape[0] * real.shape[1]]
    if real.is_cpu:  # This runs on every step, and NumPy's count spares two tensor operations.
        return torch.tensor([*(np.count_nonzero(part.numpy()) for part in parts), *sizes])
    return torch.cat([torch.stack([part.count_nonzero() for part in parts]), torch.tensor(sizes, device=real.device)])


def _gpu(device: torch.device) -> torch.device | None:
    """The GPU that a step uses. Its batch may still be on the host."""
    if device.type == "cuda":
        return device
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_initialized() else None


def _synchronise(device: torch.device) -> None:
    if gpu := _gpu(device):
        torch.cuda.synchronize(gpu)
    elif device.type == "mps":
        torch.mps.synchronize()
