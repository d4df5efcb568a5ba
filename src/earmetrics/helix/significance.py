"""Whether features repeat along pitch, or are merely smooth.

The *evidence* for a frequency is the log of its strength (`peaks.py`) over the strength that smoothness explains, in
units of its spread. It is compared with the largest evidence, over all the frequencies tried, of each surrogate
(`null.py`). That corrects for trying many; the largest over all layers corrects for those too.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.runtime import as_tensor, evaluating
from earmetrics._utils.statistics import tail_probability
from earmetrics.checks import check_integer
from earmetrics.helix.model import Bounds, HelixBounds, resolve_bounds
from earmetrics.helix.null import SmoothProcess, smooth_like
from earmetrics.helix.peaks import OCTAVE, Peaks, check_testable
from earmetrics.helix.periodicity import TURNS, Periodicity
from earmetrics.helix.score import Pitches, gram_matrices, like_layers, pitch_means

MOST_SURROGATES = 100_000
_MARGIN = 1.1  # Smooth features that are not quite like the surrogates may peak this much more.
_STEPS_PER_BIN = 4


def pitch_periodicity(
    features: Tensor, *, pitches: Pitches = None, surrogates: int = 199, seed: int = 0
) -> Periodicity:
    """Measure and test how far features repeat 1 to 6 times an octave.

    It reads the whole features, and no rotation, scale or offset of them changes it. One turn is the circle of pitch
    classes, two is a period of a tritone, and five is the circle of fifths.

    Args:
        features: (pitches, dim) or (pitches, layers, dim).
        pitches: As in `helicality`. At least 14 are needed, over two octaves.
        surrogates: The number of draws. The smallest p-value is 1 / (surrogates + 1).
        seed: Of the draws.

    Returns:
        `strength` and `p_value`, float32 of shape (6,) or (layers, 6). They are NaN for a layer that does not vary.

    Examples:
        >>> angle = torch.arange(36) * 7 * torch.pi / 6
        >>> fifths = pitch_periodicity(torch.stack([angle.cos(), angle.sin()], dim=1))
        >>> (fifths.p_value < 0.05).tolist()
        [False, False, False, False, True, False]
    """
    features = as_tensor(features)
    means, numbers = pitch_means(features, pitches)
    found = PeriodicityTest(Layers.of(means, numbers), None, surrogates, seed).periodicity()
    shape = *features.shape[1:-1], len(TURNS)
    return Periodicity(found.strength.float().reshape(shape), found.p_value.float().reshape(shape))


def helicality_p_value(
    features: Tensor, *, pitches: Pitches = None, bounds: Bounds = None, surrogates: int = 199, seed: int = 0
) -> Tensor:
    """The chance of so clear a period along pitch in features that are as smooth, but have none.

    It is the test of `pitch_periodicity`, over 1 to 6 turns per octave and also every rate that the helix may have.

    Args:
        features: (pitches, dim) or (pitches, layers, dim).
        pitches: As in `pitch_periodicity`.
        bounds: As in `fit_helix`. Only omega's matter.
        surrogates: The number of draws. The smallest p-value is 1 / (surrogates + 1).
        seed: Of the draws.

    Returns:
        A float32 scalar, or a p-value for each layer, not corrected for their number. It is NaN where the score is.
    """
    features = as_tensor(features)
    layers = Layers.of(*pitch_means(features, pitches))
    p_values = PeriodicityTest(layers, resolve_bounds(bounds), surrogates, seed).p_values()
    return like_layers(p_values, features)


class Layers(NamedTuple):
    """Layers as the tests see them. A layer that does not vary has no process."""

    pitches: np.ndarray
    grams: np.ndarray
    floors: np.ndarray
    is_scored: np.ndarray
    processes: dict[int, SmoothProcess]

    @classmethod
    def of(cls, means: Tensor, pitches: Tensor) -> Layers:
        """From (layers, pitches, dim) float64 means."""
        with evaluating(means.device):
            grams, floors = (x.cpu() for x in gram_matrices(means))
            is_scored = torch.linalg.eigvalsh(grams)[:, -3:].amin(1) > floors
            varies = grams.diagonal(dim1=1, dim2=2).sum(1) > floors
        numbers = pitches.cpu().numpy()
        processes = {k: smooth_like(grams[k].numpy(), numbers) for k in varies.nonzero()[:, 0].tolist()}
        return cls(numbers, grams.numpy(), floors.numpy(), is_scored.numpy(), processes)


class PeriodicityTest:
    """Tests whole turns per octave, which come first, and with `bounds` also a grid of omega's range."""

    def __init__(self, layers: Layers, bounds: HelixBounds | None, surrogates: int, seed: int) -> None:
        check_integer("surrogates", surrogates, 1, MOST_SURROGATES)
        check_integer("seed", seed, 0)
        check_testable(layers.pitches)
        self.layers, self.surrogates, self.seed = layers, surrogates, seed
        self.turns = np.concatenate([TURNS, _turns_within(bounds, np.ptp(layers.pitches)) if bounds else []])
        self.peaks = Peaks(layers.pitches, self.turns)
        self.strength, self.evidence = np.full((2, len(layers.grams), len(self.turns)), np.nan)
        # Each surrogate's largest evidence: over the whole turns, and over all.
        self._null_whole, self._null_all = np.full((2, len(layers.grams), surrogates), np.nan)
        for k, process in layers.processes.items():
            self.strength[k] = self.peaks.strengths(layers.grams[k], layers.floors[k])
            self.evidence[k] = self._evidence(self.strength[k], layers.grams[k], process)
            self._null_whole[k], self._null_all[k] = self._null(process, stream=0)

    def periodicity(self) -> Periodicity:
        whole = slice(len(TURNS))
        p_values = [_tails(row[whole], null) for row, null in zip(self.evidence, self._null_whole, strict=True)]
        return Periodicity(torch.from_numpy(self.strength[:, whole].copy()), torch.stack(p_values))

    def p_values(self) -> Tensor:
        """For each layer's clearest period."""
        pairs = zip(self._largest_evidence()[:, None], self._null_all, strict=True)
        return torch.cat([_tails(largest, null) for largest, null in pairs])

    def corrected_p_values(self) -> Tensor:
        """The chance that any of so many independent smooth layers shows as clear a period."""
        # Layers share one stream of draws, so that none depends on its place. Here they need streams of their own.
        first, *others = np.flatnonzero(self.layers.is_scored).tolist()
        nulls = [self._null(self.layers.processes[k], stream=k)[1] for k in others]
        largest = np.max([self._null_all[first], *nulls], axis=0)
        return torch.maximum(_tails(self._largest_evidence(), largest), self.p_values())

    def peak_turns(self) -> Tensor:
        """Each layer's turns per octave with the most evidence."""
        return torch.from_numpy(np.where(self.layers.is_scored, self.turns[self.evidence.argmax(1)], np.nan))

    def _largest_evidence(self) -> np.ndarray:
        return np.where(self.layers.is_scored, self.evidence.max(1), np.nan)

    def _evidence(self, strength: np.ndarray, gram: np.ndarray, process: SmoothProcess) -> np.ndarray:
        # Where the process' spectrum slopes, its strength is under 1; a layer that is only flatter has no peak.
        explained = _MARGIN * self.peaks.strengths(process.covariance).clip(1)
        # A few strong directions may hold all the power near one frequency, which then varies more by chance.
        expected_coherence = self.peaks.coherence(process.covariance) + 1 / process.dimensions
        dimensions = process.dimensions / (self.peaks.coherence(gram) / expected_coherence).clip(1)
        return np.log(strength / explained) * np.sqrt(dimensions) / self.peaks.spread

    def _null(self, process: SmoothProcess, stream: int) -> tuple[np.ndarray, np.ndarray]:
        batches = process.grams(self.surrogates, np.random.default_rng([self.seed, stream]))
        strengths = np.concatenate([self.peaks.strengths(grams) for grams in batches])
        explained = self.peaks.strengths(process.covariance)
        evidence = np.log(strengths / explained) * math.sqrt(process.dimensions) / self.peaks.spread
        return evidence[:, : len(TURNS)].max(1), evidence.max(1)


def _turns_within(bounds: HelixBounds, span: int) -> np.ndarray:
    """A grid of omega's range in turns per octave. Under one turn, a period must fit twice into the pitches."""
    one_bin = OCTAVE / span
    low, high = (omega * OCTAVE / math.tau for omega in bounds.omega)
    low = max(low, min(1, 2 * one_bin))
    return np.linspace(low, high, math.ceil((high - low) / one_bin * _STEPS_PER_BIN) + 1 if high >= low else 0)


def _tails(observed: np.ndarray, null: np.ndarray) -> Tensor:
    tails = [math.nan if math.isnan(value) else tail_probability(value, null) for value in observed]
    return torch.tensor(tails, dtype=torch.float64)
