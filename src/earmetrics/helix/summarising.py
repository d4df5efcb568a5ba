"""Runs the fits and tests that a `HelicalitySummary` holds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.runtime import evaluating
from earmetrics._utils.statistics import pearson
from earmetrics.checks import NotEnoughDataError, check_integer
from earmetrics.helix.model import HelixBounds, HelixFit
from earmetrics.helix.score import COMPONENTS, FitOptions, component_triples, fit_layers, semitones_of
from earmetrics.helix.search import Scan, rough_error
from earmetrics.helix.significance import MOST_SURROGATES, Layers, PeriodicityTest
from earmetrics.helix.summary import HelicalitySummary

_BAND_DRAWS = 19  # Another draw falls between the lowest and the highest of 19 nine times in ten.
_ON_BOUND = 1e-3  # Radians a semitone.


def check_scored(scores: Tensor) -> None:
    if scores.isnan().all():
        raise NotEnoughDataError("No layer's features vary in three independent directions over pitch.")


def summarise_helices(
    means: Tensor, pitches: Tensor, layers: Sequence[int | str], options: FitOptions, surrogates: int, seed: int
) -> HelicalitySummary:
    """Summarise (layers, pitches, dim) float64 means."""
    check_integer("surrogates", surrogates, 0, MOST_SURROGATES)
    check_integer("seed", seed, 0)
    fit, triple, points = fit_layers(means, pitches, options)
    check_scored(fit.score)
    local = torch.stack([fit.axis, fit.u, fit.v], 1) @ points
    directions = (local @ means / len(pitches)).cpu()
    from_bounds = (fit.omega.abs()[:, None] - fit.omega.new_tensor(options.bounds.omega)).abs()
    last_radius = fit.r0 + fit.r_slope * (pitches[-1] - pitches[0])
    return HelicalitySummary(
        layers=tuple(layers) or tuple(range(1, len(means) + 1)),
        pitches=pitches.cpu(),
        fit=HelixFit(*(values.cpu() for values in fit)),
        triple=triple.cpu() + 1,
        turns_per_octave=fit.omega.abs().cpu() * 12 / math.tau,
        omega_on_bound=(from_bounds < _ON_BOUND).any(1).cpu(),
        radius_crosses_zero=(fit.r0 * last_radius <= 0).cpu(),
        pitch_correlation=torch.from_numpy(pearson(local[:, 0].cpu().numpy(), pitches.cpu().numpy())),
        first_component_alignment=(fit.axis[:, 0].abs() * (triple[:, 0] == 0)).cpu(),
        points=points.mT.cpu(),
        feature_mean=means.mean(1).cpu(),
        feature_axis=directions[:, 0],
        feature_plane=directions[:, 1:],
        **(_tested(means, pitches, options.bounds, surrogates, seed) if surrogates else {}),
    )


def _tested(means: Tensor, pitches: Tensor, bounds: HelixBounds, surrogates: int, seed: int) -> dict[str, Any]:
    """The fields that need surrogates."""
    layers = Layers.of(means, pitches)
    band = {"null_score": _null_scores(layers, bounds, seed, means.device)}
    try:
        test = PeriodicityTest(layers, bounds, surrogates, seed)
    except NotEnoughDataError as error:
        unknown = torch.full((len(means),), math.nan, dtype=torch.float64)
        return band | dict.fromkeys(("p_value", "corrected_p_value", "peak_turns"), unknown) | {"untested": str(error)}
    return band | {
        "periodicity": test.periodicity(),
        "p_value": test.p_values(),
        "corrected_p_value": test.corrected_p_values(),
        "peak_turns": test.peak_turns(),
        "untested": None,
        "surrogates": surrogates,
    }


def _null_scores(layers: Layers, bounds: HelixBounds, seed: int, device: torch.device) -> Tensor:
    """The (layers, 2) lowest and highest score of each layer's surrogates."""
    scored = np.flatnonzero(layers.is_scored).tolist()
    with evaluating(device):
        semitones = semitones_of(torch.from_numpy(layers.pitches), device)
        scan, chosen = Scan(semitones, bounds), []
        for process in (layers.processes[k] for k in scored):
            process = process._replace(dimensions=max(process.dimensions, COMPONENTS))
            draws = np.concatenate(list(process.grams(_BAND_DRAWS, np.random.default_rng(seed))))
            grams = torch.from_numpy(draws).to(device)
            points, _ = component_triples(grams, grams.new_zeros(_BAND_DRAWS))
            # The scan picks each surrogate's triple, so that only one in ten needs polishing.
            best = scan.best_gain(points.flatten(0, 1)).view(_BAND_DRAWS, -1).argmax(1)
            chosen.append(points.take_along_dim(best[:, None, None, None], 1)[:, 0])
        scores = 1 / rough_error(torch.cat(chosen), semitones, bounds)
    band = torch.full((len(layers.grams), 2), math.nan, dtype=torch.float64)
    band[scored] = torch.stack(scores.view(-1, _BAND_DRAWS).aminmax(dim=1), 1).cpu()
    return band
