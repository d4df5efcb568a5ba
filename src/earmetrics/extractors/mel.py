"""The centred mel spectrogram that ATST-Frame, BYOL-A and Whisper start from."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._networks.kernels import linear, power_of
from earmetrics._utils.ragged import on_device


class MelPower:
    """Mel power at 16 kHz, a frame every 10 ms, with a periodic Hann window and reflected edges."""

    RATE, HOP = 16000, 160

    def __init__(self, device: torch.device, *, fft: int, window: int, **bank: Any) -> None:
        from torchaudio.functional import melscale_fbanks

        self.fft = fft
        self.taper = F.pad(torch.hann_window(window, device=device), [(fft - window) // 2] * 2)
        self.bank = melscale_fbanks(fft // 2 + 1, sample_rate=self.RATE, **bank).to(device)

    def __call__(self, waveforms: Tensor, lengths: Sequence[int]) -> Tensor:
        """(clips, frames, bands) of padded (clips, time). A clip of n samples has `1 + n // HOP` real frames."""
        # Each clip is reflected at its own end. Unlike torch's reflection, this has a deterministic gradient on CUDA.
        half, last = self.fft // 2, on_device([[n - 1] for n in lengths], waveforms.device, torch.int64)
        places = torch.arange(-half, waveforms.shape[1] + half, device=waveforms.device).abs()
        reflected = waveforms.gather(1, (last - (last - places).abs()).clamp(min=0))
        return linear(power_of(torch.fft.rfft(reflected.unfold(1, self.fft, self.HOP) * self.taper)), self.bank.T)
