"""The conical helix of Yagi and Takamichi: its parameters, their bounds, and the part of a fit that is linear."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from earmetrics.checks import check_choice

Interval = tuple[float, float]
FREE = (-math.inf, math.inf)
_SMALLEST_ERROR = 1e-12  # As a share of the points' mean square; keeps a perfect helix's score finite.


class HelixBounds(NamedTuple):
    """Intervals for the parameters. The axis and `t0` are always free, as they are in the paper.

    Attributes:
        omega: For the size of the angle per semitone, within (0, pi]. Both senses of rotation are searched.
        h0: For the height at the lowest pitch.
        h_pitch: For the rise per semitone.
        r0: For the radius at the lowest pitch.
        r_slope: For the radius' change per semitone.
    """

    omega: Interval = (math.pi / 6, math.pi / 2)
    h0: Interval = FREE
    h_pitch: Interval = FREE
    r0: Interval = FREE
    r_slope: Interval = FREE


_JUKEBOX = HelixBounds(h0=(-2.3, 2.0), h_pitch=(0.05, 0.17), r0=(1.0, 2.0), r_slope=(-0.03, 0.03))
_MUSICGEN = HelixBounds(h0=(-2.6, 2.0), h_pitch=(0.04, 0.15), r0=(0.9, 2.1), r_slope=(-0.04, 0.04))
PRESETS = {
    "jukebox-5b": _JUKEBOX,
    "jukebox-1b-lyrics": _JUKEBOX,
    "jukebox-middle": _JUKEBOX._replace(h0=(-2.5, 2.0), r0=(1.4, 2.3), r_slope=(-0.05, 0.05)),
    "jukebox-bottom": _JUKEBOX,
    "musicgen-small": _MUSICGEN,
    "musicgen-medium": _MUSICGEN._replace(r0=(0.9, 2.0)),
    "musicgen-large": _MUSICGEN._replace(h0=(-2.7, 2.0), h_pitch=(0.04, 0.16), r0=(0.9, 1.9)),
    "fifths": HelixBounds(omega=(math.pi / 6, math.pi)),
}
Bounds = HelixBounds | dict[str, Interval] | str | None


def resolve_bounds(bounds: Bounds) -> HelixBounds:
    if isinstance(bounds, str):
        check_choice("bounds", bounds, PRESETS)
        return PRESETS[bounds]
    given = bounds._asdict() if isinstance(bounds, HelixBounds) else dict(bounds or {})
    for name, interval in given.items():
        check_choice("bounds", name, HelixBounds._fields)
        if len(interval) != 2 or not (interval[0] <= interval[1] and interval[0] < math.inf > -interval[1]):
            raise ValueError(f"`bounds` must give {name} as (low, high), but got {interval!r}.")
    resolved = HelixBounds(**{name: (float(low), float(high)) for name, (low, high) in given.items()})
    if not 0 < resolved.omega[0] <= resolved.omega[1] <= math.pi:
        raise ValueError(
            f"`bounds` must keep omega within (0, pi], but got {resolved.omega}. Larger angles repeat smaller ones: "
            "the circle of fifths, 7 pi / 6, is 5 pi / 6 in the other sense."
        )
    return resolved


class HelixFit(NamedTuple):
    """`y(t) = (h0 + h_pitch t) axis + (r0 + r_slope t) (cos(omega (t - t0)) u + sin(omega (t - t0)) v)`.

    `t` counts semitones from the lowest pitch. `axis`, `u` and `v` are right-handed, and `u` points the way that
    the axis' polar angle grows. Each field has the leading shape of the fitted points; vectors add an axis of 3.
    """

    score: Tensor
    explained: Tensor
    h0: Tensor
    h_pitch: Tensor
    r0: Tensor
    r_slope: Tensor
    omega: Tensor
    t0: Tensor
    axis: Tensor
    u: Tensor
    v: Tensor

    def curve(self, t: Tensor) -> Tensor:
        """The helix at (n,) semitones, as (..., n, 3)."""
        h0, h_pitch, r0, r_slope, omega, t0 = (x[..., None] for x in self[2:8])
        radius, angle = r0 + r_slope * t, omega * (t - t0)
        local = torch.stack([h0 + h_pitch * t, radius * angle.cos(), radius * angle.sin()], -1)
        return local @ torch.stack([self.axis, self.u, self.v], -2)


def frame_around(axis: Tensor) -> Tensor:
    """The right-handed rows (axis, u, v) of each unit vector."""
    azimuth = torch.atan2(axis[..., 1], axis[..., 0])
    v = torch.stack([-azimuth.sin(), azimuth.cos(), torch.zeros_like(azimuth)], -1)
    return torch.stack([axis, torch.linalg.cross(v, axis), v], -2)


class Semitones:
    """The pitches' positions, and least-squares lines over them.

    A line is handled as its (level, tilt) on the orthonormal basis of a constant and a standardised ramp.
    """

    def __init__(self, t: Tensor) -> None:
        self.t = t
        self.centre, self.spread = t.mean().item(), t.std(correction=0).item()
        self.ramp = (t - self.centre) / self.spread
        self.basis = torch.stack([torch.ones_like(t), self.ramp])

    def nearest_line(self, level: Tensor, tilt: Tensor, start: Interval, slope: Interval) -> tuple[Tensor, Tensor]:
        """The line nearest to the given one whose value at t = 0 and slope are within bounds."""
        if start == slope == FREE:
            return level, tilt
        # Exact: with the slope's bounds alone the error is convex in the start, so the best start is a clamp.
        lever, tilts = self.centre / self.spread, (slope[0] * self.spread, slope[1] * self.spread)
        first = (level - lever * tilt.clamp(*tilts)).clamp(*start)
        tilt = ((tilt + lever * (level - first)) / (1 + lever**2)).clamp(*tilts)
        return first + lever * tilt, tilt

    def fit_line(self, values: Tensor, start: Interval, slope: Interval) -> Tensor:
        """The (..., 2) level and tilt of the best line through (..., pitches) values."""
        level, tilt = (values @ self.basis.T / len(self.t)).unbind(-1)
        return torch.stack(self.nearest_line(level, tilt, start, slope), -1)

    def start_and_slope(self, line: Tensor) -> tuple[Tensor, Tensor]:
        slope = line[..., 1] / self.spread
        return line[..., 0] - slope * self.centre, slope


class Pose(NamedTuple):
    """The non-linear parameters. The frame's rows are the axis, the direction at the mean pitch, and the direction
    a quarter turn later; it may be left-handed, so that omega stays positive."""

    omega: Tensor
    frame: Tensor


class PosedHelix:
    """The best helix with a given pose. Points are (..., 3, pitches)."""

    def __init__(self, points: Tensor, pose: Pose, semitones: Semitones, bounds: HelixBounds) -> None:
        angle = pose.omega[..., None] * (semitones.t - semitones.centre)
        cos, sin = angle.cos(), angle.sin()
        self.local = pose.frame @ points
        along, x, y = self.local.unbind(-2)
        self.height = semitones.fit_line(along, bounds.h0, bounds.h_pitch)
        self.radius = semitones.fit_line(torch.addcmul(x * cos, y, sin), bounds.r0, bounds.r_slope)
        radius = self.radius @ semitones.basis
        self.helix = torch.stack([self.height @ semitones.basis, radius * cos, radius * sin], -2)

    def error(self) -> Tensor:
        return (self.local - self.helix).square().sum(-2).mean(-1)


def describe(points: Tensor, pose: Pose, semitones: Semitones, bounds: HelixBounds) -> HelixFit:
    """The paper's parameters of a pose, with the height rising and the radius positive wherever signs are free."""
    placed = PosedHelix(points, pose, semitones, bounds)
    axis, first, second = pose.frame.unbind(-2)
    height, radius = placed.height, placed.radius
    if bounds.h0 == bounds.h_pitch == FREE:
        sign = 1 - 2 * (height[..., 1:] < 0)
        axis, height = sign * axis, sign * height
    if bounds.r0 == bounds.r_slope == FREE:
        sign = 1 - 2 * (radius[..., :1] < 0)
        first, second, radius = sign * first, sign * second, sign * radius
    omega = pose.omega * (torch.linalg.cross(first, second) * axis).sum(-1).sign()
    _, u, v = frame_around(axis).unbind(-2)
    phase = torch.atan2((first * v).sum(-1), (first * u).sum(-1))
    t0 = ((omega * semitones.centre - phase + math.pi) % math.tau - math.pi) / omega
    lines = (*semitones.start_and_slope(height), *semitones.start_and_slope(radius))
    return HelixFit(*goodness(points, placed.error()), *lines, omega, t0, axis, u, v)


def goodness(points: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
    """The score and the share of variance explained, from a mean squared error. Both are NaN if no point differs."""
    variance = (points - points[..., :1]).var(-1, correction=0).sum(-1)
    floor = _SMALLEST_ERROR * points.square().sum(-2).mean(-1)
    error = torch.maximum(error, floor).masked_fill(variance == 0, math.nan)
    return 1 / error, 1 - error / variance
