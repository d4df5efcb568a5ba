"""A clip as two square spectrogram images. The paper gives no settings, so these are ours."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._audio.clips import AudioFormat

SIDE = 256
_FFT, _WINDOW_SECONDS, _RANGE_DB = 4 * SIDE, 0.032, 80
_CPU_FRAMES, _ACCELERATOR_FRAMES = 256, 4096  # At once. On a CPU their spectra then stay in its cache.
_TINY = torch.finfo(torch.float32).tiny


def image_format(sample_rate: int) -> AudioFormat:
    """A clip must fill one window."""
    return AudioFormat(sample_rate, min(_FFT, round(_WINDOW_SECONDS * sample_rate)))


def spectrogram_images(clip: Tensor, sample_rate: int) -> Tensor:
    """(2, 256, 256) in 0..1: the low and the high half of the spectrum, with frequency rising upwards."""
    power = _power(clip / clip.abs().max().clamp(min=_TINY), image_format(sample_rate).min_samples)
    power /= power.amax().clamp(min=_TINY)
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
    step = max(1, (_CPU_FRAMES if clip.is_cpu else _ACCELERATOR_FRAMES) // in_a_column)
    power = clip.new_empty(SIDE, _FFT // 2)
    for part, columns in zip(starts.split(step * in_a_column), power.split(step), strict=True):
        spectrum = torch.fft.rfft(frames.index_select(0, part).mul_(hann), _FFT)[:, :-1]
        squares = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)
        columns.copy_(squares if in_a_column == 1 else squares.view(len(columns), in_a_column, -1).sum(1))
    return power
