"""One small, seeded workload for each metric, for the suites that every metric passes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from seeded import frames, noise

from earmetrics import (
    AudioBERTScore,
    EncodingLength,
    EncodingThroughput,
    FrechetAudioDistance,
    Helicality,
    KernelAudioDistance,
    TokenConcentration,
    midi,
)


class Case(NamedTuple):
    make: Callable
    other_settings: dict
    batch: Callable
    bad_batch: Callable


def integers(high, *shape, seed):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(seed))


def cp_ids(seed):
    ids = integers(2, 3, 40, 4, seed=seed)
    ids[0, 7 + seed :] = torch.tensor(midi.PAD)
    return ids


def labelled(seed):
    labels = torch.arange(30) % 3
    tokens = integers(9, 30, 6, seed=seed)
    tokens[:, 2] = labels + integers(2, 30, seed=seed)
    return tokens, labels


CASES = {
    "AudioBERTScore": Case(
        lambda **options: AudioBERTScore(frames, **options),
        {"lam": 0.999999},
        lambda seed: (noise(2 + seed, 320, seed=seed), noise(2 + seed, 160, seed=seed + 50)),
        lambda: (noise(2, 320) / 0, noise(2, 320)),
    ),
    **{
        kind.__name__: Case(
            lambda kind=kind, **options: kind(frames, **options),
            {"embedding": "frames"},
            lambda seed: (noise(9 + seed, 64, seed=seed) + 0.1, noise(8, 96, seed=seed + 50)),
            lambda: (noise(2, 320), noise(2, 320) / 0),
        )
        for kind in (FrechetAudioDistance, KernelAudioDistance)
    },
    "Helicality": Case(
        Helicality,
        {"bounds": "fifths"},
        lambda seed: (noise(14, 2, 8, seed=seed).cumsum(0), torch.arange(14) + 48 + 7 * (seed % 4)),
        lambda: (noise(3, 2, 8), torch.tensor([48, 49, 100])),
    ),
    "TokenConcentration": Case(
        lambda **options: TokenConcentration(top_k=2, **options),
        {"encoding": "ordinal"},
        labelled,
        lambda: (noise(30, 6), torch.arange(30) % 3),
    ),
    "EncodingLength": Case(
        EncodingLength, {"notes_per_step": 3}, lambda seed: (cp_ids(seed),), lambda: ([cp_ids(0)[0], b"MThd"],)
    ),
    "EncodingThroughput": Case(
        EncodingThroughput, {"warmup": 2}, lambda seed: (cp_ids(seed), 0.25 + seed), lambda: (cp_ids(0), -1.0)
    ),
}


def fed(case, seeds, **options):
    metric = case.make(**options)
    for seed in seeds:
        metric.update(*case.batch(seed))
    return metric
