"""Whether features repeat along pitch at any rate, or are merely smooth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from earmetrics._utils.plotting import axes, literal
from earmetrics._utils.results import Result
from earmetrics._utils.runtime import as_tensor
from earmetrics.helix.evidence import LEVEL, Evidence
from earmetrics.helix.features import OCTAVE, Pitches, layers_of, like_layers
from earmetrics.helix.figures import draw_strengths
from earmetrics.helix.model import Bounds, Interval, resolve_bounds

TURNS = np.arange(1.0, 7)
_STEPS_PER_BIN = 4


@dataclass(frozen=True, eq=False)
class Periodicity(Result):
    """How far features repeat with the octave. Tensors are on the CPU, and their last axis is 1 to 6 turns an octave.

    Attributes:
        strength: The power at that frequency, over the larger of the powers beside it. Smooth features give about 1.
        p_value: The chance of such a peak in smooth features, corrected for trying six frequencies.
    """

    strength: Tensor
    p_value: Tensor

    def plot(
        self, ax: Any = None, *, label: str | None = None, layers: Sequence[int | str] | None = None
    ) -> tuple[Any, Any]:
        """Draw the strengths as a map of layers by turns, with dots where p < 0.05. `layers` names the layers."""
        figure, ax = axes(ax)
        strength, p_value = np.atleast_2d(self.strength, self.p_value)
        draw_strengths(ax, strength, p_value, LEVEL, layers or range(1, len(strength) + 1))
        ax.set_title(literal(label or ""))
        return figure, ax


def pitch_periodicity(
    features: Tensor, *, pitches: Pitches = None, surrogates: int = 199, seed: int = 0
) -> Periodicity:
    """Measure and test how far features repeat 1 to 6 times an octave. Two is a tritone's period, and five the fifths'.

    Args:
        features: (pitches, dim) or (pitches, layers, dim). No rotation, scale or offset of them changes the result.
        pitches: As in `helicality`. At least 14 are needed, over two octaves.
        surrogates: The number of draws. The smallest p-value is 1 / (surrogates + 1).
        seed: Of the draws.

    Returns:
        `strength` and `p_value`, float32 of shape (6,) or (layers, 6). They are NaN for a layer that does not vary.

    Raises:
        ValueError: For a bad option, shape or value. With too few pitches, a `NotEnoughDataError`.

    Examples:
        >>> import torch
        >>> angle = torch.arange(36) * 7 * torch.pi / 6
        >>> fifths = pitch_periodicity(torch.stack([angle.cos(), angle.sin()], dim=1))
        >>> (fifths.p_value < 0.05).tolist()
        [False, False, False, False, True, False]
    """
    features = as_tensor(features)
    evidence = Evidence(layers_of(features, pitches), {"whole": TURNS}, surrogates, seed)
    return Periodicity(*(like_layers(x, features) for x in (evidence.strengths("whole"), evidence.p_values("whole"))))


def helicality_p_value(
    features: Tensor, *, pitches: Pitches = None, bounds: Bounds = None, surrogates: int = 199, seed: int = 0
) -> Tensor:
    """The chance of so clear a period, of any length, in features that are as smooth along pitch but have none.

    It is the test of `pitch_periodicity`, and takes and raises the same. It also tries every rate within omega's
    `bounds`. To ask about the octave, use `octave_equivalence`.

    Returns:
        A float32 scalar, or a p-value for each layer, not corrected for their number. It is NaN where the score is.
    """
    features = as_tensor(features)
    layers = layers_of(features, pitches)
    rates = rates_within(resolve_bounds(bounds).omega, layers.pitches)
    evidence = Evidence(layers, {"helix": rates}, surrogates, seed)
    p_values = layers.where_scored(evidence.p_values("helix").min(1))
    return like_layers(p_values, features).to(features.device)


def rates_within(omegas: Interval, pitches: np.ndarray) -> np.ndarray:
    """The whole turns per octave, and a grid of omega's range. A longer period than the octave must fit in twice."""
    one_bin = OCTAVE / max(np.ptp(pitches), 1)
    low, high = (omega * OCTAVE / math.tau for omega in omegas)
    low = max(low, min(1, 2 * one_bin))
    count = math.ceil((high - low) / one_bin * _STEPS_PER_BIN) + 1 if high >= low else 0
    return np.concatenate([TURNS, np.linspace(low, high, count)])
