"""`earmetrics helicality`: play notes to a model and fit a helix to each layer."""

from argparse import Namespace
from collections.abc import Callable

import torch
from tqdm import tqdm

from earmetrics import notes
from earmetrics.checks import check_integer
from earmetrics.cli.common import choose_device, network_options, print_table
from earmetrics.cli.saving import Report
from earmetrics.extractors.checkpoints import provenance
from earmetrics.extractors.holder import Holder
from earmetrics.extractors.registry import extractor_recipe
from earmetrics.functional.helicality import fit_options, layered
from earmetrics.summaries.helicality import HelicalitySummary

_COLUMNS = {
    "layer": "layer",
    "score": "score",
    "p_value": "p",
    "explained": "explained",
    "triple": "PCs",
    "turns_per_octave": "turns/oct",
    "omega": "omega",
    "r0": "r0",
    "r_slope": "r_slope",
    "h0": "h0",
    "h_pitch": "h_pitch",
    "t0": "t0",
    "pitch_correlation": "axis~pitch",
    "first_component_alignment": "axis~PC1",
}


def run(arguments: Namespace) -> int:
    with Report(arguments) as report:
        return _run(arguments, report)


def _run(arguments: Namespace, report: Report) -> int:
    device = choose_device(arguments.device)
    options = fit_options(arguments.bounds, arguments.refine_trials)
    check_integer("surrogates", arguments.surrogates, 0)
    if arguments.program is not None and arguments.sound_font is None:
        raise ValueError("--program needs --sound-font.")
    recipe = extractor_recipe(arguments.model, score_padding=False, **network_options(arguments))
    extractor = Holder(recipe).get(device)
    pitches, rate = range(arguments.pitches[0], arguments.pitches[1] + 1), extractor.audio_format.sample_rate or 0
    if arguments.sound_font:
        clips = notes.sound_font(arguments.sound_font, pitches, sample_rate=rate, program=arguments.program or 0)
    else:
        clips = notes.additive(pitches, sample_rate=rate)
    pooled = [extractor.pool(batch.to(device).unbind()) for batch in tqdm(clips.split(6), unit="batch")]
    means = layered(torch.cat([features for features, _ in pooled])).transpose(0, 1)
    summary = HelicalitySummary.of(means, torch.tensor(pitches), pooled[0][1], options, arguments.surrogates)

    rows = summary.table()
    shown = [name for name in _COLUMNS if name in rows[0]]
    print_table(([row[name] for name in shown] for row in rows), [_COLUMNS[name] for name in shown])
    print(f"\nBest layer: {summary.best_layer}")
    if summary.p_value is None:
        print("Smooth features with no octave structure score about 0.9; --surrogates 199 adds p-values.")
    plots: dict[str, Callable] = {"helix": summary.plot, "depth": summary.plot_depth}
    report.save(provenance(extractor.files, recipe.dtype), {"layers": rows}, plots)
    return 0
