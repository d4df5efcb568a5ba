"""Measure how few token positions carry a label."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import earmetrics
from earmetrics._utils.files import comparable, find_audio
from earmetrics._utils.messages import note_ignored
from earmetrics.checks import check_integer
from earmetrics.cli.common import add_network_options, choose_device, network_options, print_table, update_with_files
from earmetrics.cli.report import Report, add_report_options, reporting


def define(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="audio files, in one sub-folder for each label")
    parser.add_argument("--pattern", help="a regular expression whose group is the label in a file's name")
    parser.add_argument("--tokenizer", default="kmeans", help="kmeans, titok-b64, one-d-piece-b, ...")
    parser.add_argument("--encoding", choices=("onehot", "ordinal"), default="onehot")
    parser.add_argument("--top-k", type=int, default=40)
    parser.add_argument("--sample-rate", type=int, help="the rate to analyse at (default: the files' lowest)")
    parser.add_argument("--permutations", type=int, default=0, help="label shuffles for the baseline, such as 39")
    add_network_options(parser)
    add_report_options(parser, "concentration")


@reporting
def run(arguments: Namespace, report: Report) -> int:
    from earmetrics._audio.decoding import lowest_rate

    check_integer("permutations", arguments.permutations, 0)
    files, ignored = find_audio(arguments.folder)
    note_ignored(ignored)
    # Above the lowest rate some files would be blank, and a classifier would read the label off the rate.
    rate = lowest_rate(files) if arguments.sample_rate is None else arguments.sample_rate
    tokenizer = {"tokenizer": arguments.tokenizer, "sample_rate": rate}
    options = network_options(arguments)
    metric = earmetrics.TokenConcentration(top_k=arguments.top_k, encoding=arguments.encoding, **tokenizer, **options)
    metric.to(choose_device(arguments.device))
    labels = _labels(files, arguments.folder, arguments.pattern)
    names = sorted(set(labels.values()))

    left_out = update_with_files(
        lambda batch: metric.update(batch, [names.index(labels[file]) for file in batch]), files
    )
    used = sorted(set(files) - set(left_out))
    summary = metric.summary(permutations=arguments.permutations)
    classes = tuple(names[int(number)] for number in summary.classes)
    summary = replace(
        summary, classes=classes, top_positions=dict(zip(classes, summary.top_positions.values(), strict=True))
    )

    _print(summary)
    plots: dict[str, Callable] = {"curve": summary.plot, "classes": summary.plot_classes}
    if arguments.tokenizer != "kmeans":
        plots["reconstruction"] = lambda: earmetrics.reconstruct(used[0], weights=arguments.weights, **tokenizer).plot()
    saved = ("concentration", "area", "accuracy", "majority_accuracy", "baseline", "p_value", "classes", "positions")
    result = {name: getattr(summary, name) for name in (*saved, "top_positions", "curve", "per_class")}
    report.save(
        {"sample_rate": rate, **metric.provenance()}, {"clips": len(used), "left_out": left_out, **result}, plots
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


def _print(summary: "earmetrics.TokenConcentrationSummary") -> None:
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
