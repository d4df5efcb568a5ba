"""An independent helix fit with SciPy, and synthetic features. The tests use both too."""

from itertools import combinations

import numpy as np
from scipy.optimize import least_squares

NAMES = ("h0", "h_pitch", "r0", "r_slope")


def helix(parameters, t):
    h0, h_pitch, r0, r_slope, omega, phase, polar, azimuth = parameters
    axis = np.array([np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)])
    u = np.array([np.cos(polar) * np.cos(azimuth), np.cos(polar) * np.sin(azimuth), -np.sin(polar)])
    v = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
    radius, angle = r0 + r_slope * t, omega * (t - t.mean()) + phase
    return np.stack([h0 + h_pitch * t, radius * np.cos(angle), radius * np.sin(angle)], 1) @ np.stack([axis, u, v])


def scipy_score(points, bounds=None, starts=40, t=None):
    """The best of many bounded least-squares fits from random starts. `bounds` is a dict of intervals."""
    t = np.arange(len(points), dtype=float) if t is None else t
    bounds = {"omega": (np.pi / 6, np.pi / 2), **(bounds or {})}
    generator, best = np.random.default_rng(0), np.inf
    for start in range(starts):
        omega = sorted((-1) ** start * np.array(bounds["omega"]))
        limits = np.array([*(bounds.get(name, (-np.inf, np.inf)) for name in NAMES), omega, *[(-np.inf, np.inf)] * 3])
        usual = np.array([(-2, 0), (0, 0.1), (0.5, 2), (-0.03, 0.03), omega, (-3.2, 3.2), (0, 3.2), (-3.2, 3.2)])
        guess = generator.uniform(*np.where(np.isfinite(limits), limits, usual).T)
        best = min(best, least_squares(lambda x: (helix(x, t) - points).ravel(), guess, bounds=limits.T).cost)
    return len(points) / (2 * best)


def triples(features):
    """The ten (pitches, 3) sets of unit-variance principal components."""
    components = np.linalg.svd(features - features.mean(0), full_matrices=False)[0][:, :5] * np.sqrt(len(features))
    return np.stack([components[:, list(triple)] for triple in combinations(range(5), 3)])


def synthetic(kind, seed, dim=768, pitches=36, strength=0.25):
    """(pitches, dim) features: noise, walk, noisy-walk, or a helix of the given strength planted in a noisy walk."""
    generator = np.random.default_rng(seed)
    white, steps = generator.standard_normal((2, pitches, dim))
    if kind in ("noise", "walk"):
        return white if kind == "noise" else steps.cumsum(0)
    features = steps.cumsum(0) + generator.uniform(0.5, 3) * white
    if kind == "helix":
        t = np.arange(pitches)
        angle = generator.uniform(np.pi / 6, np.pi / 2) * t
        shape = np.stack([np.cos(angle), np.sin(angle), (t - t.mean()) / t.std()], 1)
        features += 4 * strength * shape @ generator.standard_normal((3, dim))
    return features
