"""Runs the fits and tests that a `HelicalitySummary` holds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.statistics import pearson
from earmetrics.checks import NotEnoughDataError, check_integer
from earmetrics.helix.evidence import LEVEL, MOST_SURROGATES, Evidence
from earmetrics.helix.features import AROUND_THE_OCTAVE, OCTAVE, Layers, why_untestable
from earmetrics.helix.model import HelixBounds, HelixFit
from earmetrics.helix.octaves import (
    OctaveEquivalence,
    octave_p_values,
    octave_strengths,
    structure_families,
    structures,
)
from earmetrics.helix.periodicity import TURNS, Periodicity, rates_within
from earmetrics.helix.score import FitOptions, fit_layers, null_scores
from earmetrics.helix.summary import HelicalitySummary

_ON_BOUND = 1e-3  # Radians a semitone.


def analyse(
    layers: Layers, means: Tensor, names: Sequence[int | str], options: FitOptions, surrogates: int, seed: int
) -> HelicalitySummary:
    """`means` is the layers' own (layers, pitches, dim) features."""
    check_integer("surrogates", surrogates, 0, MOST_SURROGATES)
    check_integer("seed", seed, 0)
    fit, triple, points = fit_layers(layers, options)
    if not layers.varies.any():
        raise NotEnoughDataError("No layer's features vary over pitch; a helix needs three independent directions.")
    local = torch.stack([fit.axis, fit.u, fit.v], 1) @ points
    directions = (local @ means / len(layers.pitches)).cpu()
    fit, triple = HelixFit(*(values.cpu() for values in fit)), triple.cpu()
    from_bounds = (fit.omega.abs()[:, None] - fit.omega.new_tensor(options.bounds.omega)).abs()
    last_radius = fit.r0 + fit.r_slope * np.ptp(layers.pitches)
    tests = _tests(layers, options.bounds, surrogates, seed)
    octave_p_value = tests.pop("octave_p_value", torch.full_like(fit.score, math.nan))
    return HelicalitySummary(
        layers=tuple(names) or tuple(range(1, len(means) + 1)),
        pitches=torch.from_numpy(layers.pitches),
        octave=OctaveEquivalence(torch.from_numpy(octave_strengths(layers.distances, layers.pitches)), octave_p_value),
        distances=torch.from_numpy(layers.distances),
        fit=fit,
        triple=triple + 1,
        turns_per_octave=fit.omega.abs() * OCTAVE / math.tau,
        omega_on_bound=(from_bounds < _ON_BOUND).any(1),
        radius_crosses_zero=fit.r0 * last_radius <= 0,
        pitch_correlation=torch.from_numpy(pearson(local[:, 0].cpu().numpy(), layers.pitches)),
        first_component_alignment=fit.axis[:, 0].abs() * (triple[:, 0] == 0),
        points=points.mT.cpu(),
        feature_mean=means.mean(1).cpu(),
        feature_axis=directions[:, 0],
        feature_plane=directions[:, 1:],
        **tests,
    )


def _tests(layers: Layers, bounds: HelixBounds, surrogates: int, seed: int) -> dict[str, Any]:
    """The fields that need surrogates, as far as the pitches allow them."""
    if not surrogates:
        return {"untested": "No surrogates were drawn."}
    fields: dict[str, Any] = {"null_score": null_scores(layers, bounds, seed)}
    if untested := why_untestable(layers.pitches):
        unknown = torch.full((len(layers.grams),), math.nan, dtype=torch.float64)
        return fields | dict.fromkeys(("p_value", "corrected_p_value", "peak_turns"), unknown) | {"untested": untested}
    untested = why_untestable(layers.pitches, AROUND_THE_OCTAVE)
    if 1 / (surrogates + 1) >= LEVEL:
        untested = f"With {surrogates} surrogates, no p-value can be under {LEVEL}."
    rates = rates_within(bounds.omega, layers.pitches)
    families = {"whole": TURNS, "helix": rates} | ({} if untested else structure_families(layers.pitches))
    evidence = Evidence(layers, families, surrogates, seed)
    if not untested:
        fields["octave_p_value"] = torch.from_numpy(octave_p_values(layers, evidence, corrected=True).min(1))
        fields["structure"] = structures(layers, evidence)
    return fields | {
        "p_value": layers.where_scored(evidence.p_values("helix").min(1)),
        "corrected_p_value": layers.where_scored(evidence.p_values("helix", corrected=True).min(1)),
        "peak_turns": layers.where_scored(rates[evidence.clearest("helix")]),
        "periodicity": Periodicity(*map(torch.tensor, (evidence.strengths("whole"), evidence.p_values("whole")))),
        "untested": untested,
        "surrogates": surrogates,
    }
