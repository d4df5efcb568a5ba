"""Other metrics, from their own libraries. Each gives a value for every pair of a `RatedSet`; higher is better."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile
import torch
from torch.nn.utils.rnn import pad_sequence

from earmetrics._audio.batches import load_clips, split_batch
from earmetrics._audio.clips import AudioFormat

PAM_PROMPTS = ["the sound is clear and clean.", "the sound is noisy and with artifacts."]


def at_rate(files, rate=16000):
    return [clip.samples for clip in load_clips(split_batch(files, "files"), AudioFormat(rate), torch.device("cpu"))]


def pairs(rated, rate=16000):
    """Through librosa's resampler, as these metrics' users would have it: torchaudio's leaves images that they hear."""
    import librosa

    for files in zip(rated.generated, rated.references, strict=True):
        yield tuple(librosa.load(file, sr=rate)[0] for file in files)


def texts(rated):
    if rated.texts is None:
        raise ValueError("the set has no texts")
    return rated.texts


def mcd(rated):
    from mel_cepstral_distance import compare_audio_files

    values = []
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("generated.wav", "reference.wav")]
        for pair in pairs(rated):
            for file, clip in zip(files, pair, strict=True):
                soundfile.write(file, clip.clip(-1, 1), 16000)
            values.append(-compare_audio_files(*files)[0])
    return values


def warp_q(rated):
    from warpq.core import warpqMetric

    metric, clipped = warpqMetric(n_jobs=1), ([clip.clip(-1, 1) for clip in pair] for pair in pairs(rated))
    # Its voice detector calls `pad` by a name that NumPy 2 dropped.
    with mock.patch.object(np.lib, "pad", np.pad, create=True):
        return [-metric.evaluate(reference, clip, arr_sr=16000)["raw_warpq_score"] for clip, reference in clipped]


def zimtohrli(rated):
    from zimtohrli import Pyohrli

    metric = Pyohrli()
    return [-metric.distance(reference, generated) for generated, reference in pairs(rated, rate=48000)]


def visqol(rated):
    """In audio mode. It has no answer for a clip that is too short."""
    from visqol import VisqolApi

    metric, values = VisqolApi(), []
    metric.create(mode="audio")
    for generated, reference in pairs(rated, rate=48000):
        result = attempt(metric.measure_from_arrays, reference.astype(float), generated.astype(float), 48000)
        values.append(np.nan if isinstance(result, str) else result.moslqo)
    return values


def stft_loss(rated):
    """auraloss' defaults at 48 kHz. The shorter clip is padded with silence."""
    from auraloss.freq import MultiResolutionSTFTLoss

    loss = MultiResolutionSTFTLoss()
    batches = (pad_sequence(list(map(torch.from_numpy, pair)), batch_first=True) for pair in pairs(rated, rate=48000))
    return [-loss(*batch[:, None, None]).item() for batch in batches]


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


def microsoft_clap_embeddings(files, prompts):
    from msclap import CLAP

    model = CLAP(version="2023")
    audio = torch.cat([model.get_audio_embeddings([str(file)]) for file in files])
    return model, audio, model.get_text_embeddings(prompts)


def microsoft_clap(rated):
    _, audio, text = microsoft_clap_embeddings(rated.generated, texts(rated))
    return torch.cosine_similarity(audio, text).tolist()


def pam(rated):
    """PAM is not packaged. This is its definition, two opposite prompts, on the library that it is built on."""
    model, audio, text = microsoft_clap_embeddings(rated.generated, PAM_PROMPTS)
    return model.compute_similarity(audio, text).softmax(1)[:, 0].tolist()


BASELINES = {
    "MCD": mcd,
    "WARP-Q": warp_q,
    "CLAPScore (LAION)": laion_clap,
    "CLAPScore (MS)": microsoft_clap,
    "PAM": pam,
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
