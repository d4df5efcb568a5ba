"""Correlations on coded speech, and three possible reasons for their size: delay, bandwidth and references."""

from statistics import median_low

import numpy as np
import soundfile
import torch
from baselines import at_rate, attempt, run_baseline
from scipy.signal import correlate, fftconvolve
from tabulate import tabulate

from earmetrics import calibrate
from earmetrics._utils.statistics import group_means, pearson, within_groups
from earmetrics.bertscore.calibration.sweep import Setting, Sweep, agreement
from earmetrics.functional import audio_bert_score


def show(title, rows, headers):
    rows = [row + [None] * (len(headers) - len(row)) for row in rows]
    cells = [[f"{x:.2f}" if isinstance(x, float) else x for x in row] for row in rows]
    print(f"\n{title}\n", tabulate(cells, headers, "github", disable_numparse=True), sep="\n")


def figures(result):
    return [*(f"{e.value:.2f} [{e.low:.2f}, {e.high:.2f}]" for e in result[:3]), result.per_system]


def delay(generated, reference):
    """In samples, from the envelopes: a vocoder does not keep the waveform."""
    a, b = (np.sqrt(fftconvolve(x.numpy() ** 2, np.hanning(240), "same").clip(0)) for x in (generated, reference))
    return int(correlate(a - a.mean(), b - b.mean()).argmax()) - len(b) + 1


def high_band_db(clip, rate):
    power = torch.fft.rfft(clip).abs().square()
    return 10 * (power[round(len(clip) * 8500 / rate) :].sum() / power.sum()).log10().item()


def study(rated, extractors, baselines, device):
    (ratings,) = rated.ratings.values()
    references = np.unique(list(map(str, rated.references)), return_inverse=True)[1]
    names, systems = np.unique(rated.systems, return_inverse=True)
    rate = soundfile.info(rated.references[0]).samplerate
    generated, target = at_rate(rated.generated, rate), at_rate(rated.references, rate)
    delays = np.array(list(map(delay, generated, target)))
    aligned = [clip.roll(-shift) for clip, shift in zip(generated, delays, strict=True)]
    lost = np.array([high_band_db(b, rate) - high_band_db(a, rate) for a, b in zip(generated, target, strict=True)])
    wide = group_means(lost, systems)[systems] < 10

    def between(values):
        return float(1 - within_groups(values, references).var() / values.var())

    def causes(values):
        same_band = np.unique(references * 2 + wide, return_inverse=True)[1]
        inside = pearson(within_groups(values, same_band), within_groups(ratings, same_band))
        return [between(values), float(pearson(values, ratings)), float(inside)]

    correlations, layers, reasons, means = [], [], [], {}
    for name, weights in extractors.items():
        options = {"extractor": name, "weights": weights}
        result = attempt(
            calibrate, generated, target, ratings, systems=systems, sample_rate=rate, device=device, **options
        )
        if isinstance(result, str):
            correlations.append([name, result])
            continue
        # The default must stay the plain maximum and F1, so only the layer is chosen.
        by_layer = np.stack([result.sweep.scores(Setting(k, "f1", 106.0, 1.0)) for k in result.sweep.layers])
        plain = Sweep(
            torch.from_numpy(by_layer)[:, None, :, None, None].expand(-1, -1, -1, 2, 2),
            result.sweep.layers,
            [106.0],
            [1.0],
            "exact",
        )
        held_out, chosen = plain.cross_validate(ratings, references, 5, "pearson", 0)
        layer = median_low(setting.layer for setting in chosen)
        means[name] = values = by_layer[result.sweep.layers.index(layer)]
        correlations += [
            [f"{name}, layer {layer}", *figures(agreement(values, ratings, references, systems))],
            ["… layer cross-validated", *figures(agreement(held_out, ratings, references, systems))],
            ["… all settings cross-validated", *figures(result.cross_validated)],
        ]
        layers.append(
            [name, [setting.layer for setting in chosen], " ".join(f"{r:.2f}" for r in pearson(by_layer, ratings))]
        )
        # Played at 16 kHz, 24 kHz audio is slower and lower, and all of its band reaches the network.
        variants = (
            audio_bert_score([x.to(device) for x in preds], target, layer=layer, sample_rate=at, **options).f1.cpu()
            for preds, at in ((aligned, rate), (generated, 16000))
        )
        reasons.append([name, *causes(values), *(float(pearson(f1.double().numpy(), ratings)) for f1 in variants)])
    for name in baselines:
        values = run_baseline(name, rated)
        if isinstance(values, str):
            correlations.append([name, values])
        else:
            correlations.append([name, *figures(agreement(values, ratings, references, systems))])
            reasons.append([name, *causes(values)])
    correlations.append(["energy kept above 8.5 kHz", *figures(agreement(-lost, ratings, references, systems))])

    show(
        "Correlation with listeners", correlations, ["metric", "Pearson", "Spearman", "within reference", "per system"]
    )
    show("Layers, with the maximum and F1", layers, ["model", "each fold's choice", "Pearson by layer"])
    columns = group_means(np.stack([ratings, delays / rate * 1000, lost]), systems)
    scores = [[f"{x:.3f}" for x in group_means(values, systems)] for values in means.values()]
    rows = list(map(list, zip(names, *columns, *scores, strict=True)))
    show("Systems", rows, ["system", "rating", "delay, ms", "lost above 8.5 kHz, dB", *means])
    headers = [
        "metric",
        "variance between references",
        "Pearson",
        "within reference and bandwidth",
        "delay removed",
        "whole band heard",
    ]
    show("Causes", [["ratings", between(ratings)], *reasons], headers)
