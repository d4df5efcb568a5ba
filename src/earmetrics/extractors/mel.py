"""The centred mel spectrogram that ATST-Frame, BYOL-A and Whisper start from."""

from typing import Any

import torch
from torch import Tensor

from earmetrics._networks.kernels import linear, power_of


class MelPower:
    """Mel power at 16 kHz, a frame every 10 ms, with a periodic Hann window and reflected edges."""

    RATE, HOP = 16000, 160

    def __init__(self, device: torch.device, *, fft: int, window: int, **bank: Any) -> None:
        from torchaudio.functional import melscale_fbanks

        self.fft = fft
        self.taper = torch.hann_window(window, device=device)
        self.bank = melscale_fbanks(fft // 2 + 1, sample_rate=self.RATE, **bank).to(device)

    def __call__(self, waveform: Tensor) -> Tensor:
        """(frames, bands) of one waveform."""
        # torch's own reflection has no deterministic backward pass on CUDA.
        half = self.fft // 2
        padded = torch.cat([waveform[1 : half + 1].flip(0), waveform, waveform[-half - 1 : -1].flip(0)])
        spectrum = torch.stft(padded, self.fft, self.HOP, len(self.taper), self.taper, False, return_complex=True).mT
        return linear(power_of(spectrum), self.bank.T)
