"""Moves features along a fitted helix."""

import torch
from torch import Tensor

from earmetrics._utils.runtime import as_tensor, check_finite, move_and_cast
from earmetrics.helix.model import HelixFit


def transposed(features: Tensor, semitones: float | Tensor, fit: HelixFit, mean: Tensor, directions: Tensor) -> Tensor:
    """(..., dim) features moved along one layer's helix. `directions` is the (3, dim) axis, u and v among them."""
    features, shift = as_tensor(features), as_tensor(semitones)
    check_finite("semitones", shift)
    # A layer that is narrower than the others was padded with zeros.
    width = features.shape[-1] if features.ndim else 0
    if width > len(mean) or mean[width:].any() or directions[:, width:].any():
        raise ValueError(f"`features` must be (..., {len(mean)}), as the layer's are, but is {tuple(features.shape)}.")
    if not features.is_floating_point():
        raise ValueError(f"`features` must be floats, but is {features.dtype}.")
    try:
        shift = shift.broadcast_to(features.shape[:-1])
    except RuntimeError as error:
        shapes = f"{tuple(features.shape[:-1])}, but is {tuple(shift.shape)}"
        raise ValueError(f"`semitones` must be a number, or broadcast to {shapes}.") from error

    # The three directions are neither orthogonal nor of one length, so a projection on each would mix them.
    reading = torch.linalg.pinv(directions[:, :width].T)[1:]
    dtype = torch.promote_types(features.dtype, torch.float32)
    shift, mean, directions, reading = (
        move_and_cast(x, features.device, dtype) for x in (shift, mean[:width], directions[:, :width], reading)
    )
    with torch.autocast(features.device.type, enabled=False):
        rows, shift = features.reshape(-1, width).to(dtype), shift.flatten()
        x, y = reading @ rows.T - (reading @ mean)[:, None]
        radius = torch.hypot(x, y) + fit.r_slope.item() * shift
        angle = torch.atan2(y, x) + fit.omega.item() * shift
        move = torch.stack([fit.h_pitch.item() * shift, radius * angle.cos() - x, radius * angle.sin() - y], -1)
        return torch.addmm(rows, move, directions).to(features.dtype).reshape(features.shape)
