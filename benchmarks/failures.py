"""The ways in which generative models fail, done to real speech, singing and sampled instruments, and their mean F1."""

import argparse
from collections import defaultdict

import numpy as np
import soundfile
import soxr
from corpora import add_data_option
from tabulate import tabulate

from earmetrics import notes
from earmetrics.functional import audio_bert_score

RATE = 44100
FONT = "/usr/share/sounds/sf2/TimGM6mb.sf2"
INSTRUMENTS = {"piano": 0, "guitar": 24, "violin": 40, "flute": 73}
TUNE = [60, 62, 64, 65, 67, 69, 67, 64, 72, 71, 69, 65, 64, 62, 60]
MINOR = {64: 63, 69: 68, 71: 70}


def read(file):
    """(channels, time) at `RATE`."""
    samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    return soxr.resample(samples, rate, RATE).T.copy()


def joined(*parts):
    return np.concatenate(parts, -1)


def noisy(clip, snr_db):
    noise = np.random.default_rng(0).standard_normal(clip.shape, dtype=np.float32)
    return clip + noise * clip.std() * 10 ** (-snr_db / 20)


def loudest(clip, seconds):
    """Where the loudest stretch of this length starts and ends."""
    size, energy = round(seconds * RATE), np.square(clip).sum(0).cumsum(dtype=float)
    start = (energy[size:] - energy[:-size]).argmax()
    return start, start + size


def shuffled(clip):
    pieces = np.array_split(clip, round(clip.shape[1] / RATE), 1)
    return joined(*pieces[1::2][::-1], *pieces[::2])


def stuttering(clip):
    start, end = loudest(clip, 0.3)
    return joined(clip[:, :start], np.tile(clip[:, start:end], 8), clip[:, end:])


def looping(clip):
    """Its last loud second comes again and again, for as long as the clip."""
    half = clip.shape[1] // 2
    start, end = loudest(clip[:, half:], 1)
    return joined(clip, np.tile(clip[:, half + start : half + end], round(clip.shape[1] / RATE)))


def with_dropout(clip):
    start, end = loudest(clip, 0.5)
    return joined(clip[:, :start], 0 * clip[:, start:end], clip[:, end:])


def with_click(clip):
    """A millisecond at 30 times the clip's peak."""
    start = clip.shape[1] // 2
    return joined(clip[:, :start] / 30, np.full((len(clip), 44), np.abs(clip).max()), clip[:, start + 44 :] / 30)


CHANGES = {
    "A gain of -20 dB": lambda x: x / 10,
    "A delay of 5 ms": lambda x: np.pad(x, [(0, 0), (220, 0)]),
    "A delay of 1 s": lambda x: np.pad(x, [(0, 0), (RATE, 0)]),
    "Stored at 96 kHz": lambda x: (soxr.resample(x.T, RATE, 96000).T, 96000),
    "Noise at 40 dB SNR": lambda x: noisy(x, 40),
    "Noise at 20 dB SNR": lambda x: noisy(x, 20),
    "One loud click": with_click,
    "A dropout of 0.5 s": with_dropout,
    "A stutter": stuttering,
    "Halves swapped": lambda x: np.roll(x, x.shape[1] // 2, 1),
    "Played twice": lambda x: joined(x, x),
    "Shuffled": shuffled,
    "Cut at half": lambda x: x[:, : x.shape[1] // 2],
    "Ending in a loop": looping,
}
STEREO_CHANGES = {"Channels swapped": lambda x: x[::-1], "Collapsed to mono": lambda x: x.mean(0, keepdims=True)}
TUNE_CHANGES = {
    "A fifth slower": (TUNE, 0.48),
    "One wrong note": ([*TUNE[:6], 68, *TUNE[7:]], 0.4),
    "The minor key": ([MINOR.get(pitch, pitch) for pitch in TUNE], 0.4),
    "Another tune": (np.random.default_rng(0).permutation(TUNE).tolist(), 0.4),
}


def played(program, tune, seconds, font):
    """Each note rings on into the next."""
    sounds = notes.sound_font(font, range(60, 73), program=program, sample_rate=RATE, duration=1).numpy()
    step = round(seconds * RATE)
    fade = np.clip(np.arange(step + RATE // 10, 0, -1) / (RATE / 10), 0, 1)
    clip = np.zeros((1, step * len(tune) + RATE // 10), np.float32)
    for k, pitch in enumerate(tune):
        clip[0, k * step :][: len(fade)] += sounds[pitch - 60, : len(fade)] * fade / 2
    return clip


def pairs(data, font=FONT):
    """Yield the change, the kind of sound, the changed clip and the original."""
    speech = [read(file) for file in sorted(data.glob("listeners/tts/audio/reference/*.flac"))[:4]]
    singing = [read(file) for file in sorted(data.glob("listeners/separation-sisec/audio/*/ref_vocals.flac"))[:4]]
    tunes = [played(program, TUNE, 0.4, font) for program in INSTRUMENTS.values()]
    for kind, clips in {"speech": speech, "singing": singing, "instruments": tunes}.items():
        yield from ((name, kind, change(clip), clip) for name, change in CHANGES.items() for clip in clips)
    for name, (tune, seconds) in TUNE_CHANGES.items():
        for program, clip in zip(INSTRUMENTS.values(), tunes, strict=True):
            yield name, "instruments", played(program, tune, seconds, font), clip
    # Two sources, each 10 dB louder on its own side.
    duets = [np.concatenate([x[:, : 4 * RATE] / x.std() for x in both]) for both in zip(singing, tunes, strict=True)]
    scenes = sorted(data.glob("listeners/binaural-codec/audio/*/REF.flac"))
    stereo = {
        "panned": [np.array([[0.1, 0.03], [0.03, 0.1]], np.float32) @ duet for duet in duets],
        "binaural": [read(file)[:, : 5 * RATE] for file in scenes],
    }
    for kind, clips in stereo.items():
        yield from ((name, kind, change(clip), clip) for name, change in STEREO_CHANGES.items() for clip in clips)


def battery(data, font=FONT, **options):
    """For each change, the mean F1 on each kind of sound."""
    names, kinds, changed, originals = zip(*pairs(data, font), strict=True)
    scores = audio_bert_score(changed, originals, extractor="cochlea", sample_rate=RATE, **options).f1
    found = defaultdict(lambda: defaultdict(list))
    for name, kind, score in zip(names, kinds, scores.tolist(), strict=True):
        found[name][kind].append(score)
    return {name: {kind: np.mean(own) for kind, own in by_kind.items()} for name, by_kind in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--font", default=FONT, help="a General MIDI sound font")
    arguments = parser.parse_args()
    ordered, unordered = (battery(arguments.data, arguments.font, matching=name) for name in ("ordered", "any"))
    columns = dict.fromkeys(kind for kinds in ordered.values() for kind in kinds)
    rows = []
    for name, kinds in ordered.items():
        means = {"mean": np.mean([*kinds.values()]), "mean in any order": np.mean([*unordered[name].values()])}
        rows.append({"change": name, **columns, **kinds, **means})
    print(tabulate(rows, "keys", "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
