"""Does a layer hear octaves? Its strength, the shape that it has, and its gain over a control."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch import Tensor

from earmetrics._utils.results import Result
from earmetrics._utils.runtime import as_tensor
from earmetrics.helix.evidence import DIP, LEVEL, Evidence, Ratios
from earmetrics.helix.features import AROUND_THE_OCTAVE, OCTAVE, Layers, Pitches, by_interval, layers_of, like_layers
from earmetrics.helix.periodicity import TURNS, rates_within

Structure = Literal["helix", "circle", "other period", "none"]

# Sharp tuning, as chroma's, shows in the dip. Wide turns hardly dip in noise, but show as peaks.
_OCTAVE_FAMILY = np.array([DIP, 1, 2, 3])
# In an octave, as a share of the radius. Chroma drifts with the register too, but by less or unsteadily.
_LEAST_RISE, _LEAST_STEADY_RISE = 1 / 3, 1 / 10
_GAIN_MARGIN = 1 / 3


@dataclass(frozen=True, eq=False)
class OctaveEquivalence(Result):
    """How much closer notes an octave apart lie than their neighbours do. Tensors are on the CPU.

    Attributes:
        strength: One less the mean squared distance at 12 semitones over the mean of those at 11 and 13. It is 1
            where octaves coincide, and about 0 for smooth features.
        p_value: The chance of so clear a return at the octave in features that are as smooth, but have none.
    """

    strength: Tensor
    p_value: Tensor


def octave_equivalence(
    features: Tensor, *, pitches: Pitches = None, surrogates: int = 199, seed: int = 0
) -> OctaveEquivalence:
    """Measure and test whether features return to where they were after an octave.

    That is the chroma of Shepard, "Circularity in Judgments of Relative Pitch". Features that repeat every tritone
    return at the octave too; `HelicalitySummary.structure` tells them apart. The arguments are `pitch_periodicity`'s.

    Returns:
        `strength` and `p_value`: float32 scalars, or one for each layer, not corrected for their number. They are NaN
        for a layer that does not vary.

    Raises:
        ValueError: For a bad option, shape or value.
        NotEnoughDataError: Without 14 pitches over two octaves, some of them 11, 12 and 13 semitones apart.

    Examples:
        >>> import torch
        >>> chroma = octave_equivalence(torch.eye(12).repeat(3, 1))
        >>> round(chroma.strength.item(), 3), round(chroma.p_value.item(), 3)
        (1.0, 0.005)
    """
    features = as_tensor(features)
    layers = layers_of(features, pitches)
    p_values = octave_p_values(layers, Evidence(layers, {"octave": _OCTAVE_FAMILY}, surrogates, seed)).min(1)
    strengths = octave_strengths(layers.distances, layers.pitches)
    return OctaveEquivalence(like_layers(strengths, features), like_layers(p_values, features))


def octave_strengths(distances: np.ndarray, pitches: np.ndarray) -> np.ndarray:
    below, octave, above = by_interval(distances, pitches, AROUND_THE_OCTAVE).T
    with np.errstate(invalid="ignore", divide="ignore"):
        return 1 - 2 * octave / (below + above)


def octave_p_values(layers: Layers, evidence: Evidence, *, corrected: bool = False) -> np.ndarray:
    """(layers, 4), for the dip and the three peaks. One that is only the flank of a return at 11 or 13 has 1."""
    peak_rates = (_OCTAVE_FAMILY[1:] * OCTAVE / period for period in AROUND_THE_OCTAVE)
    peaks = [Ratios(layers.pitches, rates).powers(layers.grams)[0] for rates in peak_rates]
    below, octave, above = np.dstack([_depths(layers)[:, AROUND_THE_OCTAVE].T, peaks])
    return np.maximum(evidence.p_values("octave", corrected=corrected), np.fmax(below, above) > octave)


def _depths(layers: Layers) -> np.ndarray:
    """(layers, intervals from 0): how far the squared distance lies under its neighbours'. NaN if one is absent."""
    return np.diff(by_interval(layers.distances, layers.pitches, range(-1, 2 * OCTAVE - 2)), 2) / 2


def structure_families(pitches: np.ndarray) -> dict[str, np.ndarray]:
    """What `structures` needs to have been tested."""
    return {"octave": _OCTAVE_FAMILY, "whole": TURNS, "any": rates_within((0, np.pi), pitches)}


def structures(layers: Layers, evidence: Evidence) -> tuple[Structure, ...]:
    """Each layer's shape, from tests that are corrected for the number of layers."""
    returns = octave_p_values(layers, evidence, corrected=True) < LEVEL
    repeats = (evidence.p_values("any", corrected=True) < LEVEL).any(1) | returns.any(1)
    is_no_echo, depths = _is_no_echo(layers), np.ma.masked_invalid(_depths(layers))
    turns_once = returns[:, 1] & is_no_echo[:, 0]
    dips_most = returns[:, 0] & (depths[:, 2 : OCTAVE + 2].max(1) == depths[:, OCTAVE]).filled(False)
    # A period of 2, 3, 4 or 6 dips as deep at one of these sets of intervals, and its rates share a factor.
    fractions = np.ma.stack([depths[:, [6, 18]].mean(1), depths[:, [4, 8, 16, 20]].mean(1)]).max(0)
    rates = TURNS.astype(int) * (is_no_echo & (evidence.p_values("whole", corrected=True) < LEVEL))
    is_no_fraction = (fractions.filled(0) < depths[:, OCTAVE].filled(0) / 2) | (np.gcd.reduce(rates, 1) == 1)
    return tuple(
        ("helix" if _rises(gram, layers.pitches) else "circle") if octave else "other period" if period else "none"
        for gram, octave, period in zip(layers.grams, turns_once | (dips_most & is_no_fraction), repeats, strict=True)
    )


def _is_no_echo(layers: Layers) -> np.ndarray:
    """(layers, 6). Gaps that repeat, as the white keys' do, echo the loudest whole rate at the others."""
    circles = np.cos(TURNS[:, None, None] * (layers.pitches[:, None] - layers.pitches) * math.tau / OCTAVE)
    peak, below, above = Ratios(layers.pitches, TURNS).powers(np.concatenate([circles, layers.grams]))
    echoes, heights = np.split(peak - (below + above) / 2, [len(TURNS)])
    echoes = (echoes / echoes.diagonal()[:, None])[heights.argmax(1)]
    # A flattened circle echoes up to twice as loud as a round one.
    return heights >= np.minimum(2 * echoes, 1) * heights.max(1, keepdims=True)


def _rises(gram: np.ndarray, pitches: np.ndarray) -> bool:
    """An analysis of covariance: a place for each pitch class, and one step that every octave adds to it."""
    from scipy.stats import f

    is_same_class = pitches[:, None] % OCTAVE == pitches % OCTAVE
    class_means = is_same_class / is_same_class.sum(1)
    octaves = (pitches - class_means @ pitches) / OCTAVE
    step = octaves / (octaves @ octaves)
    flatten = np.eye(len(pitches)) - np.outer((pitches - pitches.mean()) / OCTAVE, step)
    places = class_means @ flatten
    scatter = (flatten - places) @ gram @ (flatten - places).T
    freedom = max(len(pitches) - class_means.trace() - 1, 1)
    noise = max(scatter.trace() / freedom, 1e-12 * gram.trace())
    # Squared lengths, less what the scatter adds to them.
    rise = step @ gram @ step - noise * (step @ step)
    radius = ((places @ gram @ places.T).trace() - noise * (class_means.trace() - 1)) / len(pitches)
    dimensions = max((noise * freedom) ** 2 / max(np.square(scatter).sum(), noise**2), 1)
    p_value = f.sf(1 + rise / (noise * (step @ step)), dimensions, dimensions * freedom)
    # Notes an octave apart differ by the step, and by two draws of the scatter.
    least = _LEAST_STEADY_RISE if rise > 2 * noise else _LEAST_RISE
    return bool(p_value < LEVEL and rise > least**2 * radius)


@dataclass(frozen=True, eq=False)
class OctaveGain(Result):
    """How much more octave structure each layer has than a control. Tensors are on the CPU, one value for each layer.

    Attributes:
        gain: The layer's strength less `control_strength`.
        p_value: The chance of such a gain where it is really within a margin, corrected for the number of layers. The
            margin is `c (1 - c) / 3` for a `control_strength` of `c`, since spectrograms differ among themselves.
        control_strength: That of the control's strongest layer.
        layers: Those that have an octave period and a gain with p < 0.05, the strongest first.
        verdict: That in one sentence.
    """

    gain: Tensor
    p_value: Tensor
    control_strength: float
    layers: tuple[int | str, ...]
    verdict: str


def gain_p_values(distances: np.ndarray, control: np.ndarray, pitches: np.ndarray) -> np.ndarray:
    """For (layers, pitches, pitches) distances against one control's: a paired jackknife over the pitch classes."""
    from scipy.stats import t

    both = np.concatenate([distances, control[None]])
    subsets = [pitches % OCTAVE != left_out for left_out in (None, *np.unique(pitches % OCTAVE))]
    strengths = np.stack([octave_strengths(both[:, kept][:, :, kept], pitches[kept]) for kept in subsets])
    model, baseline = strengths[:, :-1], strengths[:, -1:]
    # Two spectrograms of one sound differ in strength by their settings, unless both are near 0 or 1.
    gains = model - baseline - _GAIN_MARGIN * (baseline * (1 - baseline)).clip(0)
    partial = np.ma.masked_invalid(gains[1:])
    freedom = partial.count(0) - 1
    error = np.sqrt(freedom * partial.var(0)).filled(np.nan).clip(1e-6)
    return (t.sf(gains[0] / error, freedom) * np.isfinite(gains[0]).sum()).clip(max=1)
