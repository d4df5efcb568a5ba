"""Measure how few token positions carry a label."""

import math
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import earmetrics
from earmetrics._utils.files import comparable, find_audio
from earmetrics._utils.messages import note_ignored, warn
from earmetrics.checks import check_integer
from earmetrics.cli.common import (
    add_network_options,
    choose_device,
    network_options,
    print_table,
    say,
    update_with_files,
)
from earmetrics.cli.report import Report, add_report_options, reporting

_CODEC_TIME_BINS = 32
_SAVED = (
    *("concentration", "area", "accuracy", "majority_accuracy", "baseline", "p_value", "classes", "positions"),
    *("top_positions", "curve", "per_class", "grid", "places"),
)
_NO_SHARE, _NOT_RUN = "none: nothing learnt, or too few clips", "not run: add --permutations 39"


def define(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="audio files, by default in one sub-folder for each label")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--pattern", help="a regular expression whose group is the label in a file's name")
    source.add_argument("--labels", type=Path, help="a table of labels, and of files named from the folder")
    parser.add_argument("--file-column", default="file", help="the table's column of files (default: %(default)s)")
    parser.add_argument("--label-column", help="the table's column of labels (default: label, or the only other one)")
    parser.add_argument("--labels-encoding", help="the table's, such as cp1252 (default: UTF-8)")
    parser.add_argument(
        "--tokenizer", default="kmeans", help="kmeans, titok-b64, one-d-piece-b, ..., or a codec's hub name or folder"
    )
    parser.add_argument("--time-bins", type=int, help=f"for a codec: parts of a clip (default: {_CODEC_TIME_BINS})")
    parser.add_argument("--codebooks", type=int, help="for a codec: keep the first so many (default: all)")
    parser.add_argument("--encoding", choices=("onehot", "ordinal"), default="onehot", help="of ids for the classifier")
    parser.add_argument("--top-k", type=int, help="default: 40, or of fewer positions, 40 in every 128")
    parser.add_argument("--sample-rate", type=int, help="the rate to analyse at (default: the files' lowest)")
    parser.add_argument("--permutations", type=int, default=0, help="label shuffles for the baseline, such as 39")
    parser.add_argument("--seed", type=int, default=0, help="of the k-means codebook, the folds and the shuffles")
    add_network_options(parser)
    add_report_options(parser, "concentration")


@reporting
def run(arguments: Namespace, report: Report) -> int:
    import torch

    from earmetrics._audio.decoding import lowest_rate
    from earmetrics.concentration.tokenizers.loading import IMAGE_MODELS, IMAGE_TOKENIZERS

    check_integer("permutations", arguments.permutations, 0, 100_000)
    listed = _listed_labels(arguments)
    files = list(listed) if listed else _found_files(arguments.folder)
    # Above the lowest rate some files would be blank, and a classifier would read the label off the rate.
    rate = lowest_rate(files) if arguments.sample_rate is None else arguments.sample_rate
    tokenizer = {"tokenizer": arguments.tokenizer, "sample_rate": rate}
    options = {name: getattr(arguments, name) for name in ("top_k", "time_bins", "codebooks", "encoding", "seed")}
    is_codec = arguments.tokenizer not in IMAGE_TOKENIZERS
    if is_codec and arguments.time_bins is None:
        options["time_bins"] = _CODEC_TIME_BINS
    metric = earmetrics.TokenConcentration(**options, **tokenizer, **network_options(arguments))
    metric.to(choose_device(arguments.device))
    labels = listed or _labels_in_names(files, arguments.folder, arguments.pattern)
    if len(set(labels.values())) < 2:
        raise ValueError(f"A classifier needs two classes, but every file has the label {labels[files[0]]!r}.")
    if is_codec:
        # Only a run tells how many codebooks it has. Options that do not fit would otherwise be blamed on every file.
        metric.clone().update(torch.zeros(rate), [""])

    left_out = update_with_files(lambda batch: metric.update(batch, [labels[file] for file in batch]), files)
    used = sorted(set(files) - set(left_out))
    summary = metric.summary(permutations=arguments.permutations)

    _print(summary)
    plots: dict[str, Callable] = {"curve": summary.plot, "classes": summary.plot_classes}
    plots |= {"grid": summary.plot_grid, "grid-held-out": partial(summary.plot_grid, evidence="held-out")}
    if arguments.tokenizer in IMAGE_MODELS:
        plots["reconstruction"] = lambda: earmetrics.reconstruct(used[0], weights=arguments.weights, **tokenizer).plot()
    result = {name: getattr(summary, name) for name in _SAVED}
    report.save(
        {"sample_rate": rate, "time_bins": options["time_bins"], **metric.provenance()},
        {"clips": len(used), "left_out": left_out, **result, "held_out": vars(summary.held_out)},
        plots,
    )
    return 1 if left_out else 0


def _found_files(folder: Path) -> list[Path]:
    files, ignored = find_audio(folder)
    note_ignored(ignored)
    return files


def _listed_labels(arguments: Namespace) -> dict[Path, str]:
    """The labels in the table, if there is one."""
    from earmetrics.concentration.label_table import read_labels

    columns = {"label": arguments.label_column, "file": arguments.file_column}
    if arguments.labels is None:
        if arguments.label_column or arguments.labels_encoding or arguments.file_column != "file":
            raise ValueError("--file-column, --label-column and --labels-encoding need --labels.")
        return {}
    found = find_audio(arguments.folder)[0]
    try:
        labels = read_labels(arguments.labels, **columns, root=arguments.folder, encoding=arguments.labels_encoding)
    except ValueError as error:
        # The shared reader of tables knows only the other commands' options.
        message = str(error).replace("(--encoding)", "(--labels-encoding)")
        raise ValueError(message + " Name another with --file-column." * ("has no header" in message)) from None
    if unlisted := sorted(set(found) - set(labels)):
        warn(f"not in {arguments.labels}, and so not used: {len(unlisted)} of the files, such as {unlisted[0]}")
    return labels


def _labels_in_names(files: Sequence[Path], folder: Path, pattern: str | None) -> dict[Path, str]:
    try:
        expression = re.compile(comparable(pattern or r"^([^/]+)/"))
    except re.error as error:
        raise ValueError(f"--pattern is not a regular expression: {error}") from error
    labels = {}
    for file in files:
        match = expression.search(comparable(file.name if pattern else file.relative_to(folder).as_posix()))
        if match is None or match[min(expression.groups, 1)] is None:
            cause = (
                "does not match --pattern"
                if pattern
                else "is in no sub-folder, and neither --pattern nor --labels is given"
            )
            raise ValueError(f"{file} has no label: it {cause}.")
        labels[file] = match[min(expression.groups, 1)]
    return labels


def _print(summary: earmetrics.TokenConcentrationSummary) -> None:
    held_out = summary.held_out
    is_learnt = not math.isnan(held_out.concentration)
    interval = "[{:.3f}, {:.3f}]".format(*held_out.interval or ())
    rows: list[tuple] = [
        ("clips", len(summary.tokens)),
        (f"share of the top {summary.top_k} of {len(summary.positions)} positions", ""),
        ("- held out (the one to compare)", f"{held_out.concentration:.3f} {interval}" if is_learnt else _NO_SHARE),
        ("- as in the paper", summary.concentration),
        ("- the same with shuffled labels", _NOT_RUN if summary.baseline is None else summary.baseline),
        *([] if summary.p_value is None else [("- p-value against those", summary.p_value)]),
        ("- if all were equal", summary.top_k / len(summary.positions)),
        ("area under the paper's curve", summary.area),
        ("held-out accuracy", summary.accuracy),
        ("- of the largest class' label", summary.majority_accuracy),
    ]
    print_table(rows)
    say()
    counts, names = summary.labels.bincount().tolist(), summary.top_positions.values()
    places = (summary.places[name] for name in names)
    print_table(zip(summary.classes, counts, names, places, strict=True), ["class", "clips", "top position", "where"])
