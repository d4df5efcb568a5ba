"""Counts each item once, where a sampler repeats some to give every rank as many."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from earmetrics.extractors.cache import as_number

Ids = Tensor | Sequence[int] | Sequence[str] | None


def item_numbers(ids: Ids, count: int) -> Tensor:
    """An int64 for each item's id that is the same on every rank, or 0 for each if there are no ids."""
    if ids is None:
        return torch.zeros(count, dtype=torch.int64)
    given = ids.tolist() if hasattr(ids, "tolist") else ids
    given = given if np.iterable(given) and not isinstance(given, str) else [given]
    given = [item.item() if hasattr(item, "item") else item for item in given]
    if len(given) != count or not all(isinstance(item, int | str) for item in given):
        raise ValueError(f"`ids` must hold one integer or string for each of {count} items, but got {given[:8]}.")
    digests = (hashlib.blake2b(ascii(item).encode(), digest_size=8).digest() for item in given)
    return torch.tensor(list(map(as_number, digests)), dtype=torch.int64)


def first_of_each(numbers: Tensor) -> Tensor:
    """Which items count: each id's first, and all that have none."""
    counts = numbers.cpu() == 0
    counts[np.unique(numbers.numpy(force=True), return_index=True)[1]] = True
    return counts.to(numbers.device)
