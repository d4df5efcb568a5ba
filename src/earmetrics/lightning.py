"""Measures throughput in Lightning. Only this module needs it to be installed."""

import inspect
import time
from collections.abc import Callable
from typing import Any

import torch

from earmetrics.checks import NotEnoughDataError, check_integer
from earmetrics.metrics.encoding_throughput import EncodingThroughput
from earmetrics.midi.throughput import Tally, count_batch, total_work, wait_for
from earmetrics.midi.throughput_summary import EncodingThroughputSummary

try:
    from lightning.pytorch import Callback, LightningModule, Trainer
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("earmetrics.lightning needs Lightning: pip install lightning", name=error.name) from error

__all__ = ["ThroughputCallback"]

# Batches are timed in stretches, and the GPU is waited for only at the end of one.
_STRETCH_SECONDS = 5.0


class ThroughputCallback(Callback):
    """Real notes per second of training by the clock: data loading, both passes, the optimiser and logging.

    Validation is left out. The rate since the start of `fit`, over all ranks, is logged at the end of each epoch.

    Args:
        encoding: As in `EncodingThroughput`.
        count: Takes a batch, and returns what `EncodingThroughput` takes: ids, a mask or a number of notes. By default
            that is the batch itself, or the first item of a tuple or list.
        warmup: How many of the first batches of each `fit` are left out.
        name: What the rate is logged as, or None not to log it.

    Raises:
        ValueError: If an option is not valid, or, during `fit`, if a batch is not of the encoding.

    Attributes:
        metric: The `EncodingThroughput` that is filled. Call its `compute` and `summary` on every rank.
    """

    def __init__(
        self,
        encoding: Any = "cp",
        *,
        count: Callable[[Any], Any] | None = None,
        warmup: int = 1,
        name: str | None = "notes_per_second",
    ) -> None:
        if count is not None and not callable(count):
            raise ValueError(f"`count` must be a function of a batch, but got {count!r}.")
        if name is not None and not isinstance(name, str):
            raise ValueError(f"`name` must be a string or None, but got {name!r}.")
        check_integer("warmup", warmup, 0)
        self.metric = EncodingThroughput(encoding, warmup=warmup)
        self._count, self._warmup, self._name = count or _first_item, warmup, name
        self._summary: EncodingThroughputSummary | None = None
        self._tallies: list[Tally] = []
        self._current: Tally | None = None
        self._batches, self._start, self._end = 0, 0.0, 0.0

    def summary(self) -> EncodingThroughputSummary:
        """The figures of all ranks, up to the end of the last epoch. One rank may call it alone."""
        if self._summary is None:
            raise NotEnoughDataError("ThroughputCallback has not yet seen an epoch end with a batch past the warm-up.")
        return self._summary

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if "dataloader_iter" in inspect.signature(pl_module.training_step).parameters:
            raise ValueError(
                "ThroughputCallback cannot see the batches of a step that takes `dataloader_iter`. "
                "Use `EncodingThroughput.update` in that step."
            )
        self.metric.to(pl_module.device).reset()
        self._summary, self._tallies, self._batches = None, [], 0
        self._begin(pl_module.device)  # A run that resumes within an epoch does not start that epoch again.

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin(pl_module.device)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        # Counted first, as the step may mask the ids in place.
        self._current = count_batch(self._count(batch), self.metric._id_table)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        tally, self._current = self._current, None
        if tally is None:  # The dataloader yielded None, and Lightning skipped the step.
            return
        self._batches += 1
        if self._batches <= self._warmup:
            total_work([tally])  # Ids of another encoding are refused at once.
            self._begin(pl_module.device)
            return
        self._tallies.append(tally)
        self._end = time.perf_counter()
        if self._end - self._start >= _STRETCH_SECONDS:
            self._finish(pl_module.device)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish(pl_module.device)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin(pl_module.device)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish(pl_module.device)
        try:
            self._summary = self.metric.summary()
        except NotEnoughDataError:  # On every rank alike, as the states were gathered first.
            return
        if self._name is not None:
            pl_module.log(self._name, self._summary.notes_per_second, sync_dist=True)

    def _begin(self, device: torch.device) -> None:
        wait_for(device)
        self._start = time.perf_counter()

    def _finish(self, device: torch.device) -> None:
        """A stretch ends with its last batch, as Lightning sets validation up before it tells the callbacks."""
        if not self._tallies:
            return
        tallies, self._tallies = self._tallies, []
        before = time.perf_counter()
        wait_for(device)
        now = time.perf_counter()
        seconds = self._end - self._start + now - before
        self._start = now
        self.metric.update(total_work(tallies), seconds)


def _first_item(batch: Any) -> Any:
    if not isinstance(batch, tuple | list) or hasattr(batch, "ids"):
        return batch
    if isinstance(batch[0], int) or getattr(batch[0], "ndim", None) == 0:
        raise ValueError(
            "The batch's first item is a single number, which may be an index or a label as well as a number of "
            "notes. Say what to count, as in `ThroughputCallback(count=lambda batch: batch[1])`."
        )
    return batch[0]
