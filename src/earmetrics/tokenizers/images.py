"""A clip as two square spectrogram images. The paper gives no settings, so these are ours.

A clip may be a NumPy array, or a tensor, which stays on its device.
"""

import math
from typing import Any

import numpy as np

from earmetrics._audio.clips import AudioFormat
from earmetrics.heap import keep_heap

SIDE = 256
_FFT, _WINDOW_SECONDS, _RANGE_DB = 4 * SIDE, 0.032, 80
_FRAMES_AT_ONCE = 4096
_TINY = float(np.finfo(np.float32).tiny)


def image_format(sample_rate: int) -> AudioFormat:
    """A clip must fill one window."""
    return AudioFormat(sample_rate, min(_FFT, round(_WINDOW_SECONDS * sample_rate)))


def spectrogram_images(clip: Any, sample_rate: int) -> Any:
    """(2, 256, 256) in 0..1: the low and the high half of the spectrum, with frequency rising upwards."""
    from array_api_compat import array_namespace

    keep_heap()
    xp = array_namespace(clip)
    power = _power(xp, clip / abs(clip).max().clip(min=_TINY), image_format(sample_rate).min_samples)
    power /= power.max().clip(min=_TINY)
    levels = xp.log(power.clip(10 ** (-_RANGE_DB / 10), 1))
    levels *= 10 / math.log(10) / _RANGE_DB
    levels += 1
    return xp.flip(levels.clip(0, 1).T.reshape(2, SIDE, SIDE), axis=1)


def _power(xp: Any, clip: Any, window: int) -> Any:
    """(256 columns, 512 bins) over the whole clip, whatever its length."""
    from array_api_compat import device

    here = {"dtype": xp.float32, "device": device(clip)}
    padded = xp.concat([xp.zeros(window // 2, **here), clip, xp.zeros(window, **here)])
    offsets, hann = xp.arange(window, device=device(clip)), xp.sin(xp.arange(window, **here) * (math.pi / window)) ** 2
    # Frames overlap by at least half, so a long clip averages several into each column and skips no sample.
    in_a_column = math.ceil(2 * len(clip) / (SIDE * window))
    count = SIDE * in_a_column
    starts = ((2 * xp.arange(count, device=device(clip)) + 1) * len(clip) // (2 * count)).reshape(SIDE, -1, 1)
    columns, step = [], max(1, _FRAMES_AT_ONCE // in_a_column)
    for first in range(0, SIDE, step):
        part = starts[first : first + step]
        # NumPy's transform is twice as fast if it pads nothing itself, and stays in float32 only with a norm.
        frames = xp.zeros((len(part), in_a_column, _FFT), **here)
        frames[..., :window] = padded[part + offsets] * hann
        power = abs(xp.fft.rfft(frames, norm="ortho")[..., :-1])
        power *= power
        columns.append(power.sum(1) if in_a_column > 1 else power[:, 0])
    return xp.concat(columns) if len(columns) > 1 else columns[0]
