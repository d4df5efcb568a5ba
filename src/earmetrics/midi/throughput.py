"""Counts a batch's real notes, steps and windows, and reads how much of its device a step used.

Counting stays on the batch's device and does not wait for it. Reading the counts waits, once for any number of batches.
"""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from earmetrics._utils.runtime import as_tensor
from earmetrics.midi.encodings import real_notes
from earmetrics.midi.throughput_summary import EncodingThroughputSummary
from earmetrics.midi.vocabulary import IdTable, check_range

_OTHER_ENCODINGS = "For another encoding, give the metric that `encoding`, or pass the number of notes or a mask."


class Work(NamedTuple):
    """Real notes, real steps, windows, and all steps. A plain count of notes leaves the other three NaN."""

    notes: float
    steps: float
    windows: float
    slots: float
    device: torch.device


class Tally(NamedTuple):
    """A batch's unread counts: its notes, its steps, its lowest value, and the highest value of each field."""

    kind: Literal["ids", "mask", "count"]
    values: Any
    shape: tuple[int, ...]
    device: torch.device
    table: IdTable | None = None


def count_batch(batch: Any, table: IdTable | None = None) -> Tally:
    """Refuse a batch of the wrong type or shape, and count any other. `total_work` checks its values."""
    if isinstance(batch, Integral) and not isinstance(batch, bool):
        return Tally("count", [int(batch)] * 3, (), torch.device("cpu"))
    tensor = _tensor_of(batch, table)
    kind = _kind_of(tensor, table)
    # This runs on every step, and NumPy's operations start far sooner than torch's.
    array: Any = tensor.numpy() if tensor.is_cpu else tensor
    count: Any = np.count_nonzero if tensor.is_cpu else torch.count_nonzero
    if not tensor.numel():
        return Tally(kind, [0, 0, 0], tuple(tensor.shape), tensor.device)
    if kind == "count":
        values = [array] * 3
    elif kind == "mask":
        steps = count(array)
        values = [steps, steps, array.min(), array.max()]
    elif table:
        fields = tensor.reshape(-1, len(table.sizes))
        # An id out of range is refused once the counts are read. On a GPU, looking it up would end the process.
        note_ids = fields[:, table.note_field].long().clamp(0, len(table.notes) - 1)
        notes = torch.from_numpy(table.notes).to(tensor.device, non_blocking=True)[note_ids]
        values = [notes.sum(), (fields[:, 0] != table.padding[0]).sum(), fields.min(), *fields.amax(0)]
    else:
        real = real_notes(array)
        values = [count(real), count(real[..., 0]), array.min(), *(array[..., k::4].max() for k in range(4))]
    # Stacking copies, so a step that changes its batch in place changes no count.
    packed = [int(value) for value in values] if tensor.is_cpu else torch.stack([value.long() for value in values])
    return Tally(kind, packed, tuple(tensor.shape), tensor.device, table)


def work_of(batch: Any, table: IdTable | None) -> Work:
    return batch if isinstance(batch, Work) else total_work([count_batch(batch, table)])


def total_work(tallies: Sequence[Tally]) -> Work:
    """Read the counts, refuse ids of another encoding and masks that are not 0 and 1, and add them up."""
    notes, steps, windows, slots = map(sum, zip(*map(_read, tallies), strict=True))
    return Work(notes, steps, windows, slots, tallies[0].device)


def summarise_throughput(work: list[float], seconds: float, memory: int) -> EncodingThroughputSummary:
    """`work` holds the sums of a `Work`'s four counts, and then of a `Usage`'s busy and watched seconds."""
    notes, steps, windows, slots, busy, watched = work
    return EncodingThroughputSummary(
        notes_per_second=notes / seconds,
        steps_per_second=steps / seconds,
        windows_per_second=windows / seconds,
        padding_share=1 - steps / slots if slots else math.nan,
        seconds=seconds,
        peak_memory_bytes=memory,
        gpu_utilisation=busy / watched if watched else None,
    )


def _tensor_of(batch: Any, table: IdTable | None) -> torch.Tensor:
    if isinstance(batch, Mapping):
        ids = batch.get("input_ids", batch.get("ids"))
        # A mask would count a Measure step's four notes as one.
        chosen = ids if table or getattr(ids, "ndim", 0) == 3 else batch.get("attention_mask")
        if chosen is None:
            wanted = "`input_ids`" if table else "CP or Measure `input_ids`, or an `attention_mask`"
            raise ValueError(f"A dict must hold {wanted}, but has {list(batch)}.")
        batch = chosen
    try:
        return as_tensor(getattr(batch, "ids", batch))
    except (TypeError, ValueError) as error:
        raise ValueError(f"A batch must be ids, a mask or a number of notes, not {type(batch).__name__}.") from error


def _kind_of(tensor: torch.Tensor, table: IdTable | None) -> Literal["ids", "mask", "count"]:
    is_whole = not tensor.is_floating_point() and not tensor.is_complex()
    is_integer = is_whole and tensor.dtype != torch.bool
    if is_integer and tensor.ndim == 0:
        return "count"
    if table:
        if is_integer and tensor.ndim >= 2 and tensor.shape[2:] == table.step_shape:
            return "ids"
        shape = ", ".join(map(str, ("windows", "steps", *table.step_shape)))
        raise ValueError(
            f"A batch is {tensor.dtype} of shape {tuple(tensor.shape)}, but {table.label} has integer ids of ({shape})."
        )
    if is_whole and tensor.ndim == 2:
        return "mask"
    if is_integer and tensor.ndim == 3 and tensor.shape[2] and tensor.shape[2] % 4 == 0:
        return "ids"
    raise ValueError(
        f"A batch is {tensor.dtype} of shape {tuple(tensor.shape)}, but CP and Measure ids are integers of shape "
        f"(windows, steps, 4 x notes per step). {_OTHER_ENCODINGS}"
    )


def _read(tally: Tally) -> tuple[float, float, float, float]:
    notes, steps, lowest, *highest = tally.values if isinstance(tally.values, list) else tally.values.tolist()
    if tally.kind == "count":
        if notes < 0:
            raise ValueError(f"A number of notes cannot be negative, but got {notes}.")
        return notes, math.nan, math.nan, math.nan
    if tally.kind == "mask" and (lowest < 0 or max(highest, default=0) > 1):
        raise ValueError(
            f"A batch of shape {tally.shape} must be a mask of 0 and 1, but runs from {lowest} to {highest[0]}. "
            f"{_OTHER_ENCODINGS}"
        )
    if tally.kind == "ids":
        check_range(lowest, highest, tally.table)
    return notes, steps, tally.shape[0], tally.shape[0] * tally.shape[1]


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
