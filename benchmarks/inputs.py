"""Seeded inputs and checkpoints for speed.py. Seeded weights take the same time as trained ones."""

import json
import sys
from pathlib import Path

import numpy as np
import soundfile

TESTS = Path(__file__).parent.parent / "tests"


def sound(generator, seconds, rate, channels=1):
    t = np.arange(round(seconds * rate))[:, None] / rate
    tone = np.sin(2 * np.pi * generator.uniform(100, 1500) * t) * np.sin(generator.uniform(1, 9) * t) ** 2
    return 0.3 * tone + generator.uniform(0.01, 0.1) * generator.standard_normal((len(t), channels))


def audio_pairs(folder, pairs, seconds=10, rate=16000, channels=1, per_reference=1):
    """`seconds` is a length, or a range to draw each clip's from."""
    generator, span = np.random.default_rng(pairs), np.broadcast_to(seconds, 2)
    for side, repeats in (("generated", 1), ("reference", per_reference)):
        (folder / side).mkdir(parents=True)
        for k in range(pairs):
            if k % repeats == 0:
                clip = sound(generator, generator.uniform(*span), rate, channels)
            soundfile.write(folder / side / f"{k:03}.wav", clip, rate)


def labelled_audio(folder, clips, seconds=(0.3, 0.6), rates=(8000,), channels=1):
    """Six classes that differ in how smooth they are. Rounds of six clips take the rates in turn."""
    generator = np.random.default_rng(clips)
    for k in range(clips):
        (folder / str(k % 6)).mkdir(exist_ok=True)
        rate = rates[k // 6 % len(rates)]
        clip = sound(generator, generator.uniform(*seconds), rate, channels)
        smooth = np.apply_along_axis(np.convolve, 0, clip, np.ones(1 + k % 6) / 6, "same")
        soundfile.write(folder / f"{k % 6}/{k}.wav", smooth, rate)


def pitch_features(folder, layers, dim):
    np.save(folder / "features.npy", np.random.default_rng(0).standard_normal((36, layers, dim), np.float32).cumsum(0))


def note_clips(folder, pitches):
    from earmetrics import notes

    np.save(folder / "notes.npy", notes.additive(pitches, sample_rate=16000).numpy())


def labelled_tokens(folder, clips):
    generator = np.random.default_rng(clips)
    tokens, labels = generator.integers(4096, size=(clips, 128)), np.arange(clips) % 6
    tokens[:, :8] = tokens[:, :8] % 200 + 50 * labels[:, None]
    np.save(folder / "tokens.npy", tokens)
    np.save(folder / "labels.npy", labels)


def midi_links(folder, files):
    for k, file in enumerate(files):
        (folder / f"{k:05}.mid").symlink_to(file.absolute())


def ast_weights(folder):
    import torch
    import transformers

    torch.manual_seed(0)
    model = transformers.ASTModel(transformers.ASTConfig())
    torch.nn.init.normal_(model.embeddings.position_embeddings, std=0.02)
    model.save_pretrained(folder)
    transformers.ASTFeatureExtractor().save_pretrained(folder)


def titok_weights(folder):
    from safetensors.torch import save_file

    sys.path.append(str(TESTS))
    from seeded import seeded_weights

    case = json.loads((TESTS / "known_answers/image-tokenizers.json").read_text())["cases"]["titok_b64"]
    save_file(seeded_weights(case["shapes"]), folder / "model.safetensors")
