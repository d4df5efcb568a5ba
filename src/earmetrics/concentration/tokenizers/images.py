"""A clip as two square spectrogram images. The paper gives no settings, so these are ours."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._audio.clips import AudioFormat

SIDE = 256
_FFT, _WINDOW_SECONDS, _RANGE_DB = 4 * SIDE, 0.032, 80
_FRAMES_AT_ONCE = 4096
_TINY = torch.finfo(torch.float32).tiny


def image_format(sample_rate: int) -> AudioFormat:
    """A clip must fill one window."""
    return AudioFormat(sample_rate, min(_FFT, round(_WINDOW_SECONDS * sample_rate)))


def spectrogram_images(clip: Tensor, sample_rate: int) -> Tensor:
    """(2, 256, 256) in 0..1: the low and the high half of the spectrum, with frequency rising upwards."""
    power = _power(clip / clip.abs().max().clamp(min=_TINY), image_format(sample_rate).min_samples)
    power /= power.max().clamp(min=_TINY)
    levels = power.clamp_(10 ** (-_RANGE_DB / 10), 1).log_().mul_(10 / math.log(10) / _RANGE_DB).add_(1)
    return levels.clamp_(0, 1).T.reshape(2, SIDE, SIDE).flip(1)


def _power(clip: Tensor, window: int) -> Tensor:
    """(256 columns, 512 bins) over the whole clip, whatever its length."""
    frames = F.pad(clip, (window // 2, window)).unfold(0, window, 1)
    hann = torch.hann_window(window, dtype=clip.dtype, device=clip.device)
    # Frames overlap by at least half, so a long clip averages several into each column and skips no sample.
    in_a_column = math.ceil(2 * len(clip) / (SIDE * window))
    count = SIDE * in_a_column
    starts = (2 * torch.arange(count, device=clip.device) + 1) * len(clip) // (2 * count)
    columns = []
    for part in starts.view(SIDE, -1).split(max(1, _FRAMES_AT_ONCE // in_a_column)):
        spectrum = torch.fft.rfft(frames[part] * hann, _FFT)[..., :-1]
        columns.append(spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag).sum(1))
    return torch.cat(columns)
