"""A small quantised audio autoencoder and synthetic data, for the two training examples."""

import torch
from torch import nn

from earmetrics import notes

RATE, SAMPLES, LEVELS = 16000, 4096, 3


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv1d(1, 32, 64, 16, 24), nn.GELU(), nn.BatchNorm1d(32), nn.Conv1d(32, 32, 8, 4, 2), nn.GELU()
        )
        self.bottleneck = nn.Sequential(nn.Dropout(0.02), nn.Conv1d(32, 8, 1), nn.Tanh())
        self.decoder = nn.Sequential(
            nn.ConvTranspose1d(8, 32, 8, 4, 2), nn.GELU(), nn.ConvTranspose1d(32, 1, 64, 16, 24)
        )

    def latents(self, waveforms):
        return self.bottleneck(self.encoder(waveforms[:, None])) * LEVELS

    def codes(self, waveforms):
        """(batch, 64) ids: each frame's first two rounded latents as one number."""
        digits = self.latents(waveforms)[:, :2].round().long() + LEVELS
        return digits[:, 0] * (2 * LEVELS + 1) + digits[:, 1]

    def forward(self, waveforms):
        latents = self.latents(waveforms)
        return self.decoder((latents + (latents.round() - latents).detach()) / LEVELS)[:, 0]


def tones(timbres=(1, 6), pitches=notes.PITCHES):
    """A data set of (waveform, pitch, timbre). A timbre is a number of harmonics."""
    clips = torch.cat([notes.additive(pitches, sample_rate=RATE, harmonics=k)[:, :SAMPLES] for k in timbres])
    labels = torch.cartesian_prod(torch.tensor(timbres), torch.tensor(pitches))
    return torch.utils.data.TensorDataset(clips, labels[:, 1], labels[:, 0])
