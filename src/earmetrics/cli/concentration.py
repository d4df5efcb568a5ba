"""`earmetrics concentration`: TokenConcentration of a folder of labelled audio."""

import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import soundfile
import torch
from tqdm import tqdm

from earmetrics.audio import AUDIO_SUFFIXES, load_clips
from earmetrics.checks import check_integer
from earmetrics.cli.common import Report, choose_device, network_options, note_ignored, print_table, warn
from earmetrics.extractors.checkpoints import provenance
from earmetrics.extractors.holder import Holder
from earmetrics.files import comparable, find_files
from earmetrics.functional.token_concentration import Study, concentration_options
from earmetrics.summaries.token_concentration import TokenConcentrationSummary
from earmetrics.tokenizers.reconstruction import round_trip
from earmetrics.tokenizers.registry import tokenizer_recipe
from earmetrics.tokenizers.titok import TiTok

_BATCH = 16


def run(arguments: Namespace) -> int:
    report, device = Report(arguments), choose_device(arguments.device)
    options = concentration_options(arguments.top_k, arguments.encoding)
    check_integer("permutations", arguments.permutations, 0)
    files, ignored = find_files(arguments.folder, AUDIO_SUFFIXES)
    note_ignored(ignored)
    labels = _labels(files, arguments.folder, arguments.pattern)
    rate = arguments.sample_rate or _lowest_rate(files)
    recipe = tokenizer_recipe(arguments.tokenizer, rate, top_k=options.top_k, **network_options(arguments))
    tokenizer = Holder(recipe).get(device)

    def load(file: Path) -> torch.Tensor:
        return load_clips([(str(file), file)], rate, tokenizer.audio_format, device)[0]

    used, rows, clips = [], [], []
    for file in tqdm(files, unit="file"):
        try:
            clips.append(load(file))
            used.append(file)
        except (ValueError, OSError) as error:
            warn(error)
        if clips and (len(clips) == _BATCH or file == files[-1]):
            rows.append(tokenizer.rows(clips))
            clips = []
    if not used:
        raise ValueError("No file could be read.")
    names = {name: k for k, name in enumerate(sorted({labels[file] for file in used}))}
    study = Study(recipe.tokens(torch.cat(rows)), torch.tensor([names[labels[file]] for file in used]), options)
    summary = TokenConcentrationSummary.of(study, recipe.positions, arguments.permutations, list(names))

    _print(summary)
    plots: dict[str, Callable] = {"curve": summary.plot, "classes": summary.plot_classes}
    if isinstance(tokenizer, TiTok):
        plots["reconstruction"] = lambda: round_trip(tokenizer, load(used[0])).plot()
    saved = ("concentration", "area", "accuracy", "majority_accuracy", "baseline", "p_value", "classes", "positions")
    result = {name: getattr(summary, name) for name in (*saved, "top_positions", "curve", "per_class")}
    left_out = sorted(set(files) - set(used))
    report.save(
        {"sample_rate": rate, **provenance(tokenizer.files, recipe.dtype)},
        {"clips": len(used), "left_out": left_out, **result},
        plots,
    )
    return 1 if left_out else 0


def _labels(files: Sequence[Path], folder: Path, pattern: str | None) -> dict[Path, str]:
    try:
        expression = re.compile(comparable(pattern or r"^([^/]+)/"))
    except re.error as error:
        raise ValueError(f"--pattern is not a regular expression: {error}") from error
    labels = {}
    for file in files:
        match = expression.search(comparable(file.name if pattern else file.relative_to(folder).as_posix()))
        if match is None or match[min(expression.groups, 1)] is None:
            cause = "does not match --pattern" if pattern else "is in no sub-folder, and no --pattern is given"
            raise ValueError(f"{file} has no label: it {cause}.")
        labels[file] = match[min(expression.groups, 1)]
    if len(set(labels.values())) < 2:
        raise ValueError(f"A classifier needs two classes, but every file has the label {labels[files[0]]!r}.")
    return labels


def _lowest_rate(files: Sequence[Path]) -> int:
    """Above it some files would be blank, and a classifier would read the label off the sample rate."""
    rates = []
    for file in files:
        with suppress(soundfile.LibsndfileError), soundfile.SoundFile(file) as sound:  # Reported when it is read.
            rates.append(sound.samplerate)
    return min(rates, default=16000)


def _print(summary: TokenConcentrationSummary) -> None:
    rows: list[tuple] = [
        ("clips", len(summary.tokens)),
        (f"share of the top {summary.top_k} of {len(summary.positions)} positions", summary.concentration),
        ("  if all were equal", summary.top_k / len(summary.positions)),
        ("  with shuffled labels", "not run: add --permutations 39" if summary.baseline is None else summary.baseline),
        *([] if summary.p_value is None else [("  p-value", summary.p_value)]),
        ("area under the curve", summary.area),
        ("held-out accuracy", summary.accuracy),
        ("  of the largest class' label", summary.majority_accuracy),
    ]
    print_table(rows)
    print()
    counts = summary.labels.bincount().tolist()
    print_table(
        zip(summary.classes, counts, summary.top_positions.values(), strict=True), ["class", "clips", "top position"]
    )
