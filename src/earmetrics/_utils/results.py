"""What the frozen dataclasses that users get back share."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np


class Result:
    """Equal if every field is, where NaN equals NaN. Its dataclasses pass `eq=False`, or they would replace this."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _are_same(self, other)

    def __hash__(self) -> int:
        return hash(type(self))


def _are_same(first: Any, second: Any) -> bool:
    if is_dataclass(first) and is_dataclass(second):
        first, second = ({f.name: getattr(x, f.name) for f in fields(x) if f.compare} for x in (first, second))
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_are_same(first[key], second[key]) for key in first)
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        return len(first) == len(second) and all(map(_are_same, first, second, strict=True))
    first, second = np.asarray(first), np.asarray(second)
    return np.array_equal(first, second, equal_nan=first.dtype.kind == second.dtype.kind == "f")
