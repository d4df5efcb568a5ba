"""Other metrics, from their own libraries. Each gives a value for every pair of a `RatedSet`; higher is better."""

from unittest import mock

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from earmetrics._audio.batches import split_batch
from earmetrics._audio.clips import AudioFormat, load_clips


def at_rate(files, rate=16000):
    return load_clips(split_batch(files, "files"), AudioFormat(rate), torch.device("cpu"))


def pairs(rated, rate=16000, mono=True):
    """Through librosa's resampler, as these metrics' users would have it."""
    import librosa

    for files in zip(rated.generated, rated.references, strict=True):
        yield tuple(librosa.load(file, sr=rate, mono=mono)[0] for file in files)


def by_channel(rated, measure):
    """The mean over each pair's channels of a measure of two mono clips at 48 kHz."""
    channels = (zip(*map(np.atleast_2d, pair), strict=True) for pair in pairs(rated, 48000, mono=False))
    return [np.mean([measure(*map(np.ascontiguousarray, both)) for both in own]) for own in channels]


def texts(rated):
    if rated.texts is None:
        raise ValueError("the set has no texts")
    return rated.texts


def warp_q(rated):
    from warpq.core import warpqMetric

    metric, clipped = warpqMetric(n_jobs=1), ([clip.clip(-1, 1) for clip in pair] for pair in pairs(rated))
    # Its voice detector calls `pad` by a name that NumPy 2 dropped.
    with mock.patch.object(np.lib, "pad", np.pad, create=True):
        return [-metric.evaluate(reference, clip, arr_sr=16000)["raw_warpq_score"] for clip, reference in clipped]


def zimtohrli(rated):
    from zimtohrli import Pyohrli

    metric = Pyohrli()
    return by_channel(rated, lambda generated, reference: -metric.distance(reference, generated))


def visqol(rated):
    """In audio mode. It has no answer for a clip that is too short."""
    from visqol import VisqolApi

    metric = VisqolApi()
    metric.create(mode="audio")

    def measure(generated, reference):
        result = attempt(metric.measure_from_arrays, reference.astype(float), generated.astype(float), 48000)
        return np.nan if isinstance(result, str) else result.moslqo

    return by_channel(rated, measure)


def stft_loss(rated):
    """auraloss' defaults at 48 kHz. The shorter clip is padded with silence."""
    from auraloss.freq import MultiResolutionSTFTLoss

    loss = MultiResolutionSTFTLoss()

    def measure(*pair):
        return -loss(*pad_sequence(list(map(torch.from_numpy, pair)), batch_first=True)[:, None, None]).item()

    return by_channel(rated, measure)


@torch.no_grad()
def laion_clap(rated):
    from transformers import ClapModel, ClapProcessor

    captions, name = texts(rated), "laion/clap-htsat-fused"
    model, processor, values = ClapModel.from_pretrained(name).eval(), ClapProcessor.from_pretrained(name), []
    for clip, text in zip(at_rate(rated.generated, 48000), captions, strict=True):
        audio = processor.feature_extractor(clip.numpy(), sampling_rate=48000, return_tensors="pt")
        output = model(**audio, **processor.tokenizer(text, return_tensors="pt"))
        values.append((output.audio_embeds * output.text_embeds).sum().item())
    return values


def uninstallable(reason):
    """A baseline of the paper whose library no longer installs. Its row says so."""

    def refuse(_):
        raise ImportError(reason)

    return refuse


BASELINES = {
    "MCD": uninstallable("mel-cepstral-distance does not install on Python 3.14"),
    "WARP-Q": warp_q,
    "CLAPScore (LAION)": laion_clap,
    **dict.fromkeys(["CLAPScore (MS)", "PAM"], uninstallable("msclap does not install beside transformers 5")),
    "Zimtohrli": zimtohrli,
    "ViSQOL": visqol,
    "STFT loss": stft_loss,
}


def attempt(function, *arguments, **options):
    """A result, or why there is none."""
    try:
        return function(*arguments, **options)
    except Exception as error:  # Each library fails in its own way when it or its weights are missing.
        return f"not run: {type(error).__name__}: {str(error).strip().partition(chr(10))[0][:140]}"


def run_baseline(name, rated):
    values = attempt(BASELINES[name], rated)
    return values if isinstance(values, str) else np.array(values, dtype=float)
