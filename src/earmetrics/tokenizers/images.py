"""A clip as two square spectrogram images. The paper gives no settings, so these are ours."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics.audio import AudioFormat

SIDE = 256
_FFT, _WINDOW_SECONDS, _RANGE_DB = 4 * SIDE, 0.032, 80
_FRAMES_AT_ONCE = 4096


def image_format(sample_rate: int) -> AudioFormat:
    """A clip must fill one window."""
    return AudioFormat(sample_rate, min(_FFT, round(_WINDOW_SECONDS * sample_rate)))


def spectrogram_images(clips: Sequence[Tensor], sample_rate: int) -> Tensor:
    """(clips, 2, 256, 256) in 0..1: the low and the high half of the spectrum, with frequency rising upwards."""
    taper = torch.hann_window(image_format(sample_rate).min_samples, device=clips[0].device)
    power = torch.stack([_power(clip, taper) for clip in clips])
    power /= power.amax((1, 2), keepdim=True).clamp(min=torch.finfo(torch.float32).tiny)
    levels = power.clamp_(min=10 ** (-_RANGE_DB / 10)).log_().mul_(10 / math.log(10) / _RANGE_DB).add_(1).clamp_(0, 1)
    return levels.mT.unflatten(1, (2, SIDE)).flip(2)


def _power(clip: Tensor, taper: Tensor) -> Tensor:
    """(256 columns, 512 bins) over the whole clip, whatever its length."""
    clip = clip / clip.abs().max().clamp(min=torch.finfo(torch.float32).tiny)
    # Frames overlap by at least half, so a long clip averages several into each column and skips no sample.
    frames = SIDE * math.ceil(2 * len(clip) / (SIDE * len(taper)))
    starts = (2 * torch.arange(frames, device=clip.device) + 1) * len(clip) // (2 * frames)
    sliding = F.pad(clip, (len(taper) // 2, len(taper))).unfold(0, len(taper), 1)
    columns = []
    for part in starts.view(SIDE, -1).split(max(1, _FRAMES_AT_ONCE * SIDE // frames)):
        spectrum = torch.view_as_real(torch.fft.rfft(sliding[part] * taper, _FFT)).square_()
        power = spectrum[..., :-1, 0] + spectrum[..., :-1, 1]
        columns.append(power.sum(1) if frames > SIDE else power[:, 0])
    return torch.cat(columns)
