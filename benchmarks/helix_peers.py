"""The helix fit, the spectrum along pitch and the octave's dip in NumPy and SciPy, and synthetic features."""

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


def guided_score(features, finalists=4):
    """A layer's score from few fits: each starts with its axis along pitch, at the omega of most circular power."""
    t, omegas = np.arange(len(features), dtype=float), np.linspace(np.pi / 6, np.pi / 2, 25)
    omegas, centred = np.concatenate([omegas, -omegas]), t - t.mean()
    starts = []
    for points in triples(features):
        slope = centred @ points / (centred @ centred)
        rise = np.linalg.norm(slope)
        polar, azimuth = np.arccos(slope[2] / rise), np.arctan2(slope[1], slope[0])
        u = np.array([np.cos(polar) * np.cos(azimuth), np.cos(polar) * np.sin(azimuth), -np.sin(polar)])
        circles = np.exp(-1j * omegas[:, None] * centred) @ (points @ (u + 1j * np.cross(slope / rise, u))) / len(t)
        k = np.abs(circles).argmax()
        guess = [-rise * t.mean(), rise, abs(circles[k]), 0, omegas[k], np.angle(circles[k]), polar, azimuth]
        starts.append((abs(circles[k]) ** 2 + rise**2 * t.var(), points, guess))
    costs = []
    for _, points, guess in sorted(starts, key=lambda start: -start[0])[:finalists]:
        limits = np.tile([-np.inf, np.inf], (8, 1))
        limits[4] = sorted(np.sign(guess[4]) * np.array([np.pi / 6, np.pi / 2]))
        costs.append(least_squares(lambda x, y=points: (helix(x, t) - y).ravel(), guess, bounds=limits.T).cost)
    return len(t) / (2 * min(costs))


def fourier_strengths(features):
    """(..., 6) strengths of 1 to 6 turns per octave for (..., 37, dim) features, whose 36 steps suit a plain FFT."""
    steps = np.diff(features, axis=-2)
    power = (np.abs(np.fft.fft(steps - steps.mean(-2, keepdims=True), axis=-2)) ** 2).sum(-1)
    power += 0.03 * power.mean(-1, keepdims=True)
    return power[..., 3:19:3] / np.maximum(power[..., 2:18:3], power[..., 4:20:3])


def octave_dips(features):
    """The dip at 12 semitones of each layer of (pitches, ..., dim) features at consecutive pitches."""
    below, octave, above = (np.square(features[k:] - features[:-k]).sum(-1).mean(0) for k in (11, 12, 13))
    return 1 - 2 * octave / (below + above)


def triples(features):
    """The ten (pitches, 3) sets of unit-variance principal components."""
    centred = features - features.mean(0)
    components = np.linalg.eigh(centred @ centred.T)[1][:, :-6:-1] * np.sqrt(len(features))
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
