"""Make four degraded copies of a folder of audio, as systems to compare: noise, a low-pass, MP3 and clipping."""

import argparse
from pathlib import Path

import av
import numpy as np


def with_noise(clip, snr_db, seed=0):
    noise = np.random.default_rng(seed).standard_normal(len(clip)).astype(np.float32)
    return clip + noise * np.sqrt(np.mean(clip**2)) * 10 ** (-snr_db / 20)


def low_passed(clip, rate, hertz):
    spectrum = np.fft.rfft(clip)
    return np.fft.irfft(spectrum * (np.fft.rfftfreq(len(clip), 1 / rate) < hertz), len(clip)).astype(np.float32)


def read(path):
    with av.open(str(path)) as container:
        to_mono = av.AudioResampler("flt", "mono")
        frames = [mono for frame in container.decode(audio=0) for mono in to_mono.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].sample_rate


def write(path, clip, rate, codec="pcm_f32le", bit_rate=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=rate, layout="mono", bit_rate=bit_rate)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(clip[None], np.float32), "flt", "mono")
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("references", type=Path, help="a folder of Ogg, WAV or FLAC files")
    parser.add_argument("output", type=Path, help="where the four new folders go")
    arguments = parser.parse_args(argv)
    files = [file for file in sorted(arguments.references.rglob("*")) if file.suffix in (".ogg", ".wav", ".flac")]
    for seed, file in enumerate(files):
        (clip, rate), name = read(file), file.relative_to(arguments.references).with_suffix(".wav")
        limit = np.abs(clip).max() / 10
        write(arguments.output / "noise-10dB" / name, with_noise(clip, 10, seed), rate)
        write(arguments.output / "lowpass-2kHz" / name, low_passed(clip, rate, 2000), rate)
        write(arguments.output / "clipped" / name, clip.clip(-limit, limit), rate)
        write(arguments.output / "mp3-32k" / name.with_suffix(".mp3"), clip, rate, "libmp3lame", 32000)


if __name__ == "__main__":
    main()
