"""Helicality: principal components of pitch features, and the best helix through three of them."""

import math
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.runtime import as_tensor, evaluating
from earmetrics.checks import NotEnoughDataError, check_choice, check_integer
from earmetrics.helix.features import Layers, Pitches, finite_float64, layers_of, like_layers, pitch_numbers
from earmetrics.helix.model import Bounds, HelixBounds, HelixFit, Pose, Semitones, describe, resolve_bounds
from earmetrics.helix.search import Scan, best_pose, paper_protocol, refine, rough_error

Method = Literal["scan", "paper"]

_CPU_FITS = 720  # More than this outgrows a CPU's cache.
_BAND_DRAWS = 19  # Another draw falls between the lowest and the highest of 19 nine times in ten.
# How far a triple's scanned gain may trail its layer's best. Polishing has added at most 0.15, of a possible 3.
_LAG = 0.25
COMPONENTS = 5
TRIPLES = list(combinations(range(COMPONENTS), 3))


class FitOptions(NamedTuple):
    bounds: HelixBounds
    refine_trials: int
    method: Method


def fit_options(bounds: Bounds = None, refine_trials: int = 0, method: Method = "scan") -> FitOptions:
    resolved = resolve_bounds(bounds)
    check_integer("refine_trials", refine_trials, 0)
    check_choice("method", method, ("scan", "paper"))
    if method == "paper" and not all(math.isfinite(end) for interval in resolved for end in interval):
        raise ValueError("`bounds` must limit every parameter for the paper's method, as 'musicgen-small' does.")
    return FitOptions(resolved, int(refine_trials), method)


def fit_helix(
    points: Tensor, *, pitches: Pitches = None, bounds: Bounds = None, refine_trials: int = 0, method: Method = "scan"
) -> HelixFit:
    """Fit the conical helix to points as they are, by least squares. Its axis passes through the origin.

    Args:
        points: (..., pitches, 3).
        pitches: The points' MIDI numbers, in any order and with gaps. Default: consecutive semitones.
        bounds: A preset's name, a `HelixBounds`, or a dict of its fields. Default: omega alone is bounded.
        refine_trials: Optuna trials after the Adam run. They never make a fit worse.
        method: `"paper"` replaces the search by three Optuna runs of `refine_trials` or 1,000 trials.

    Returns:
        The score, 1 / MSE, and the parameters, in float64.

    Raises:
        ValueError: For a bad option, shape or value. With under six distinct pitches, a `NotEnoughDataError`.

    Examples:
        >>> t = torch.arange(36.0)
        >>> fit = fit_helix(torch.stack([torch.cos(t), torch.sin(t), t / 10], dim=1))
        >>> round(fit.omega.item(), 4), round(fit.h_pitch.item(), 4)
        (1.0, 0.1)
    """
    options, points = fit_options(bounds, refine_trials, method), finite_float64("points", points)
    if points.ndim < 2 or points.shape[-1] != 3:
        raise ValueError(f"`points` must be (..., pitches, 3), but is {tuple(points.shape)}.")
    with evaluating(points.device):
        semitones = semitones_of(pitch_numbers(pitches, points.shape[-2]), points.device)
        fit, _ = _best_of(points.reshape(-1, 1, *points.shape[-2:]).mT, None, semitones, options)
    return HelixFit(*(field.reshape(points.shape[:-2] + field.shape[1:]) for field in fit))


def helicality(
    features: Tensor, *, pitches: Pitches = None, bounds: Bounds = None, refine_trials: int = 0, method: Method = "scan"
) -> Tensor:
    """Score how well a helix describes features over pitch.

    As in Yagi and Takamichi, "Do music foundation models embed pitch in a helix?", the score is 1 / MSE of
    the best helix through three of the first five principal components, at unit variance: 1/3 if nothing is explained.

    Args:
        features: (pitches, dim) or (pitches, layers, dim).
        pitches: The rows' MIDI numbers, in any order and with gaps. Rows of one pitch are averaged.
        bounds: As in `fit_helix`.
        refine_trials: As in `fit_helix`.
        method: As in `fit_helix`.

    Returns:
        A float32 scalar, or a score for each layer. A layer with fewer than three independent directions is NaN.

    Raises:
        ValueError: As in `fit_helix`.

    Examples:
        >>> t = torch.arange(36.0)
        >>> features = torch.stack([torch.cos(t), torch.sin(t), t], dim=1) @ torch.randn(3, 64)
        >>> bool(helicality(features) > 50)
        True
    """
    options, features = fit_options(bounds, refine_trials, method), as_tensor(features)
    fits = fit_layers(layers_of(features, pitches), options)
    return like_layers(fits.fit.score, features).to(features.device)


class LayerFits(NamedTuple):
    """Each layer's best helix, its triple of components (layers, 3), and its points (layers, 3, pitches)."""

    fit: HelixFit
    triple: Tensor
    points: Tensor


def fit_layers(layers: Layers, options: FitOptions) -> LayerFits:
    with evaluating(device := layers.device):
        semitones = semitones_of(torch.from_numpy(layers.pitches), device)
        points, usable = _component_triples(*(torch.from_numpy(x).to(device) for x in (layers.grams, layers.floors)))
        fit, best = _best_of(points, usable, semitones, options)
        triple = torch.tensor(TRIPLES, device=device)[best]
        return LayerFits(fit, triple, points[torch.arange(len(best), device=device), best])


def null_scores(layers: Layers, bounds: HelixBounds, seed: int) -> Tensor:
    """The (layers, 2) lowest and highest score of each layer's surrogates."""
    with evaluating(device := layers.device):
        semitones = semitones_of(torch.from_numpy(layers.pitches), device)
        scan, chosen = Scan(semitones, bounds), []
        for process in layers.processes.values():
            process = process._replace(dimensions=max(process.dimensions, COMPONENTS))
            draws = np.concatenate(list(process.grams(_BAND_DRAWS, np.random.default_rng(seed))))
            grams = torch.from_numpy(draws).to(device)
            points, _ = _component_triples(grams, grams.new_zeros(_BAND_DRAWS))
            # The scan picks each surrogate's triple, so that only one in ten needs polishing.
            best = scan.best_gain(points.flatten(0, 1)).view(_BAND_DRAWS, -1).argmax(1)
            chosen.append(points.take_along_dim(best[:, None, None, None], 1)[:, 0])
        scores = 1 / rough_error(torch.cat(chosen), semitones, bounds)
    band = np.full((len(layers.grams), 2), math.nan)
    band[layers.varies] = torch.stack(scores.view(-1, _BAND_DRAWS).aminmax(dim=1), 1).numpy(force=True)
    return layers.where_scored(band)


def _component_triples(gram: Tensor, floor: Tensor) -> tuple[Tensor, Tensor]:
    """Unit-variance principal components as (layers, triples, 3, pitches), and which triples exist."""
    values, vectors = torch.linalg.eigh(gram)
    values, components = values[:, -COMPONENTS:].flip(1), vectors.mT[:, -COMPONENTS:].flip(1)
    # An eigenvector's sign is arbitrary; this makes each one start below zero.
    components = components * (1 - 2 * (components[..., :1] > 0)) * math.sqrt(gram.shape[-1])
    triples = torch.tensor(TRIPLES, device=gram.device)
    return components[:, triples], (values > floor[:, None])[:, triples].all(-1)


def _best_of(
    points: Tensor, usable: Tensor | None, semitones: Semitones, options: FitOptions
) -> tuple[HelixFit, Tensor]:
    """The best fit among each row's (rows, candidates, 3, pitches), and its index."""
    bounds, trials, method = options
    contends = torch.ones_like(points[:, :, 0, 0], dtype=torch.bool)
    if usable is not None and method == "scan":
        gains = Scan(semitones, bounds).best_gain(points.flatten(0, 1)).view_as(usable).masked_fill(~usable, -1e9)
        contends = gains >= gains.amax(1, keepdim=True) - _LAG
    flat = points[contends]
    if method == "paper":
        each = [paper_protocol(candidate, semitones, bounds, trials or 1000) for candidate in flat]
        fits = HelixFit(*map(torch.stack, zip(*each, strict=True)))
    else:
        batches = flat.split(_CPU_FITS if flat.is_cpu else len(flat))
        poses = Pose(*map(torch.cat, zip(*(best_pose(batch, semitones, bounds) for batch in batches), strict=True)))
        fits = describe(flat, poses, semitones, bounds)
    scores = points.new_full(contends.shape, math.nan).masked_scatter(contends, fits.score)
    scores = scores if usable is None else scores.masked_fill(~usable, math.nan)
    score, best = scores.nan_to_num(-1).max(1)
    places = contends.flatten().cumsum(0).view_as(contends) - 1
    winners = places.gather(1, best[:, None])[:, 0]
    fit = HelixFit(*(field[winners] for field in fits))
    if method == "scan" and trials:
        refined = [refine(flat[k], Pose(poses.omega[k], poses.frame[k]), semitones, bounds, trials) for k in winners]
        fit = describe(flat[winners], Pose(*map(torch.stack, zip(*refined, strict=True))), semitones, bounds)
    return HelixFit(*(field.index_put((score < 0,), field.new_tensor(math.nan)) for field in fit)), best


def semitones_of(pitches: Tensor, device: torch.device) -> Semitones:
    if (count := len(pitches.unique())) <= COMPONENTS:
        raise NotEnoughDataError(f"A helix needs at least {COMPONENTS + 1} distinct pitches, but there are {count}.")
    return Semitones((pitches - pitches.min()).to(device).double())
