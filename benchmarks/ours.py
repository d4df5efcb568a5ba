"""earmetrics' side of the jobs in speed.py. Each function returns `(work, 1)`, like those of peers.py.

`work` runs twice and the second run is timed, so each run gets audio that no cache has seen.
"""

import itertools

import numpy as np
import soundfile
import torch
from peers import audio_files

import earmetrics
from earmetrics import functional, midi


def audio_bert_score(folder, device, model, layer, interface, weights=None, dtype="float32", second_epoch=False):
    sides = [[soundfile.read(file, dtype="float32") for file in files] for files in audio_files(folder)]
    options = {"extractor": model, "layer": layer, "weights": weights, "dtype": getattr(torch, dtype)}
    options["sample_rate"] = sides[0][0][1]
    generated, references = ([torch.from_numpy(clip.T).to(device) for clip, _ in side] for side in sides)
    metric, runs = earmetrics.AudioBERTScore(**options).to(device), itertools.count()
    step = 4 if device == "cpu" else 64

    def work():
        preds, target = generated, references
        if next(runs) == 0:
            preds, target = [0.9 * x for x in preds[:4]], [(1 if second_epoch else 0.9) * x for x in target[:4]]
        if interface == "function":
            return functional.audio_bert_score(preds, target, **options).f1.tolist()
        if interface == "calibrate" and len(preds) > 4:
            return earmetrics.calibrate(preds, target, np.arange(len(preds)), extractor=model, weights=weights).best
        metric.reset()
        for start in range(0, len(preds), step):
            metric.update(preds[start : start + step], target[start : start + step])
        return metric.summary().scores.f1.tolist()

    return work, 1


def computed(metric, *batch):
    metric.reset()
    metric.update(*batch)
    return metric.compute().item()


def helicality(folder, device, interface):
    features, metric = torch.from_numpy(np.load(folder / "features.npy")).to(device), earmetrics.Helicality().to(device)
    if interface == "function":
        return lambda: functional.helicality(features).max().item(), 1
    return lambda: computed(metric, features, range(48, 84)), 1


def helicality_of_notes(folder, device, model, interface):
    clips = torch.from_numpy(np.load(folder / "notes.npy")).to(device)
    metric = earmetrics.Helicality(model, pitches=range(len(clips))).to(device)
    return lambda: computed(metric, clips, range(len(clips))), 1


def concentration(folder, device, interface):
    batch = [torch.from_numpy(np.load(folder / f"{name}.npy")).to(device) for name in ("tokens", "labels")]
    if interface == "function":
        return lambda: functional.token_concentration(*batch).item(), 1
    return lambda: computed(earmetrics.TokenConcentration().to(device), *batch), 1


def concentration_of_audio(folder, device, interface, rate):
    files = sorted(folder.glob("*/*.wav"))
    metric = earmetrics.TokenConcentration(tokenizer="kmeans", sample_rate=rate).to(device)
    return lambda: computed(metric, files, [int(file.parent.name) for file in files]), 1


def titok(folder, device, interface, weights):
    files = sorted(folder.glob("*/*.wav"))
    metric = earmetrics.TokenConcentration(tokenizer="titok-b64", sample_rate=8000, weights=weights).to(device)

    def work():
        metric.update(files, [0] * len(files))
        return metric.metric_state["tokens"][-1].sum().item()

    return work, 1


def cp_word(folder, device, interface):
    files = sorted(folder.glob("*.mid"))
    if interface == "function":
        return lambda: sum(len(midi.encode(file, "measure")) for file in files), 1
    return lambda: computed(earmetrics.EncodingLength("measure").to(device), files), 1


def throughput(folder, device, interface, windows):
    ids = torch.zeros(windows, 512, 16, dtype=torch.long, device=device)
    metric = earmetrics.EncodingThroughput().to(device)

    def work():
        for _ in range(1000):
            with metric.timing(ids):
                pass
        return metric.compute().item()

    return work, 1
