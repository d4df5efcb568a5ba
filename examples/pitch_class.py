"""Trains a small network to name pitch classes, and watches it learn octaves. With shuffled labels, it does not."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from torch import nn
from torchaudio.transforms import AmplitudeToDB, MelSpectrogram

from earmetrics import Helicality, Probe, notes

RATE, DURATION, STEPS, EVERY = 16000, 0.25, 300, 20
TRAINING_PITCHES = range(42, 90)


def network():
    hearing = nn.Sequential(MelSpectrogram(RATE, 2048, n_mels=128), AmplitudeToDB())
    hidden = nn.Sequential(nn.GroupNorm(1, 128), nn.Conv1d(128, 64, 1), nn.GELU(), nn.Conv1d(64, 64, 1), nn.GELU())
    return nn.Sequential(hearing, hidden, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, 12))


def tones(harmonics, pitches=notes.PITCHES):
    return notes.additive(pitches, sample_rate=RATE, harmonics=harmonics, duration=DURATION)


def listened(extractor, clips):
    metric = Helicality(extractor, score="octave")
    metric.update(clips, notes.PITCHES)
    return metric


def train(seed, is_shuffled=False):
    """The strength on pure tones, which training never plays, as it goes; and the summaries before and after."""
    torch.manual_seed(seed)
    model = network()
    probe, pure_tones = Probe(model, ["1.2", "1.4"], feature_axis=1), tones(harmonics=1)
    clips = torch.cat([tones(harmonics, TRAINING_PITCHES) for harmonics in (2, 3, 5, 8)]).repeat(4, 1)
    spectra = model[0](clips + 0.1 * torch.rand(len(clips), 1) ** 4 * torch.randn_like(clips))
    labels = torch.tensor(TRAINING_PITCHES).repeat(len(clips) // len(TRAINING_PITCHES)) % 12
    if is_shuffled:
        labels = labels[torch.randperm(len(labels))]

    twin = listened(probe, pure_tones)
    curve, optimiser = [twin.compute().item()], torch.optim.Adam(model.parameters(), 3e-3)
    for step in range(1, STEPS + 1):
        batch = torch.randint(len(labels), (64,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(model[1:](spectra[batch]), labels[batch]).backward()
        optimiser.step()
        if step % EVERY == 0:
            curve.append(listened(probe, pure_tones).compute().item())
    return curve, twin.summary(), listened(probe, pure_tones).summary()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--output", type=Path, default=Path("pitch-class.png"))
    arguments = parser.parse_args()
    figure, (training, intervals) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    for colour, (name, is_shuffled) in {"C0": ("True labels", False), "C1": ("Shuffled labels", True)}.items():
        for seed in range(arguments.seeds):
            curve, twin, trained = train(seed, is_shuffled)
            print(f"{name}, seed {seed}: from {curve[0]:.2f} to {curve[-1]:.2f}. {trained.verdict}")
            print(f"  Beside its untrained twin: {trained.compare(twin).verdict}")
            training.plot(range(0, STEPS + 1, EVERY), curve, color=colour, label=None if seed else name)
        trained.plot_intervals(intervals, layer="1.4", label=name)
    twin.plot_intervals(intervals, layer="1.4", label="Untrained")
    training.set(xlabel="Training step", ylabel="Octave strength on pure tones")
    training.legend()
    figure.savefig(arguments.output, dpi=80)


if __name__ == "__main__":
    main()
