"""Measure how few token positions carry a label."""

import math
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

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
    *("top_positions", "curve", "per_class", "grid", "places", "duplicates", "top_k"),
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
    tokenizers = parser.add_mutually_exclusive_group()
    tokenizers.add_argument(
        "--tokenizer", default="kmeans", help="kmeans, titok-b64, one-d-piece-b, ..., or a codec's hub name or folder"
    )
    tokenizers.add_argument(
        "--tokenizers", nargs="+", metavar="NAME[=WEIGHTS]", help="compare these on the same clips, in one table"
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

    check_integer("permutations", arguments.permutations, 0, 100_000)
    listed = _listed_labels(arguments)
    files = list(listed) if listed else _found_files(arguments.folder)
    # Above the lowest rate some files would be blank, and a classifier would read the label off the rate.
    rate = lowest_rate(files) if arguments.sample_rate is None else arguments.sample_rate
    metrics = {name: earmetrics.TokenConcentration(**options) for name, options in _options(arguments, rate).items()}
    labels = listed or _labels_in_names(files, arguments.folder, arguments.pattern)
    if len(set(labels.values())) < 2:
        raise ValueError(f"A classifier needs two classes, but every file has the label {labels[files[0]]!r}.")
    for metric in metrics.values():
        # A trial clip shows missing weights, and options that do not fit a codec, before they are blamed on a file.
        metric.to(choose_device(arguments.device)).update(torch.zeros(rate), [""])
    used = _update_alike(list(metrics.values()), labels)
    summaries = {name: metric.summary(permutations=arguments.permutations) for name, metric in metrics.items()}

    networks = {name: {"time_bins": m.options.time_bins, **m.provenance()} for name, m in metrics.items()}
    clips = {"clips": len(used), "left_out": [file for file in files if file not in used]}
    if arguments.tokenizers:
        _print_comparison(summaries)
        rows = [{"tokenizer": name, **networks[name], **_saved(summary)} for name, summary in summaries.items()]
        plots = {"curve": partial(_plot_comparison, summaries)}
        report.save({"tokenizer": None, "sample_rate": rate}, {**clips, "tokenizers": rows}, plots)
    else:
        summary, network = summaries[arguments.tokenizer], networks[arguments.tokenizer]
        _print(summary)
        figures = _plots(summary, arguments, min(used), rate)
        report.save({"sample_rate": rate, **network}, {**clips, **_saved(summary)}, figures)
    return 1 if clips["left_out"] else 0


def _options(arguments: Namespace, rate: int) -> dict[str, dict[str, Any]]:
    """Each tokenizer's. An option goes to those that it applies to, or if there are none to all, which refuse it."""
    from earmetrics.concentration.tokenizers.loading import IMAGE_MODELS, IMAGE_TOKENIZERS

    shared = {name: getattr(arguments, name) for name in ("tokenizer", "top_k", "encoding", "seed", "weights")}
    shared["sample_rate"] = rate
    options = {arguments.tokenizer: shared}
    if arguments.tokenizers:
        if arguments.weights:
            raise ValueError("--weights is for one --tokenizer. With --tokenizers, write each as NAME=WEIGHTS.")
        options = {}
        for given in arguments.tokenizers:
            name, _, weights = (given, "", "") if Path(given).is_dir() else given.partition("=")
            options[given] = shared | {"tokenizer": name, "weights": weights or None}
    codecs = [own for own in options.values() if own["tokenizer"] not in IMAGE_TOKENIZERS]
    for own in codecs or options.values():
        time_bins = _CODEC_TIME_BINS if codecs and arguments.time_bins is None else arguments.time_bins
        own.update(time_bins=time_bins, codebooks=arguments.codebooks)
    for own in [own for own in options.values() if own["tokenizer"] in IMAGE_MODELS] or options.values():
        own["dtype"] = network_options(arguments)["dtype"]
    return options


def _update_alike(metrics: Sequence[earmetrics.TokenConcentration], labels: Mapping[Path, str]) -> set[Path]:
    """Give the metrics the files that all of them take, and return those."""

    def update(metric: earmetrics.TokenConcentration, batch: Sequence[Path]) -> None:
        metric.update(batch, [labels[file] for file in batch])

    files, waiting = list(labels), list(metrics)
    filled: list[earmetrics.TokenConcentration] = []
    while waiting:
        metric = waiting.pop(0)
        metric.reset()
        if refused := set(update_with_files(partial(update, metric), files)):
            files = [file for file in files if file not in refused]
            waiting, filled = waiting + filled, []  # The earlier ones hold clips that this one lacks.
        filled.append(metric)
    return set(files)


def _saved(summary: earmetrics.TokenConcentrationSummary) -> dict[str, Any]:
    return {name: getattr(summary, name) for name in _SAVED} | {"held_out": vars(summary.held_out)}


def _plots(summary: earmetrics.TokenConcentrationSummary, arguments: Namespace, file: Path, rate: int) -> dict:
    from earmetrics.concentration.tokenizers.loading import IMAGE_MODELS

    plots: dict[str, Callable] = {"curve": summary.plot, "classes": summary.plot_classes}
    plots |= {"grid": summary.plot_grid, "grid-held-out": partial(summary.plot_grid, evidence="held-out")}
    if arguments.tokenizer in IMAGE_MODELS:
        options = {"tokenizer": arguments.tokenizer, "sample_rate": rate, "weights": arguments.weights}
        plots["reconstruction"] = lambda: earmetrics.reconstruct(file, **options).plot()
    return plots


def _plot_comparison(summaries: Mapping[str, earmetrics.TokenConcentrationSummary]) -> tuple[Any, Any]:
    import matplotlib.pyplot as plt

    figure, (held_out_ax, paper_ax) = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
    for name, summary in summaries.items():
        summary.plot(held_out_ax, label=name, evidence="held-out")
        summary.plot(paper_ax, label=name, evidence="paper")
    held_out_ax.set_title("Held out (the one to compare)")
    paper_ax.set_title("As in the paper")
    return figure, (held_out_ax, paper_ax)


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


def _held_out_share(summary: earmetrics.TokenConcentrationSummary) -> str:
    share, interval = summary.held_out.concentration, summary.held_out.interval or ()
    return _NO_SHARE if math.isnan(share) else "{:.3f} [{:.3f}, {:.3f}]".format(share, *interval)


def _print_comparison(summaries: Mapping[str, earmetrics.TokenConcentrationSummary]) -> None:
    first = next(iter(summaries.values()))
    say(f"{len(first.tokens)} clips in {len(first.classes)} classes\n")
    rows = []
    for name, summary in summaries.items():
        positions = len(summary.positions)
        row = {"tokenizer": name, "top": f"{summary.top_k} of {positions}", "held out": _held_out_share(summary)}
        shuffled = {} if summary.baseline is None else {"shuffled": summary.baseline, "p": summary.p_value}
        shares = {"paper's": summary.concentration, **shuffled, "if equal": summary.top_k / positions}
        accuracies = {"accuracy": summary.accuracy, "majority": summary.majority_accuracy}
        rows.append({**row, **shares, **accuracies, "duplicates": summary.duplicates})
    print_table((list(row.values()) for row in rows), list(rows[0]))
    if len({row["top"] for row in rows}) > 1:
        say("\nShares compare only at the same number of positions. --time-bins and --codebooks set a codec's.")


def _print(summary: earmetrics.TokenConcentrationSummary) -> None:
    rows: list[tuple] = [
        ("clips", len(summary.tokens)),
        *([("- that repeat another, and stay in its fold", summary.duplicates)] if summary.duplicates else []),
        (f"share of the top {summary.top_k} of {len(summary.positions)} positions", ""),
        ("- held out (the one to compare)", _held_out_share(summary)),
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
