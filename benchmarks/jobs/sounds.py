"""Seeded sounds for the jobs on audio."""

import json

import numpy as np
import soundfile
import torch


def sounds(count, seconds, rate, seed=0):
    """(count, time) tones that come and go, in noise."""
    generator, t = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate
    hertz, beat, level = (generator.uniform(*span, (count, 1)) for span in ((100, 1500), (1, 9), (0.01, 0.1)))
    tones = 0.3 * np.sin(2 * np.pi * hertz * t) * np.sin(beat * t) ** 2
    return torch.from_numpy((tones + level * generator.standard_normal(tones.shape)).astype(np.float32))


def save(folder, clips, rate, suffix="wav"):
    folder.mkdir(parents=True, exist_ok=True)
    for k, clip in enumerate(clips):
        soundfile.write(folder / f"{k:05}.{suffix}", clip.numpy(), rate, "FLOAT" if suffix == "wav" else None)
    return folder


def score_command(bench, *arguments):
    """What `earmetrics score` saves."""
    output = bench.folder() / "scores.json"
    bench.command("score", *arguments, "--device", bench.device, "--output", output)
    return json.loads(output.read_text())
