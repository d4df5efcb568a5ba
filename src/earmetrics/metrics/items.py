"""Counts each item once, where a sampler repeats some to give every rank as many, and refuses other uses of an id."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

Ids = Tensor | Sequence[int] | Sequence[str] | None

_PURPOSE = (
    "An id names one item of the data set, so that it counts once when a sampler repeats it on another rank. "
    "Give each generation an id of its own, on all ranks together, or pass no `ids`."
)
_BY_ID = WeakIdKeyDictionary()  # A state's tensors never change, so each is indexed once.


def number_of(*parts: Any) -> int:
    """A positive int64 that stands for some arrays, bytes or plain values, in any process."""
    digest = hashlib.blake2b(digest_size=8)
    for part in parts:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else ascii(part).encode())
    return int.from_bytes(digest.digest(), "little") >> 1 or 1


def item_numbers(ids: Ids, count: int) -> Tensor:
    """The `number_of` each item's id, or 0 for each if there are no ids."""
    if ids is None:
        return torch.zeros(count, dtype=torch.int64)
    given = ids.tolist() if hasattr(ids, "tolist") else ids
    given = given if np.iterable(given) and not isinstance(given, str) else [given]
    given = [item.item() if hasattr(item, "item") else item for item in given]
    if len(given) != count or not all(isinstance(item, int | str) for item in given):
        raise ValueError(f"`ids` must hold one integer or string for each of {count} items, but got {given[:8]}.")
    return torch.tensor(list(map(number_of, given)), dtype=torch.int64)


def first_of_each(numbers: Tensor) -> Tensor:
    """Which items count: each id's first, and all that have none."""
    counts = numbers.cpu() == 0
    counts[np.unique(numbers.numpy(force=True), return_index=True)[1]] = True
    return counts.to(numbers.device)


def claims(items: Tensor, data: Iterable[int], references: Iterable[int] | None = None) -> Tensor:
    """A row for each item that has an id: that id's number, its data's, its reference's or 0, and its place.

    The reference is what a sampler's repeat keeps, even if a model generates something else for it.
    """
    if not items.any():
        return torch.empty(0, 4, dtype=torch.int64)
    columns = zip(items.tolist(), data, [0] * len(items) if references is None else references, strict=True)
    return torch.tensor([[*row, place] for place, row in enumerate(columns) if row[0]])


def unknown_claims(items: Iterable[Tensor]) -> list[Tensor]:
    """For the ids of a state of 0.2.0, which did not record their data. They cannot be used again."""
    return [claims(part, [0] * len(part)) for part in items if part.any()]


def check_claims(held: Sequence[Tensor], new: Sequence[Tensor], *, from_other_rank: bool) -> None:
    """Refuse other data under a used id. Another rank's need only have the same reference."""
    indexes = [_by_id(part) for part in held]
    own: dict[int, list[int]] = {}
    rows, unvouched = [row for part in new for row in part.tolist()], 0
    for item, data, reference, place in rows:
        earlier = next((index[item] for index in indexes if item in index), own.setdefault(item, [data, reference]))
        if data == earlier[0]:
            continue
        if not from_other_rank:
            raise ValueError(f"ids[{place}] has already been given to other data. {_PURPOSE}")
        if reference and earlier[1] and reference != earlier[1]:
            raise ValueError(f"Two ranks have given one id to different items. {_PURPOSE}")
        unvouched += not reference
    if 1 < unvouched == len(rows):  # No sampler repeats all of a rank's items.
        raise ValueError(f"All of one rank's ids belong to other data on another. {_PURPOSE}")


def is_among(number: int, parts: Sequence[Tensor]) -> bool:
    """Whether a row of a state starts with this number."""
    return any(number in _by_id(part) for part in parts)


def _by_id(part: Tensor) -> dict[int, list[int]]:
    if part not in _BY_ID:
        _BY_ID[part] = {item: rest for item, *rest in reversed(part.tolist())}
    return _BY_ID[part]
