"""How far the spectrum of features along pitch peaks at given numbers of turns per octave.

1. Take the steps from each pitch to the next, and remove their mean. That flattens the spectrum of smooth features,
   and removes pitch height. A step over a gap of `g` semitones is divided by `sqrt(g)`, as suits a random walk.
2. The *power* at a frequency is the squared size of the steps' projection on a sinusoid's own steps, summed over all
   features. It is linear in the features' Gram matrix, so their basis does not matter.
3. The *strength* is that power over the larger of the two powers a third of a turn per octave to either side. A
   spectrum that only rises or falls has a strength under 1.
"""

import numpy as np

from earmetrics.checks import NotEnoughDataError

OCTAVE = 12
_LEAST_SPAN, _LEAST_PITCHES = 23, 14  # Two octaves of white keys.
_FLANK_PERIOD = 36  # Flanks lie about 1 / 36 cycles a semitone away, which is one bin for three octaves.
_ADDED_POWER = 0.03  # As a share of the mean power. Faint ripples make no peak, and a perfect period stays finite.


def check_testable(pitches: np.ndarray) -> None:
    """Refuse distinct, rising pitches on which a period of an octave cannot be told from smoothness."""
    if len(pitches) < _LEAST_PITCHES or pitches[-1] - pitches[0] < _LEAST_SPAN:
        raise NotEnoughDataError(
            f"A test of periodicity needs {_LEAST_PITCHES} distinct pitches over two octaves ({_LEAST_SPAN} semitones "
            f"from lowest to highest), but there are {len(pitches)} over {pitches[-1] - pitches[0]} semitones."
        )
    if (spacing := np.gcd.reduce(np.diff(pitches))) > 1:
        raise NotEnoughDataError(
            f"A test of periodicity needs pitches on a grid of semitones, but these lie on a grid of {spacing}, "
            "where different numbers of turns per octave look the same."
        )


class Peaks:
    """Measures strengths at some turns per octave, for features at distinct, rising pitches."""

    def __init__(self, pitches: np.ndarray, turns: np.ndarray) -> None:
        gaps, span = np.diff(pitches), pitches[-1] - pitches[0]
        ramp = np.sqrt(gaps / span)
        steps = np.diff(np.eye(len(pitches)), axis=0) / np.sqrt(gaps)[:, None]
        steps -= np.outer(ramp, ramp @ steps)
        # A whole number of bins, so that a peak does not leak into its own flanks.
        flank = max(round(span / _FLANK_PERIOD), 1) / span
        frequencies = turns / OCTAVE + np.array([0, -flank, flank])[:, None]
        angles = 2 * np.pi * frequencies.reshape(-1, 1) * (pitches - pitches[0])
        waves = steps @ np.stack([np.cos(angles), np.sin(angles)], -1)
        bases, sizes, _ = np.linalg.svd(waves, full_matrices=False)
        # A sinusoid has two dimensions, except at six turns, where the sine is zero at every semitone.
        is_dimension = sizes > 1e-6 * sizes[:, :1]
        ranks = is_dimension.sum(1, keepdims=True)
        weights = steps.T @ (bases * (is_dimension / np.sqrt(ranks))[:, None])
        forms = weights @ weights.swapaxes(1, 2) + _ADDED_POWER * steps.T @ steps / len(gaps)
        self._weights = weights.reshape(3, len(turns), len(pitches), 2)
        self._forms = forms.reshape(len(forms), -1).T
        # The standard deviation of a log strength in noise, but for a factor that all frequencies share.
        self.spread = np.sqrt(1 / 2 + 1 / ranks[: len(turns), 0])

    def strengths(self, grams: np.ndarray, floor: float = 0.0) -> np.ndarray:
        """(..., turns) for (..., pitches, pitches) Gram matrices, in which a power of `floor` is rounding."""
        powers = (grams.reshape(*grams.shape[:-2], -1) @ self._forms).clip(0) + floor
        peak, below, above = np.split(powers, 3, axis=-1)
        return peak / np.maximum(below, above)

    def coherence(self, gram: np.ndarray) -> np.ndarray:
        """How far each peak shares its directions with its flanks: about 1 / n where n dimensions hold their power."""
        products = gram @ self._weights
        powers = (self._weights * products).sum((2, 3))
        shared = np.square(self._weights[0].swapaxes(1, 2) @ products[1:]).sum((2, 3))
        return (shared / np.maximum(powers[0] * powers[1:], (1e-12 * gram.trace()) ** 2)).mean(0)
