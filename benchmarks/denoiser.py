"""AudioBERTScore as a loss: a small denoiser of spoken digits, judged by metrics that are not ours.

It trains on five of FSDD's speakers and is tested on the sixth.
"""

import argparse

import numpy as np
import soundfile
import torch
from auraloss.freq import MultiResolutionSTFTLoss
from corpora import add_data_option
from pesq import pesq
from pystoi import stoi
from tabulate import tabulate
from torch import nn
from torchmetrics.functional.audio import scale_invariant_signal_distortion_ratio

from earmetrics.functional import audio_bert_score

RATE, FFT, HOP, SNR_DB, UNSEEN = 8000, 256, 64, 5, "theo"
stft_loss = MultiResolutionSTFTLoss([256, 512, 128], [64, 128, 32], [256, 512, 128])


def cochlea_loss(output, clean):
    return 1 - audio_bert_score(output, clean, extractor="cochlea", sample_rate=RATE, cache_mb=0).f1.mean()


LOSSES = {
    "STFT": lambda output, clean: stft_loss(output[:, None], clean[:, None]),
    "1 - f1": cochlea_loss,
    "STFT + 3 (1 - f1)": lambda output, clean: LOSSES["STFT"](output, clean) + 3 * cochlea_loss(output, clean),
}


class Denoiser(nn.Module):
    """Predicts a gain for each bin of the noisy spectrum."""

    def __init__(self, bins=FFT // 2 + 1, width=128):
        super().__init__()
        hidden = [layer for k in (1, 2) for layer in (nn.Conv1d(width, width, 5, 1, "same", k), nn.ReLU())]
        self.layers = nn.Sequential(nn.Conv1d(bins, width, 5, 1, "same"), nn.ReLU(), *hidden, nn.Conv1d(width, bins, 1))

    def forward(self, noisy):
        window = torch.hann_window(FFT)
        spectrum = torch.stft(noisy, FFT, HOP, window=window, return_complex=True)
        gains = self.layers((spectrum.abs() + 1e-2).log()).exp().clamp(max=10)
        return torch.istft(spectrum * gains, FFT, HOP, window=window, length=noisy.shape[1])


def speech(files):
    """The recordings end to end, each at the same level."""
    clips = (soundfile.read(file, dtype="float32")[0] for file in files)
    return torch.from_numpy(np.concatenate([0.1 * clip / clip.std() for clip in clips]))


def batch(samples, count, seconds, generator):
    starts = torch.randint(len(samples) - seconds * RATE, (count, 1), generator=generator)
    clean = samples[starts + torch.arange(seconds * RATE)]
    return clean + 0.1 * 10 ** (-SNR_DB / 20) * torch.randn(clean.shape, generator=generator), clean


def trained(loss, samples, steps, seed):
    torch.manual_seed(seed)
    model, generator = Denoiser(), torch.Generator().manual_seed(seed)
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        noisy, clean = batch(samples, 8, 1, generator)
        optimiser.zero_grad()
        loss(model(noisy), clean).backward()
        optimiser.step()
        schedule.step()
    return model


def judged(output, clean):
    pairs = list(zip(clean.numpy(), output.numpy(), strict=True))
    return [
        scale_invariant_signal_distortion_ratio(output, clean).mean().item(),
        np.mean([stoi(*pair, RATE) for pair in pairs]),
        np.mean([pesq(RATE, *pair, "nb") for pair in pairs]),
        20 * (output.std() / clean.std()).log10().item(),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    files = sorted(arguments.data.glob("fsdd/recordings/*.wav"))
    train, test = (speech(file for file in files if (UNSEEN in file.name) == is_test) for is_test in (False, True))
    noisy, clean = batch(test, 24, 4, torch.Generator().manual_seed(99))
    rows = [["no denoiser", *(f"{value:.2f}" for value in judged(noisy, clean))]]
    for name, loss in LOSSES.items():
        models = (trained(loss, train, arguments.steps, seed) for seed in range(arguments.seeds))
        figures = np.array([judged(model(noisy).detach(), clean) for model in models])
        rows.append([name, *(f"{own.mean():.2f} ({own.min():.2f} to {own.max():.2f})" for own in figures.T)])
    print(tabulate(rows, ["loss", "SI-SDR, dB", "STOI", "PESQ", "level, dB"], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
