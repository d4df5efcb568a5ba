"""Finds the best pose of a helix: a closed-form scan over omega and the axis, then one batched Adam run.

Let `p` be the points, `t` their semitones from the mean pitch, and `<x>` a mean over pitches. The height and the radius
are lines, written on the orthonormal basis `b_0 = 1`, `b_1 = t / std(t)`. A least-squares fit is a projection, so its
error is `<|p|^2>` less a *gain*, the sum of the squares of its coefficients. Fix omega and a frame `(c, u, v)`.

1. The height's coefficients are `h_k = <b_k p . c>`, so its gain is `sum h_k^2`.
2. In the plane, write a point as `z = p . (u + i v)`, and turn it back by `omega t`. A helix becomes its radius times
   `exp(i phase)`. The coefficients are `a_k = <b_k z exp(-i omega t)> = S_k . (u + i v)`, where the *sums*
   `S_k = <b_k p exp(-i omega t)>` do not depend on the axis, so one product gives them for the whole grid.
3. The radius' coefficients are `Re(a_k exp(-i phase))`, and their gain is
   `(sum |a_k|^2 + Re(exp(-2 i phase) sum a_k^2)) / 2`. That is largest at `phase = arg(sum a_k^2) / 2`, where it is
   `(sum |a_k|^2 + |sum a_k^2|) / 2`.
4. With bounds, a line `l` is replaced by the nearest allowed one `q`, whose gain is `2 q . l - |q|^2`.

The grid's peaks are then polished. The lines are optimal at every step, so the error's gradient needs no term for them:
turning the frame by a small `d` lowers the error by `2 d . <helix x p>`. A change of omega is such a turn about the
axis, by an angle that grows with `t`.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._utils.tuning import minimise
from earmetrics.helix.model import FREE, HelixBounds, HelixFit, Pose, PosedHelix, Semitones, frame_around, goodness

_SECTORS, _AXES_PER_SECTOR = 8, 24
_OMEGA_STEP = 0.3  # In radians at one standard deviation of pitch; a peak is about twelve steps wide.
_CPU_CELLS, _ACCELERATOR_CELLS = 2**19, 2**25

_STARTS, _FINALISTS = 12, 2
# Every start is annealed far enough to be ranked; only the finalists go on to the last digits.
_ROUGH_RATES = [0.08 * (0.003 / 0.08) ** (k / 36) ** 2 for k in range(36)]
_FINE_RATES = [0.02 * (1e-7 / 0.02) ** (k / 150) ** 2 for k in range(150)]
_FLANKS = [(0, 0, 0, 0), *((phase, 0, 0, omega) for phase in (-1, 1) for omega in (-0.5, 0.5))]
_BETAS = 0.7, 0.9
_REACH = 0.1  # Of Optuna's refinement, in radians around the pose.


class Scan:
    """The best fit's gain (the points' mean square less the error) on a grid of omegas and axes."""

    def __init__(self, semitones: Semitones, bounds: HelixBounds) -> None:
        self.semitones, self.bounds, device = semitones, bounds, semitones.t.device
        low, high = bounds.omega
        count = math.ceil((high - low) * semitones.spread / _OMEGA_STEP) + 1
        self.omegas = torch.linspace(low, high, count, dtype=torch.float64, device=device)
        turns = torch.exp(-1j * self.omegas[:, None, None] * (semitones.t - semitones.centre))
        self.waves = (turns * semitones.basis / len(semitones.t)).flatten(0, 1).T.to(torch.complex64)
        self.frames = frame_around(_spread_axes(device))
        self.planes = torch.complex(self.frames[:, 1], self.frames[:, 2]).to(torch.complex64)

    def best_gain(self, points: Tensor) -> Tensor:
        """The largest gain on the grid for each of (fits, 3, pitches)."""
        return torch.cat([gains.amax((1, 2)) for gains, _ in self._gains(points)])

    def starts(self, points: Tensor) -> Pose:
        """(fits, starts) poses: the best peaks along omega, each the best axis in its octant of the sphere."""
        poses = []
        for gains, sums in self._gains(points):
            omega, axis = _best_peaks(gains)
            fits = torch.arange(len(gains), device=gains.device)[:, None]
            level, tilt = (sums[fits, omega] * self.planes[axis][:, :, None]).sum(-1).unbind(-1)
            _, direction = self._bounded_circle(level, tilt)
            phase = direction.angle().double()[..., None]
            c, u, v = self.frames[axis].unbind(-2)
            rows = c, phase.cos() * u + phase.sin() * v, phase.cos() * v - phase.sin() * u
            poses.append((self.omegas[omega], torch.stack(rows, -2)))
        omegas, frames = map(torch.cat, zip(*poses, strict=True))
        # A bounded line cannot change sign by itself, so it gets a start on each side.
        for line, flip in ((self.bounds[1:3], (-1, 1, 1)), (self.bounds[3:], (1, -1, -1))):
            if line != (FREE, FREE):
                omegas = omegas.repeat(1, 2)
                frames = torch.cat([frames, frames * frames.new_tensor(flip)[:, None]], 1)
        return Pose(omegas, frames)

    def _gains(self, points: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield (fits, omegas, axes) gains, and the sums that they came from."""
        cells = _CPU_CELLS if points.is_cpu else _ACCELERATOR_CELLS
        for part in points.split(max(1, cells // (len(self.omegas) * len(self.frames)))):
            sums = (part.to(torch.complex64) @ self.waves).unflatten(2, (-1, 2)).permute(0, 2, 3, 1)
            if self.bounds.r0 == self.bounds.r_slope == FREE:
                circle = self._free_circle(sums)
            else:
                circle = self._bounded_circle(*(sums @ self.planes.T).unbind(2))[0]
            line = self.frames[:, 0] @ part @ self.semitones.basis.T / part.shape[-1]
            rising, falling = (self._line_gain(*(sign * line).unbind(-1)) for sign in (1, -1))
            yield circle.add_(torch.maximum(rising, falling).float()[:, None]), sums

    def _line_gain(self, level: Tensor, tilt: Tensor) -> Tensor:
        a, b = self.semitones.nearest_line(level, tilt, self.bounds.h0, self.bounds.h_pitch)
        return a * (2 * level - a) + b * (2 * tilt - b)

    def _free_circle(self, sums: Tensor) -> Tensor:
        """Step 3 for every axis. All three parts are quadratic, so each is one product."""

        def outer(a: Tensor, b: Tensor) -> Tensor:
            return (a[..., :, None] * b[..., None, :]).flatten(-2)

        def real_part(left: Tensor, right: Tensor) -> Tensor:
            return torch.view_as_real(left).flatten(-2) @ torch.view_as_real(right.conj_physical()).flatten(-2).T

        squares, plane_squares = outer(sums, sums).sum(2) / 2, outer(self.planes, self.planes)
        real, imaginary = real_part(squares, plane_squares), real_part(squares, -1j * plane_squares)
        power = real_part(outer(sums, sums.conj()).sum(2) / 2, outer(self.planes, self.planes.conj()))
        return real.square_().addcmul_(imaginary, imaginary).sqrt_().add_(power)

    def _bounded_circle(self, level: Tensor, tilt: Tensor) -> tuple[Tensor, Tensor]:
        """The gain in the plane and a complex number with the best phase, with the radius held within its bounds."""
        angle = (level * level + tilt * tilt).angle() / 2
        cos, sin = angle.cos(), angle.sin()
        free = level.real * cos + level.imag * sin, tilt.real * cos + tilt.imag * sin
        options = []
        for sign in (1, -1):
            a, b = self.semitones.nearest_line(sign * free[0], sign * free[1], self.bounds.r0, self.bounds.r_slope)
            x, y = a * level.real + b * tilt.real, a * level.imag + b * tilt.imag
            options.append((2 * (x * x + y * y).sqrt() - a * a - b * b, torch.complex(x, y)))
        (gain, phase), (other_gain, other_phase) = options
        return torch.maximum(gain, other_gain), torch.where(gain >= other_gain, phase, other_phase)


def _best_peaks(gains: Tensor) -> tuple[Tensor, Tensor]:
    """The indices of omega and of the axis, (fits, starts), from (fits, omegas, axes) gains."""
    profile, best_in_sector = gains.unflatten(2, (_SECTORS, -1)).max(3)
    is_peak = profile == F.max_pool1d(profile.mT, 3, 1, 1).mT
    peaks_first = torch.where(is_peak, profile, profile - 1e3).flatten(1)
    cells = peaks_first.argsort(dim=1, descending=True, stable=True)[:, :_STARTS]
    omega, sector = cells // _SECTORS, cells % _SECTORS
    return omega, sector * _AXES_PER_SECTOR + best_in_sector.flatten(1).gather(1, cells)


def _spread_axes(device: torch.device) -> Tensor:
    """Unit vectors that cover the sphere evenly, octant by octant."""
    k = torch.arange(_AXES_PER_SECTOR, dtype=torch.float64, device=device) + 0.5
    z = k / _AXES_PER_SECTOR
    azimuth = k * (math.sqrt(5) - 1) / 2 % 1 * math.pi / 2  # Steps of the golden ratio never line up.
    octant = torch.stack([(1 - z * z).sqrt() * azimuth.cos(), (1 - z * z).sqrt() * azimuth.sin(), z], 1)
    return (torch.cartesian_prod(*[z.new_tensor([1, -1])] * 3)[:, None] * octant).flatten(0, 1)


def moved(pose: Pose, move: Tensor, semitones: Semitones, bounds: HelixBounds) -> Pose:
    """A pose after a (..., 4) step in radians: a rotation in the frame's own coordinates, then omega's share."""
    # The Cayley transform is an exact rotation for any size of step.
    half = move[..., :3, None].expand(pose.frame.shape) / 2
    once = torch.linalg.cross(half, pose.frame, dim=-2)
    turn = (torch.linalg.cross(half, once, dim=-2) - once) * (2 / (1 + half.square().sum(-2, keepdim=True)))
    return Pose((pose.omega + move[..., 3] / semitones.spread).clamp(*bounds.omega), pose.frame + turn)


def best_pose(points: Tensor, semitones: Semitones, bounds: HelixBounds) -> Pose:
    """The best pose for each of (fits, 3, pitches)."""
    scale = points.square().mean((1, 2)).sqrt().max().item() or 1.0
    scaled = HelixBounds(bounds.omega, *((low / scale, high / scale) for low, high in bounds[1:]))
    points = points[:, None] / scale
    fits = torch.arange(len(points), device=points.device)[:, None]

    def leaders(pose: Pose, count: int) -> Pose:
        order = PosedHelix(points, pose, semitones, scaled).error().argsort(dim=1, stable=True)[:, :count]
        return Pose(pose.omega[fits, order], pose.frame[fits, order])

    pose = leaders(Scan(semitones, scaled).starts(points[:, 0]), 2 * _STARTS)
    pose = leaders(_adam(points, pose, semitones, scaled, _ROUGH_RATES), _FINALISTS)
    if any(interval != FREE for interval in bounds[1:]):
        # Bounds can split one peak into optima closer together than the grid, so its flanks are tried too.
        repeated = Pose(*(x.repeat_interleave(len(_FLANKS), 1) for x in pose))
        pose = moved(repeated, points.new_tensor(_FLANKS * _FINALISTS), semitones, scaled)
    omega, frame = leaders(_adam(points, pose, semitones, scaled, _FINE_RATES), 1)
    return Pose(omega[:, 0], frame[:, 0])


def rough_error(points: Tensor, semitones: Semitones, bounds: HelixBounds) -> Tensor:
    """Nearly the least error for each of (fits, 3, pitches) of unit variance, from the scan's best start alone."""
    starts = Scan(semitones, bounds).starts(points)
    best = PosedHelix(points[:, None], starts, semitones, bounds).error().argmin(1)
    pose = Pose(*(x[torch.arange(len(best), device=best.device), best] for x in starts))
    return PosedHelix(points, _adam(points, pose, semitones, bounds, _ROUGH_RATES), semitones, bounds).error()


def _adam(points: Tensor, pose: Pose, semitones: Semitones, bounds: HelixBounds, rates: list[float]) -> Pose:
    """Adam on omega and the frame, with the linear parameters solved exactly at each step.

    The gradient has a closed form, so this needs no autograd and runs as it is in inference mode. The step is
    taken on the rotation group, which `torch.optim` cannot do.
    """
    mean, square = points.new_zeros((2, *pose.omega.shape, 4))
    for step, rate in enumerate(rates, 1):
        placed = PosedHelix(points, pose, semitones, bounds)
        torque = torch.linalg.cross(placed.helix, placed.local, dim=-2)
        downhill = torch.cat([torque.sum(-1), torque[..., :1, :] @ semitones.ramp], -1)
        mean.lerp_(downhill, 1 - _BETAS[0])
        square.lerp_(downhill.square(), 1 - _BETAS[1])
        size = rate * math.sqrt(1 - _BETAS[1] ** step) / (1 - _BETAS[0] ** step)
        pose = moved(pose, size * mean / (square.sqrt() + 1e-30), semitones, bounds)
    return pose


def refine(points: Tensor, pose: Pose, semitones: Semitones, bounds: HelixBounds, trials: int) -> Pose:
    """Search around one pose for (3, pitches) points. The pose itself is the first trial, so none worse can win."""
    names = ("x", "y", "z", "omega")

    def at(offsets: dict[str, float]) -> Pose:
        return moved(pose, points.new_tensor([offsets[name] for name in names]), semitones, bounds)

    def error(trial: Any) -> float:
        offsets = {name: trial.suggest_float(name, -_REACH, _REACH) for name in names}
        return PosedHelix(points, at(offsets), semitones, bounds).error().item()

    return at(minimise(error, trials, 0, [dict.fromkeys(names, 0.0)]))


def paper_protocol(points: Tensor, semitones: Semitones, bounds: HelixBounds, trials: int) -> HelixFit:
    """The best of three TPE searches over all the parameters, for (3, pitches) points."""
    ranges = {"polar": (0, math.pi), "azimuth": (-math.pi, math.pi), "t0": (-6, 6), **bounds._asdict()}

    def helix(values: dict[str, Any]) -> HelixFit:
        polar, azimuth = values["polar"], values["azimuth"]
        axis = [math.sin(polar) * math.cos(azimuth), math.sin(polar) * math.sin(azimuth), math.cos(polar)]
        signed = values | {"omega": values["sense"] * values["omega"]}
        scalars = points.new_tensor([0, 0, *(signed[name] for name in HelixFit._fields[2:8])])
        return HelixFit(*scalars, *frame_around(points.new_tensor(axis)))

    def error(fit: HelixFit) -> Tensor:
        return (fit.curve(semitones.t).T - points).square().sum(0).mean()

    def objective(trial: Any) -> float:
        values = {name: trial.suggest_float(name, *interval) for name, interval in ranges.items()}
        return error(helix(values | {"sense": trial.suggest_categorical("sense", (-1, 1))})).item()

    fits = [helix(minimise(objective, trials, seed)) for seed in range(3)]
    best = fits[int(torch.stack(list(map(error, fits))).argmin())]
    return HelixFit(*goodness(points, error(best)), *best[2:])
