"""EncodingThroughput as a metric."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from earmetrics._utils.runtime import move_and_cast
from earmetrics.checks import check_integer, check_number
from earmetrics.metrics.base import EarMetric, State
from earmetrics.midi.lengths import as_encoding
from earmetrics.midi.throughput import Work, summarise_throughput, usage, wait_for, work_of
from earmetrics.midi.throughput_summary import EncodingThroughputSummary


class EncodingThroughput(EarMetric[EncodingThroughputSummary]):
    """Real notes per second through a step of your loop. Padding does not count.

    A batch is ids of the `encoding`, a `midi.Windows`, a dict with `input_ids`, or the number of notes. Under CP and
    Measure it may also be a (windows, steps) attention mask, in which a step counts as one note, and a dict whose
    `input_ids` lack a third axis stands for its `attention_mask`.

    See Araki, Mori and Tamura, "BERTを用いた音楽構造理解モデルにおけるエンコード方式の提案" (An encoding for BERT
    models of musical structure).

    Args:
        encoding: What `midi.encode` was given. The default takes Measure too.
        warmup: How many of the first `timing` blocks are left out. `reset` does not bring them back.
        kwargs: The options of `torchmetrics.Metric`.

    Raises:
        ValueError: If the encoding is unknown, or, from `timing` and `update`, if a batch is not of it.

    Examples:
        >>> metric = EncodingThroughput()
        >>> metric.update(torch.zeros(2, 10, 16, dtype=torch.long), seconds=0.5)
        >>> metric.compute()
        tensor(160.)
    """

    higher_is_better = True
    plot_lower_bound = 0.0

    def __init__(self, encoding: Any = "cp", *, warmup: int = 1, **kwargs: Any) -> None:
        check_integer("warmup", warmup, 0)
        states = {
            "work": State(torch.float64, "sum"),
            # Ranks run side by side, so the job takes as long as the slowest.
            "seconds": State(torch.float64, "sum", across_ranks="max"),
            "memory": State(torch.int64, "max"),
        }
        table = as_encoding(encoding).id_table
        super().__init__(states, {"encoding": table.label if table else "cp", "warmup": warmup}, **kwargs)
        self._id_table, self._warmup_left = table, warmup

    @contextmanager
    def timing(self, batch: Any) -> Iterator[None]:
        """Time the block as one step on `batch`, waiting for the GPU on both sides. A block that raises is left out."""
        work = work_of(batch, self._id_table)  # Counted first, as the step may mask the ids in place.
        wait_for(work.device)
        start = time.perf_counter()
        yield
        wait_for(work.device)
        seconds = time.perf_counter() - start
        if self._warmup_left:
            self._warmup_left -= 1
        else:
            self._record(work, seconds)
            self._count_update()

    def update(self, batch: Any, seconds: float | Tensor) -> None:
        """Add a step that you timed yourself. Every such step counts."""
        seconds = seconds.item() if isinstance(seconds, Tensor) else seconds
        check_number("seconds", seconds, 1e-12, 1e9)
        self._record(work_of(batch, self._id_table), seconds)

    def _record(self, work: Work, seconds: float) -> None:
        used = usage(work.device, seconds)
        counts = work.notes, work.steps, work.windows, work.slots
        figures = torch.tensor([*counts, used.busy, used.watched, seconds, used.memory], dtype=torch.float64)
        sums, timed, memory = move_and_cast(figures, self._state_device, torch.float64).split_with_sizes([6, 1, 1])
        self._accumulate(work=sums, seconds=timed, memory=memory)

    def _value(self) -> Tensor:
        return self._total("work")[0] / self._total("seconds")[0]

    def _summary(self) -> EncodingThroughputSummary:
        seconds, memory = self._total("seconds").item(), int(self._total("memory").item())
        return summarise_throughput(self._total("work").tolist(), seconds, memory)
