"""Rows of different lengths as one padded tensor, in a number of operations that does not grow with the rows."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain

import torch
from torch import Tensor

from earmetrics._utils.runtime import move_and_cast


def budget(device: torch.device) -> int:
    """The most values in a slice's largest tensor: about a CPU's last cache, or enough to fill a GPU."""
    return 7 * 2**20 if device.type == "cpu" else 2**28


def slices(sizes: Sequence[float], device: torch.device, kinds: Sequence[Hashable] = ()) -> Iterator[list[int]]:
    """The indices of items of these numbers of values, by size, in slices that fit the budget with little padding.

    Only items of one kind share a slice.
    """
    most = budget(device)
    by_kind: dict[Hashable, list[int]] = {}
    for index in sorted(range(len(sizes)), key=sizes.__getitem__):
        by_kind.setdefault(kinds[index] if kinds else None, []).append(index)
    for indices in by_kind.values():
        chosen: list[int] = []
        real = 0.0
        for index in indices:
            real += sizes[index]
            # A slice has a fixed cost too, which is worth some padding.
            if chosen and (len(chosen) + 1) * sizes[index] > min(most, 1.25 * real + most / 8):
                yield chosen
                chosen, real = [], sizes[index]
            chosen.append(index)
        yield chosen


def in_order(parts: Sequence[Sequence[int]], results: Sequence[Tensor]) -> Tensor:
    """The rows of the results of `slices`, in the items' own order."""
    order, joined = list(chain.from_iterable(parts)), torch.cat(list(results))
    places = sorted(range(len(order)), key=order.__getitem__)
    return joined if order == sorted(order) else joined.index_select(0, on_device(places, joined.device))


def padded(rows: Sequence[Tensor], length: int | None = None) -> Tensor:
    """(rows, length, ...), with zeros after each row. It may be a view of a single row."""
    first, sizes = rows[0], [row.shape[0] for row in rows]
    length = length or max(sizes)
    if sizes == [length]:
        return first[None]
    if any(gaps := [length - size for size in sizes]):
        zeros = first.new_zeros(sum(gaps), *first.shape[1:]).split_with_sizes(gaps)
        rows = list(chain.from_iterable(zip(rows, zeros, strict=True)))
    return torch.cat(list(rows)).unflatten(0, (len(sizes), length))


def unpadded(batch: Tensor, lengths: Sequence[int], *, copy: bool = False) -> Sequence[Tensor]:
    """The start of each row of (rows, length, ...). Copies do not keep the whole batch in memory."""
    return spans(batch.flatten(0, 1), [batch.shape[1]] * len(lengths), list(map(slice, lengths)), copy=copy)


def spans(joined: Tensor, lengths: Sequence[int], keep: Sequence[slice], *, copy: bool = False) -> Sequence[Tensor]:
    """The part `keep` of each of the rows that lie end to end in `joined`."""
    sizes: list[int] = []
    places = []
    for length, part in zip(lengths, keep, strict=True):
        start, stop, _ = part.indices(length)
        sizes += [start] * (start > 0)
        places.append(len(sizes))
        sizes += [stop - start] + [length - stop] * (stop < length)
    views = torch.ops.aten.split_with_sizes_copy(joined, sizes) if copy else joined.split_with_sizes(sizes)
    return [views[place] for place in places]


def on_device(numbers: Sequence, device: torch.device, dtype: torch.dtype = torch.int32) -> Tensor:
    """Numbers that the host knows, without a wait for the device."""
    return move_and_cast(torch.tensor(numbers, dtype=dtype, device="cpu"), device, dtype)


def is_real(lengths: Sequence[int], length: int, device: torch.device) -> Tensor:
    """(rows, length): False for padding."""
    return torch.arange(length, dtype=torch.int32, device=device) < on_device([[n] for n in lengths], device)
