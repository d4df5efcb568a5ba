"""Checks of options, and the errors that users can catch."""

import math
from collections.abc import Collection
from numbers import Integral, Real


class NotEnoughDataError(ValueError):
    """The input is valid, but too little to define the metric."""


class WeightsError(OSError):
    """A checkpoint could not be downloaded or read."""


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, but got {value!r}.")


def check_integer(name: str, value: object, low: int, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"`{name}` must be an integer {span}, but got {value!r}.")


def check_number(name: str, value: object, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise ValueError(f"`{name}` must be a number from {low:g} to {high:g}, but got {value!r}.")
