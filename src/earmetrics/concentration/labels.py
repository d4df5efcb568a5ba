"""Labels are integers or strings. A metric's states are tensors, so strings are kept as bytes."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.files import comparable
from earmetrics._utils.runtime import as_integers


def checked_labels(labels: Any, count: int) -> np.ndarray:
    """(count,) int64, or an array of `str` objects."""
    labels = _as_array(labels)
    if labels.ndim > 1 or labels.size != count:
        raise ValueError(f"`labels` must have one entry for each of {count} clips, but is {labels.shape}.")
    return labels.reshape(count)


def _as_array(labels: Any) -> np.ndarray:
    if not isinstance(labels, Tensor):
        items = np.array(labels, dtype=object)
        is_text = [isinstance(item, str) for item in items.flat]
        if any(is_text):
            if not all(is_text):
                index = is_text.index(False)
                raise ValueError(
                    f"`labels` must be all strings or all integers, but labels[{index}] is {items.flat[index]!r}."
                )
            return np.array([comparable(str.__str__(item)) for item in items.flat], object).reshape(items.shape)
    return as_integers("labels", labels).numpy(force=True)


def pack_names(names: np.ndarray) -> Tensor:
    """A line of JSON for each, so that the bytes of several batches or ranks can simply be joined."""
    return torch.frombuffer(bytearray("".join(f"{json.dumps(name)}\n" for name in names), "ascii"), dtype=torch.uint8)


def unpack_names(packed: Tensor) -> np.ndarray:
    return np.array([json.loads(line) for line in packed.numpy(force=True).tobytes().splitlines()], object)
