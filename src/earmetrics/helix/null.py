"""Surrogates: features that are as smooth along pitch as a layer's, but have no periodicity.

They are Gaussian, and only their Gram matrices are drawn. Their squared distance against interval is fitted to the
layer's as a non-negative mix of shapes that only rise, and they have the layer's effective number of dimensions.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

_EXPONENTIAL_SCALES = np.geomspace(0.1, 1e4, 24)  # In semitones: from white noise to a random walk.
_GAUSSIAN_SCALES = np.geomspace(1, 100, 16)
_SLOPES = (1e-3, 0.25, 0.5)  # The share of a tuning curve's width that each side takes to rise.
_SMALLEST_VARIANCE = 1e-6  # As a share of the largest; Gaussian shapes alone give a singular covariance.
_CELLS_AT_ONCE = 2**19


class SmoothProcess(NamedTuple):
    """`root` is a (pitches, pitches - 1) square root of the covariance that every dimension has."""

    root: np.ndarray
    dimensions: int

    @property
    def covariance(self) -> np.ndarray:
        """The mean of the Gram matrices."""
        return self.root @ self.root.T

    def grams(self, count: int, generator: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield `count` centred Gram matrices, in batches."""
        pitches, size = self.root.shape
        diagonal = np.arange(min(self.dimensions, size))
        rows, columns = np.tril_indices(size, -1, len(diagonal))
        step = _CELLS_AT_ONCE // pitches**2
        for start in range(0, count, step):
            # Bartlett's decomposition draws a Wishart matrix in time that does not grow with the dimensions.
            factors = np.zeros((min(step, count - start), size, len(diagonal)))
            factors[:, rows, columns] = generator.standard_normal((len(factors), len(rows)))
            lengths = generator.chisquare(self.dimensions - diagonal, (len(factors), len(diagonal)))
            factors[:, diagonal, diagonal] = np.sqrt(lengths)
            coloured = self.root @ factors
            yield coloured @ coloured.swapaxes(1, 2) / self.dimensions


def smooth_like(gram: np.ndarray, pitches: np.ndarray) -> SmoothProcess:
    """The process nearest to a layer's centred Gram matrix, on the same scale."""
    size = len(gram) - 1
    intervals = np.abs(pitches[:, None] - pitches)
    centre = np.eye(size + 1) - 1 / (size + 1)
    values, vectors = np.linalg.eigh(-0.5 * centre @ _rising_distances(gram, intervals)[intervals] @ centre)
    roots, vectors = np.sqrt(values[1:].clip(_SMALLEST_VARIANCE * values[-1])), vectors[:, 1:]

    # Whitened, the process' Gram matrix is Wishart, and its eigenvalues' spread tells its degrees of freedom.
    white = vectors.T @ gram @ vectors / np.outer(roots, roots)
    spread = size * (white**2).sum() / white.trace() ** 2 - 1
    return SmoothProcess(centre @ vectors * roots, round((size + 1) / max(spread, 1e-6)))


def _rising_distances(gram: np.ndarray, intervals: np.ndarray) -> np.ndarray:
    """The fitted squared distance at every interval from 0 up."""
    from scipy.optimize import nnls

    distances = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    steps, pairs = np.unique(intervals[intervals > 0], return_counts=True)
    curve = np.bincount(intervals.ravel(), distances.ravel())[steps] / pairs
    shapes = _rising_shapes(int(steps[-1]))
    # Relative errors, and more weight on the short intervals, which many independent pairs measure.
    scale = curve.mean()
    weights = np.sqrt(pairs / steps) / np.maximum(curve / scale, 1e-3)
    return scale * shapes @ nnls(shapes[steps] * weights[:, None], curve / scale * weights, maxiter=10_000)[0]


@lru_cache(maxsize=4)
def _rising_shapes(span: int) -> np.ndarray:
    """(span + 1, shapes) squared distances against interval. Each rises from 0 to 1, and belongs to some features."""
    lags = np.arange(span + 1)[:, None]
    # Tuning curves from boxes to triangles, whose corners put ripples in a spectrum.
    place, widths = np.arange(1, 4 * span + 1)[:, None], np.arange(1, span + 1)
    outline = np.minimum(place, widths + 1 - place)
    curves = np.hstack([outline.clip(0, np.ceil(slope * widths)) for slope in _SLOPES])
    overlaps = np.fft.irfft(np.abs(np.fft.rfft(curves, axis=0)) ** 2, axis=0)[: span + 1]
    exponentials, gaussians = -np.expm1(-lags / _EXPONENTIAL_SCALES), -np.expm1(-((lags / _GAUSSIAN_SCALES) ** 2))
    shapes = np.hstack([exponentials, gaussians, overlaps[0] - overlaps])
    return shapes / shapes[-1]
