"""Features that repeat along pitch, and features that do not. Each takes a generator, which draws its settings too."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from earmetrics import notes

TUNING_SHAPES = {
    "Gaussian": lambda z: np.exp(-(z**2) / 2),
    "box": lambda z: 1.0 * (np.abs(z) < 1),
    "triangle": lambda z: (1 - np.abs(z)).clip(0),
    "Mexican hat": lambda z: (1 - z**2) * np.exp(-(z**2) / 2),
    "raised cosine": lambda z: 1 + np.cos(np.pi * z.clip(-1, 1)),
    "Laplace": lambda z: np.exp(-np.abs(z)),
    "Cauchy": lambda z: 1 / (1 + z**2),
    "sigmoid": np.tanh,
    "skewed": lambda z: z.clip(0) * np.exp(-z.clip(0)),
}


def between(generator, low, high):
    """A number whose logarithm is uniform."""
    return low * (high / low) ** generator.random()


def some_pitches(generator):
    """25 to 61 semitones from a lowest note of C2 to G3. One draw in three loses a fifth of its inner pitches."""
    pitches = generator.integers(36, 56) + np.arange(generator.integers(25, 62))
    lost = generator.choice(pitches[1:-1], len(pitches) // 5 * (generator.random() < 1 / 3), replace=False)
    return np.setdiff1d(pitches[pitches <= 100], lost)


def white_noise(generator, pitches):
    return generator.standard_normal((len(pitches), round(between(generator, 16, 1024))))


def walk(generator, pitches):
    return white_noise(generator, range(128)).cumsum(0)[pitches]


def noisy_walk(generator, pitches):
    features = walk(generator, pitches)
    return features + between(generator, 0.5, 3) * generator.standard_normal(features.shape)


def few_smooth_directions(generator, pitches):
    """Two to eight smooth random curves, spread over the dimensions of white noise."""
    noise, count = white_noise(generator, pitches), generator.integers(2, 9)
    curves = gaussian_filter1d(generator.standard_normal((128, count)), between(generator, 1, 6), axis=0)
    return noise + curves[pitches] / curves.std() @ generator.standard_normal((count, noise.shape[1]))


def tuning_curves(generator, pitches, shape):
    """Units of one width, 0.5 to 16 semitones, whose centres are evenly spaced or random."""
    count, ends = round(between(generator, 32, 512)), (pitches[0] - 12, pitches[-1] + 12)
    centres = np.linspace(*ends, count) if generator.random() < 0.5 else generator.uniform(*ends, count)
    return TUNING_SHAPES[shape]((pitches[:, None] - centres) / between(generator, 0.5, 16))


def pure_tone_spectra(generator, pitches, is_mel):
    rate = int(generator.choice([22050, 24000, 32000, 44100]))
    return _spectra(generator, notes.additive(pitches, sample_rate=rate, harmonics=1, duration=0.3), rate, is_mel)


def planted_helix(generator, pitches, background, turns, rise=1):
    """In each dimension its radius is 0.7 to 3 times the noise, or the walk's step. Its rate is one of `turns`."""
    features = background(generator, pitches)
    angle = generator.choice(turns) * np.pi / 6 * pitches
    shape = np.stack([np.cos(angle), np.sin(angle), rise * (pitches - pitches.mean()) / pitches.std()], 1)
    return features + between(generator, 0.7, 3) * shape @ generator.standard_normal((3, features.shape[1]))


def chroma(generator, pitches):
    import librosa

    clips = notes.additive(pitches, sample_rate=22050, harmonics=int(generator.integers(1, 13)), duration=0.3).numpy()
    return librosa.feature.chroma_stft(y=clips, n_fft=int(generator.choice([2048, 4096])), tuning=0).mean(-1)


def shepard_tones(generator, pitches):
    """Mel spectra of partials an octave apart, under a bell that stays put or follows the pitch a little."""
    rate, partials = 22050, pitches[:, None] % 12 + np.arange(12, 120, 12)
    centres = generator.uniform(60, 80) + generator.uniform(0, 0.3) * (pitches[:, None] - pitches.mean())
    levels = np.exp(-(((partials - centres) / generator.uniform(10, 24)) ** 2) / 2)
    phases = 2 * np.pi * 440 * 2 ** ((partials[..., None] - 69) / 12) * np.arange(6000) / rate
    return _spectra(generator, (levels[:, None] @ np.sin(phases))[:, 0] / 4, rate, is_mel=True)


def log_cqt(generator, pitches):
    """Of tones with 5 to 20 harmonics, at 12, 24 or 36 bins an octave, with a floor 50 to 90 dB under the peak."""
    import librosa

    harmonics, bins = int(generator.integers(5, 21)), int(generator.choice([12, 24, 36]))
    clips = notes.additive(pitches, sample_rate=22050, harmonics=harmonics, duration=0.6).numpy()
    spectra = np.abs(librosa.cqt(clips, fmin=librosa.note_to_hz("C2"), n_bins=7 * bins, bins_per_octave=bins))
    return librosa.amplitude_to_db(spectra, top_db=generator.uniform(50, 90)).mean(-1)


def _spectra(generator, clips, rate, is_mel):
    """Magnitudes, or decibels with a floor 40 to 100 dB under the peak; 32 to 160 mel bands."""
    import librosa

    size = int(generator.choice([1024, 2048, 4096]))
    power = np.abs(librosa.stft(np.asarray(clips), n_fft=size)) ** 2
    if is_mel:
        power = librosa.filters.mel(sr=rate, n_fft=size, n_mels=int(generator.integers(32, 161))) @ power
    if generator.random() < 0.25:
        return np.sqrt(power).mean(-1)
    return librosa.power_to_db(power, top_db=generator.uniform(40, 100)).mean(-1)


def _with(function, *options):
    return lambda generator, pitches: function(generator, pitches, *options)


NEGATIVE = {
    "white noise": white_noise,
    "walk": walk,
    "noisy walk": noisy_walk,
    "a few smooth directions in noise": few_smooth_directions,
    **{f"tuning curves, {shape}": _with(tuning_curves, shape) for shape in TUNING_SHAPES},
    "mel spectra of pure tones": _with(pure_tone_spectra, True),
    "linear spectra of pure tones": _with(pure_tone_spectra, False),
}
POSITIVE = {
    "helix in noise": _with(planted_helix, white_noise, [1]),
    "helix in a walk": _with(planted_helix, walk, [1]),
    "circle in noise": _with(planted_helix, white_noise, [1], 0),
    "2 or 3 turns in noise": _with(planted_helix, white_noise, [2, 3]),
    "2 or 3 turns in a walk": _with(planted_helix, walk, [2, 3]),
    "chroma": chroma,
    "mel spectra of Shepard tones": shepard_tones,
    "log-CQT of harmonic tones": log_cqt,
}
_OTHER_TURNS = 12 / np.array([5, 7, 8, 9, 10, 11])
OFF_THE_OCTAVE = {
    "period of 5 or 7 to 11 in noise": _with(planted_helix, white_noise, _OTHER_TURNS),
    "period of 5 or 7 to 11 in a walk": _with(planted_helix, walk, _OTHER_TURNS),
}
