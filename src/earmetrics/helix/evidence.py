"""The one test behind every p-value of a period: is there more of it than smoothness along pitch explains?

1. Take the steps from each pitch to the next, and remove their mean. That flattens the spectrum of smooth features,
   and removes pitch height. A step over a gap of `g` semitones is divided by `sqrt(g)`, as suits a random walk.
2. The *power* at a rate is the squared size of the steps' projection on a sinusoid's own steps, summed over all
   features. A peak's *strength* is its power over the larger of those a third of a turn per octave to either side.
3. The *dip* is a like ratio: of the squared distance at 11 and 13 semitones to that at 12.
4. The *evidence* of a ratio is the log of how far it exceeds what smoothness explains, in units of its spread. It is
   compared with each surrogate's (`null.py`) largest evidence in a *family* of ratios, which corrects for their number.
"""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from earmetrics._utils.statistics import tail_probability
from earmetrics.checks import check_integer
from earmetrics.helix.features import AROUND_THE_OCTAVE, OCTAVE, Layers, check_testable
from earmetrics.helix.null import SmoothProcess

LEVEL = 0.05
DIP = 0.0  # Stands for the dip at the octave, in a family of rates.
MOST_SURROGATES = 100_000
_FLANK_PERIOD = 36  # Flanks lie about 1 / 36 cycles a semitone away, which is one bin for three octaves.
_ADDED_POWER = 0.03  # As a share of the mean power. Faint ripples make no peak, and a perfect period stays finite.
_PEAK_MARGIN = 1.1  # Smooth features that are not quite like the surrogates may peak this much more.
_DIP_MARGIN = 1.02  # They may dip too: a straight line's ratio is 145 / 144.


class Evidence:
    """Measures and tests families of rates, in turns per octave."""

    def __init__(self, layers: Layers, families: Mapping[str, np.ndarray], surrogates: int, seed: int) -> None:
        check_integer("surrogates", surrogates, 1, MOST_SURROGATES)
        check_integer("seed", seed, 0)
        rates = np.unique(np.concatenate(list(families.values())))
        check_testable(layers.pitches, AROUND_THE_OCTAVE if DIP in rates else ())
        self._processes, self._surrogates, self._seed = layers.processes, surrogates, seed
        self._columns = {name: rates.searchsorted(family) for name, family in families.items()}
        self._ratios = Ratios(layers.pitches, rates)
        self._strengths, self._evidence = np.full((2, len(layers.grams), len(rates)), np.nan)
        for k, process in self._processes.items():
            gram, ratios = layers.grams[k], self._ratios
            self._strengths[k] = strengths = ratios.of(gram, layers.floors[k])
            # One direction, such as loudness or the click at a clip's end, may dip by accident.
            trusted = np.minimum(strengths, ratios.of(_without_roughest_direction(gram), layers.floors[k]))
            # Where the process' spectrum slopes, its strength is under 1; a layer that is only flatter has no peak.
            explained = ratios.margins * ratios.of(process.covariance).clip(1)
            excess = np.where(ratios.is_dip, trusted, strengths) / explained
            self._evidence[k] = np.log(excess) / ratios.spread(process, gram)
        # Layers share one stream of draws, so that no p-value depends on its layer's place.
        self._nulls = {k: self._largest(k, stream=0) for k in self._processes}

    def strengths(self, family: str) -> np.ndarray:
        return self._strengths[:, self._columns[family]]

    def clearest(self, family: str) -> np.ndarray:
        """The index in the family of each layer's rate with the most evidence."""
        return self._evidence[:, self._columns[family]].argmax(1)

    def p_values(self, family: str, *, corrected: bool = False) -> np.ndarray:
        """(layers, rates), NaN where a layer does not vary. `corrected` allows for so many independent layers."""
        evidence = self._evidence[:, self._columns[family]]
        p_values = np.full_like(evidence, np.nan)
        for k, nulls in self._nulls.items():
            null = self._over_layers[family] if corrected else nulls[family]
            p_values[k] = [tail_probability(value, null) for value in evidence[k]]
        return np.maximum(p_values, self.p_values(family)) if corrected else p_values

    @cached_property
    def _over_layers(self) -> dict[str, np.ndarray]:
        first, *others = self._processes
        nulls = [self._nulls[first], *(self._largest(k, stream=k) for k in others)]
        return {family: np.max([null[family] for null in nulls], axis=0) for family in self._columns}

    def _largest(self, layer: int, stream: int) -> dict[str, np.ndarray]:
        """Each surrogate's largest evidence in each family."""
        process = self._processes[layer]
        batches = process.grams(self._surrogates, np.random.default_rng([self._seed, stream]))
        strengths = np.concatenate([self._ratios.of(grams) for grams in batches])
        evidence = np.log(strengths / self._ratios.of(process.covariance)) / self._ratios.spread(process)
        return {family: evidence[:, columns].max(1) for family, columns in self._columns.items()}


class Ratios:
    """The strengths at some rates. Each is a ratio of linear forms in the Gram matrix of distinct, rising pitches."""

    def __init__(self, pitches: np.ndarray, rates: np.ndarray) -> None:
        gaps, span = np.diff(pitches), np.ptp(pitches)
        ramp = np.sqrt(gaps / span)
        steps = np.diff(np.eye(len(pitches)), axis=0) / np.sqrt(gaps)[:, None]
        steps -= np.outer(ramp, ramp @ steps)
        # A whole number of bins, so that a peak does not leak into its own flanks.
        flank = max(round(span / _FLANK_PERIOD), 1) / span
        self.is_dip = rates == DIP
        frequencies = np.where(self.is_dip, 1, rates) / OCTAVE + np.array([0, -flank, flank])[:, None]
        angles = math.tau * frequencies[..., None] * (pitches - pitches[0])
        bases, sizes, _ = np.linalg.svd(steps @ np.stack([np.cos(angles), np.sin(angles)], -1), full_matrices=False)
        # A sinusoid has two dimensions, except at six turns, where the sine is zero at every semitone.
        is_dimension = sizes > 1e-6 * sizes[..., :1]
        self._ranks = is_dimension.sum(-1)
        self._weights = steps.T @ (bases * (is_dimension / np.sqrt(self._ranks)[..., None])[..., None, :])
        self.forms = self._weights @ self._weights.mT + _ADDED_POWER * steps.T @ steps / len(gaps)
        if self.is_dip.any():
            below, octave, above = (_distance_form(pitches, interval) for interval in AROUND_THE_OCTAVE)
            self.forms[:, self.is_dip] = np.stack([(below + above) / 2, octave, octave])[:, None]
        self.margins = np.where(self.is_dip, _DIP_MARGIN, _PEAK_MARGIN)

    def powers(self, grams: np.ndarray) -> np.ndarray:
        """(3, ..., rates): at each rate, below it and above it."""
        return np.moveaxis(np.tensordot(grams, self.forms, ((-2, -1), (2, 3))), -2, 0).clip(0)

    def of(self, grams: np.ndarray, floor: float = 0.0) -> np.ndarray:
        """(..., rates) for (..., pitches, pitches) Gram matrices, in which a power of `floor` is rounding."""
        peak, below, above = self.powers(grams) + floor
        return peak / np.maximum(below, above)

    def spread(self, process: SmoothProcess, gram: np.ndarray | None = None) -> np.ndarray:
        """The standard deviation of each log ratio in the process, or in a layer like it, over the root of 2."""
        variance = 1 / 2 + 1 / self._ranks[0]
        if gram is not None:
            # A few strong directions may hold all the power near one rate, which then varies more by chance.
            variance *= (self._coherence(gram) / (self._coherence(process.covariance) + 1 / process.dimensions)).clip(1)
        if self.is_dip.any():
            neighbours, octave = self.forms[:2, self.is_dip.argmax()] @ process.covariance
            contrast = neighbours / neighbours.trace() - octave / octave.trace()
            variance[self.is_dip] = (contrast @ contrast).trace()
        return np.sqrt(variance / process.dimensions)

    def _coherence(self, gram: np.ndarray) -> np.ndarray:
        """How far each peak shares its directions with its flanks: about 1 / n where n dimensions hold their power."""
        products = gram @ self._weights
        powers = (self._weights * products).sum((2, 3))
        shared = np.square(self._weights[0].mT @ products[1:]).sum((2, 3))
        return (shared / np.maximum(powers[0] * powers[1:], (1e-12 * gram.trace()) ** 2)).mean(0)


def _without_roughest_direction(gram: np.ndarray) -> np.ndarray:
    """The Gram matrix without the direction in which the features move most from one pitch to the next."""
    along_steps = np.diff(gram)
    sizes, vectors = np.linalg.eigh(np.diff(along_steps, axis=0))
    return gram - np.outer(along_steps @ vectors[:, -1], along_steps @ vectors[:, -1]) / sizes[-1]


def _distance_form(pitches: np.ndarray, interval: int) -> np.ndarray:
    """Its sum of products with a Gram matrix is the mean squared distance at that interval."""
    pairs = np.abs(pitches[:, None] - pitches) == interval
    return (np.diag(pairs.sum(1)) - pairs) * 2 / pairs.sum()
