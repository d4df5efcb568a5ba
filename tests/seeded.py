"""Seeded checkpoints and clips, by the recipe in tests/known_answers."""

import json
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch


@cache
def known(name):
    return json.loads((Path(__file__).parent / "known_answers" / f"{name}.json").read_text())


def draw(name, shape):
    return np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape)


def seeded_tensor(key, shape):
    if key.endswith("num_batches_tracked"):
        return torch.tensor(0)
    values = draw(key, shape)
    if key.endswith(("pos_embed", "cls_token", "dist_token", "mask_embed")):
        values = 0.25 * values
    elif len(shape) == 1:
        values = 0.02 * values + key.endswith((".weight", "running_var"))
    else:
        values = values / np.sqrt(np.prod(shape[1:])) * (2 if key.endswith(("qkv.weight", "in_proj_weight")) else 1)
    return torch.from_numpy(values).float()


def seeded_weights(shapes):
    return {key: seeded_tensor(key, shape) for key, shape in shapes.items()}


def clip(name):
    samples = known("audio-extractors")["waveform_checks"][name]["samples"]
    i = np.arange(samples)
    t, z = i / 16000, draw(name, samples)

    def sine(cycles):
        return np.sin(2 * np.pi * cycles)

    if name == "chirp_2s":
        wave = 0.4 * sine(200 * t + 900 * t**2) + 0.01 * z + 0.05
    elif name == "tone_3p3s":
        wave = (0.55 + 0.45 * sine(1.5 * t)) * sum(0.25 / k * sine(220 * k * t) for k in range(1, 9)) + 0.02 * z
        wave[20000:28000] = 0
    elif name == "rise_10s":
        harmonics = sum(0.1 / k * sine(330 * k * t) for k in range(1, 6))
        wave = 0.3 * sine(100 * t + 350 * t**2) + (i // 8000 % 2 == 0) * harmonics + 0.005 * z
    elif name == "fall_10s":
        wave = 0.3 * sine(6000 * t - 280 * t**2) + (0.003 + 0.15 * np.exp(-(i % 12000) / 1500)) * z
    else:
        wave = np.where(i < 152000, 1, 0.005) * (0.6 * sine(150 * t + 200 * t**2) + 0.01 * z)
    return torch.from_numpy(wave).float()


def noise(*shape, seed=0):
    return 0.1 * torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float32)


def frames(waveforms):
    """An extractor with no weights."""
    return waveforms.unfold(1, 16, 16)


INPUTS = Path(__file__).parent / "inputs"


def encode_file(path, samples, rate=16000, codec=None, layout="mono", **options):
    """Save (channels, time) samples through FFmpeg, in the format of the path's extension."""
    import av

    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec or container.default_audio_codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.atleast_2d(samples).T.reshape(1, -1).copy(), "flt", layout)
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path
