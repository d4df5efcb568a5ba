"""Features along pitch. All that is measured on a layer depends only on the inner products of its notes."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.runtime import as_integers, as_tensor, check_finite, float64_device
from earmetrics.checks import NotEnoughDataError
from earmetrics.helix.null import SmoothProcess, smooth_like

Pitches = Sequence[int] | Tensor | None
OCTAVE = 12
AROUND_THE_OCTAVE = 11, 12, 13
_LEAST_SPAN, _LEAST_PITCHES = 23, 14  # Two octaves of white keys.


class Layers:
    """The distinct, rising `pitches`, each layer's centred Gram matrix, and the eigenvalue under which all is rounding.

    It takes each pitch's (pitches, layers, dim) float64 sum and its count, which may be 0. No sum is copied.
    """

    def __init__(self, sums: Tensor, counts: Tensor, pitches: Sequence[int]) -> None:
        products = (sums.transpose(0, 1) @ sums.permute(1, 2, 0)).numpy(force=True)
        seen = counts.numpy(force=True) > 0
        to_means = np.eye(len(seen))[seen] / counts.numpy(force=True)[seen, None]
        centred = to_means - to_means.mean(0)
        self.pitches, self.device = np.array(pitches)[seen], sums.device
        self.grams = centred @ products @ centred.T
        self.floors = products.diagonal(axis1=1, axis2=2) @ np.square(to_means).sum(0) * np.finfo("float32").eps ** 2
        self.varies = self.grams.trace(axis1=1, axis2=2) > self.floors

    @cached_property
    def distances(self) -> np.ndarray:
        """(layers, pitches, pitches), squared. They are NaN where a layer does not vary."""
        lengths = self.grams.diagonal(axis1=1, axis2=2)
        squares = (lengths[:, None] + lengths[..., None] - 2 * self.grams).clip(0)
        return np.where(self.varies[:, None, None], squares, np.nan)

    @cached_property
    def processes(self) -> dict[int, SmoothProcess]:
        """What draws the surrogates of each layer that varies, by the layer's index."""
        return {k: smooth_like(self.grams[k], self.pitches) for k in np.flatnonzero(self.varies).tolist()}

    def where_scored(self, values: np.ndarray) -> Tensor:
        """Each layer's values, or NaN if it lacks the three directions that a helix needs."""
        is_scored = np.linalg.eigvalsh(self.grams)[:, -3:].min(1) > self.floors
        return torch.from_numpy(np.where(is_scored, values.T, np.nan).T)


def layers_of(features: Tensor, pitches: Pitches) -> Layers:
    """Checked features, with the rows of one pitch averaged."""
    features = layered(features)
    numbers = pitch_numbers(pitches, len(features))
    distinct = numbers.unique().tolist()
    return Layers(*by_pitch(features, numbers, distinct), distinct)


def by_pitch(features: Tensor, numbers: Tensor, pitches: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Each pitch's sum and count. It is a product, since `index_add` on a GPU adds in an order that varies."""
    members = numbers.new_tensor(pitches)[:, None] == numbers
    is_one_of_each = numbers.tolist() == list(pitches)
    return features if is_one_of_each else torch.tensordot(members.to(features), features, 1), members.sum(1)


def finite_float64(name: str, values: Tensor) -> Tensor:
    """A checked copy."""
    values = as_tensor(values).detach()
    check_finite(name, values)
    return values.to(float64_device(values.device)).to(torch.float64, copy=True, memory_format=torch.contiguous_format)


def layered(features: Tensor) -> Tensor:
    """Checked features as (items, layers, dim) float64."""
    features = finite_float64("features", features)
    if features.ndim not in (2, 3):
        raise ValueError(f"`features` must be (items, dim) or (items, layers, dim), but is {tuple(features.shape)}.")
    return features if features.ndim == 3 else features[:, None]


def pitch_numbers(pitches: Pitches, count: int) -> Tensor:
    """One checked MIDI number for each of `count` items, on the CPU."""
    numbers = torch.arange(count) if pitches is None else as_integers("pitch", pitches).reshape(-1).cpu()
    if len(numbers) != count:
        raise ValueError(f"There are {count} items but {len(numbers)} pitches.")
    if count and not 0 <= numbers.min() <= numbers.max() <= 127:
        raise ValueError(f"Pitches are MIDI numbers from 0 to 127, but these span {numbers.min()} to {numbers.max()}.")
    return numbers


def like_layers(values: Tensor | np.ndarray, features: Tensor) -> Tensor:
    """Float32 values for each layer, without that axis if the features have none."""
    return as_tensor(values).float().reshape(features.shape[1:-1] + values.shape[1:])


def why_untestable(pitches: np.ndarray, intervals: Iterable[int] = ()) -> str | None:
    """Why a period cannot be told from smoothness at distinct, rising pitches, or which of `intervals` they lack."""
    if len(pitches) < _LEAST_PITCHES or np.ptp(pitches) < _LEAST_SPAN:
        return (
            f"A test of periodicity needs {_LEAST_PITCHES} distinct pitches over two octaves ({_LEAST_SPAN} semitones "
            f"from lowest to highest), but there are {len(pitches)} over {np.ptp(pitches)} semitones."
        )
    if (spacing := np.gcd.reduce(np.diff(pitches))) > 1:
        return f"A test of periodicity needs a grid of semitones, but the pitches lie on a grid of {spacing}."
    missing = [interval for interval in intervals if interval not in pitches[:, None] - pitches]
    return f"A test of the octave needs pitches {missing[0]} semitones apart, but none are." if missing else None


def check_testable(pitches: np.ndarray, intervals: Iterable[int] = ()) -> None:
    if reason := why_untestable(pitches, intervals):
        raise NotEnoughDataError(reason)


def by_interval(distances: np.ndarray, pitches: np.ndarray, intervals: Iterable[int]) -> np.ndarray:
    """(..., intervals) means of (..., pitches, pitches) distances. An interval that no pair spans has NaN."""
    pairs = (pitches[:, None] - pitches).reshape(-1, 1) == np.array(list(intervals))
    counts = np.where(pairs.any(0), pairs.sum(0), np.nan)
    return distances.reshape(*distances.shape[:-2], -1) @ pairs.astype(float) / counts
