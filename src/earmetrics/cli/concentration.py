"""`earmetrics concentration`: TokenConcentration of a folder of labelled audio."""

import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from earmetrics import TokenConcentration, reconstruct
from earmetrics._audio.decoding import find_audio, lowest_rate
from earmetrics.checks import check_integer
from earmetrics.cli.common import choose_device, network_options, note_ignored, print_table, warn
from earmetrics.cli.saving import Report
from earmetrics.files import comparable
from earmetrics.summaries.token_concentration import TokenConcentrationSummary

_BATCH = 16


def run(arguments: Namespace) -> int:
    with Report(arguments) as report:
        return _run(arguments, report)


def _run(arguments: Namespace, report: Report) -> int:
    check_integer("permutations", arguments.permutations, 0)
    files, ignored = find_audio(arguments.folder)
    note_ignored(ignored)
    # Above the lowest rate some files would be blank, and a classifier would read the label off the rate.
    rate = lowest_rate(files) if arguments.sample_rate is None else arguments.sample_rate
    tokenizer = {"tokenizer": arguments.tokenizer, "sample_rate": rate}
    options = network_options(arguments)
    metric = TokenConcentration(top_k=arguments.top_k, encoding=arguments.encoding, **tokenizer, **options)
    metric.to(choose_device(arguments.device))
    labels = _labels(files, arguments.folder, arguments.pattern)
    names = sorted(set(labels.values()))
    network = metric.provenance()

    left_out = []

    def add(batch: Sequence[Path]) -> None:
        try:
            metric.update(batch, [names.index(labels[file]) for file in batch])
        except (ValueError, OSError) as error:
            if len(batch) == 1:
                warn(error)
                left_out.append(batch[0])
            for file in batch if len(batch) > 1 else ():
                add([file])

    for start in tqdm(range(0, len(files), _BATCH), unit="batch"):
        add(files[start : start + _BATCH])
    used = sorted(set(files) - set(left_out))
    if not used:
        raise ValueError("No file could be read.")
    summary = metric.summary(permutations=arguments.permutations)
    classes = tuple(names[int(number)] for number in summary.classes)
    summary = replace(
        summary, classes=classes, top_positions=dict(zip(classes, summary.top_positions.values(), strict=True))
    )

    _print(summary)
    plots: dict[str, Callable] = {"curve": summary.plot, "classes": summary.plot_classes}
    if arguments.tokenizer != "kmeans":
        plots["reconstruction"] = lambda: reconstruct(used[0], weights=arguments.weights, **tokenizer).plot()
    saved = ("concentration", "area", "accuracy", "majority_accuracy", "baseline", "p_value", "classes", "positions")
    result = {name: getattr(summary, name) for name in (*saved, "top_positions", "curve", "per_class")}
    report.save({"sample_rate": rate, **network}, {"clips": len(used), "left_out": left_out, **result}, plots)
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
    counts = np.bincount(summary.labels).tolist()
    print_table(
        zip(summary.classes, counts, summary.top_positions.values(), strict=True), ["class", "clips", "top position"]
    )
