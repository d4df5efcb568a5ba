"""Measure how helical pitch is in each layer of a model."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

import earmetrics
from earmetrics.checks import check_integer
from earmetrics.cli.common import EXTRACTORS, add_network_options, choose_device, network_options, print_table
from earmetrics.cli.report import Report, add_report_options, reporting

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


def define(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=f"facebook/musicgen-small, jukebox-5b, {EXTRACTORS}")
    parser.add_argument("--sound-font", type=Path, help="an .sf2 file (default: built-in additive tones)")
    parser.add_argument("--program", type=int, help="the font's General MIDI program (default: 0, piano)")
    parser.add_argument("--pitches", type=int, nargs=2, default=(48, 83), metavar=("LOWEST", "HIGHEST"))
    parser.add_argument("--bounds", help="a preset of the paper's Table A.1, or fifths")
    parser.add_argument("--refine-trials", type=int, default=0, help="Optuna trials on each layer's best fit")
    parser.add_argument("--surrogates", type=int, default=0, help="draws for the p-values, such as 199")
    add_network_options(parser)
    add_report_options(parser, "helicality")


@reporting
def run(arguments: Namespace, report: Report) -> int:
    check_integer("surrogates", arguments.surrogates, 0)
    if arguments.program is not None and arguments.sound_font is None:
        raise ValueError("--program needs --sound-font.")
    pitches = range(arguments.pitches[0], arguments.pitches[1] + 1)
    options = {"bounds": arguments.bounds, "refine_trials": arguments.refine_trials, **network_options(arguments)}
    metric = earmetrics.Helicality(arguments.model, pitches=pitches, **options).to(choose_device(arguments.device))
    rate = metric.extractor_rate or 0
    if arguments.sound_font:
        clips = earmetrics.notes.sound_font(
            arguments.sound_font, pitches, sample_rate=rate, program=arguments.program or 0
        )
    else:
        clips = earmetrics.notes.additive(pitches, sample_rate=rate)
    for start in tqdm(range(0, len(pitches), 6), unit="batch"):
        metric.update([(clip, rate) for clip in clips[start : start + 6]], pitches[start : start + 6])
    summary = metric.summary(surrogates=arguments.surrogates)

    rows = summary.table()
    shown = [name for name in _COLUMNS if name in rows[0]]
    print_table(([row[name] for name in shown] for row in rows), [_COLUMNS[name] for name in shown])
    print(f"\nBest layer: {summary.best_layer}")
    if summary.p_value is None:
        print("Smooth features with no octave structure score about 0.9; --surrogates 199 adds p-values.")
    plots: dict[str, Callable] = {"helix": summary.plot, "depth": summary.plot_depth}
    report.save(metric.provenance(), {"layers": rows}, plots)
    return 0
