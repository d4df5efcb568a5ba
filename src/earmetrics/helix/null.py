"""Whether a Helicality score is more than smoothness along pitch would give."""

import math

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.runtime import as_tensor, evaluating
from earmetrics._utils.statistics import tail_probability
from earmetrics.checks import check_integer
from earmetrics.helix.model import Bounds, HelixBounds, resolve_bounds
from earmetrics.helix.score import Pitches, component_triples, gram_matrices, like_layers, pitch_means, semitones_of
from earmetrics.helix.search import Scan

_LENGTH_SCALES = np.geomspace(0.1, 1e4, 24)  # In semitones: from white noise to a random walk.


def helicality_p_value(
    features: Tensor, *, pitches: Pitches = None, bounds: Bounds = None, surrogates: int = 199, seed: int = 0
) -> Tensor:
    """The chance of so good a helix in features that are as smooth along pitch, but have no periodicity.

    The surrogates are Gaussian. Their squared distance against interval is a non-negative mix of exponentials fitted
    to the data, which can only rise, and they have the data's effective number of dimensions.

    Args:
        features: (pitches, dim) or (pitches, layers, dim).
        pitches: As in `helicality`.
        bounds: As in `fit_helix`.
        surrogates: The number of draws. The smallest p-value is 1 / (surrogates + 1).
        seed: Of the draws.

    Returns:
        A float32 scalar, or a p-value for each layer. It is NaN where the score is.
    """
    features = as_tensor(features)
    means, numbers = pitch_means(features, pitches)
    return like_layers(p_values(means, numbers, resolve_bounds(bounds), surrogates, seed), features)


def p_values(means: Tensor, pitches: Tensor, bounds: HelixBounds, surrogates: int, seed: int) -> Tensor:
    check_integer("surrogates", surrogates, 1, 100_000)
    check_integer("seed", seed, 0)
    with evaluating(means.device):
        scan = Scan(semitones_of(pitches, means.device), bounds)
        intervals = (pitches[:, None] - pitches).abs().cpu().numpy()
        results = []
        for gram, floor in zip(*gram_matrices(means), strict=True):
            points, usable = component_triples(gram[None], floor[None])
            if not usable.any():
                results.append(math.nan)
                continue
            rank = int((torch.linalg.eigvalsh(gram) > floor).sum())
            draws = _surrogate_grams(gram.cpu().numpy(), intervals, rank, surrogates, np.random.default_rng(seed))
            drawn, _ = component_triples(torch.from_numpy(draws).to(gram), floor.expand(surrogates))
            # Data and surrogates get the same treatment, so the scan alone is a valid statistic.
            candidates = torch.cat([points, drawn])[:, usable[0]]
            gains = scan.best_gain(candidates.flatten(0, 1)).view(surrogates + 1, -1).amax(1).cpu().numpy()
            results.append(tail_probability(gains[0], gains[1:]))
        return means.new_tensor(results)


def _surrogate_grams(
    gram: np.ndarray, intervals: np.ndarray, rank: int, count: int, generator: np.random.Generator
) -> np.ndarray:
    """Centred Gram matrices of the null process. Nothing else about features affects their components."""
    from scipy.optimize import nnls

    size = len(gram) - 1
    distances = (gram.diagonal()[:, None] + gram.diagonal() - 2 * gram) / gram.trace()
    steps, pairs = np.unique(intervals[intervals > 0], return_counts=True)
    curve = np.bincount(intervals.ravel(), distances.ravel())[steps] / pairs
    shapes = -np.expm1(-np.arange(steps[-1] + 1)[:, None] / _LENGTH_SCALES)
    shapes /= shapes[-1]
    # Relative errors, and more weight on the short intervals, which many independent pairs measure.
    weights = np.sqrt(pairs / steps) / np.maximum(curve, 1e-3 * curve.mean())
    mix = nnls(shapes[steps] * weights[:, None], curve * weights, maxiter=10_000)[0]
    centre = np.eye(size + 1) - 1 / (size + 1)
    values, vectors = np.linalg.eigh(-0.5 * centre @ (shapes @ mix)[intervals] @ centre)
    roots, vectors = np.sqrt(values[1:]), vectors[:, 1:]

    # Whitened, the null's Gram matrix is Wishart, and its eigenvalues' spread tells its degrees of freedom.
    white = vectors.T @ gram @ vectors / np.outer(roots, roots)
    spread = size * (white**2).sum() / white.trace() ** 2 - 1
    dimensions = round(np.clip((size + 1) / max(spread, 1e-6), min(rank, 5), rank if rank < size else np.inf))

    # Bartlett's decomposition draws that matrix in time that does not grow with the dimensions.
    columns = np.arange(min(dimensions, size))
    factors = np.tril(generator.standard_normal((count, size, len(columns))))
    factors[:, columns, columns] = np.sqrt(generator.chisquare(dimensions - columns, (count, len(columns))))
    coloured = (vectors * roots) @ factors
    return coloured @ coloured.swapaxes(1, 2)
