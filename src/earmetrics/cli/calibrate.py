"""Find the AudioBERTScore settings that agree best with listeners."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import earmetrics
from earmetrics.cli.common import EXTRACTORS, add_scoring_options, print_table, say, scoring_options
from earmetrics.cli.report import Report, add_report_options, reporting

_SCORES = ("precision", "recall", "f1")


def define(parser: ArgumentParser) -> None:
    parser.add_argument("ratings", type=Path, help="a table with the columns generated, reference and a rating")
    parser.add_argument("--rating", help="the rating's column, if there are several")
    parser.add_argument("--encoding", help="the table's, such as cp1252 (default: UTF-8, or its byte-order mark's)")
    parser.add_argument("--root", type=Path, help="the folder that file names start from (default: the table's)")
    parser.add_argument("--extractor", action="append", help=f"{EXTRACTORS}; repeat it to compare (default: ast)")
    add_scoring_options(parser)
    parser.add_argument(
        "--objective",
        choices=("pearson", "spearman", "within-reference"),
        default="pearson",
        help="the correlation to maximise",
    )
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--trials", type=int, default=40, help="Optuna trials after the grid")
    add_report_options(parser, "calibrate")


@reporting
def run(arguments: Namespace, report: Report) -> int:
    table = earmetrics.read_ratings(
        arguments.ratings, rating=arguments.rating, root=arguments.root, encoding=arguments.encoding
    )
    search = {name: getattr(arguments, name) for name in ("objective", "folds", "trials")}
    options: dict[str, Any] = search | scoring_options(arguments) | {"extractor": arguments.extractor or "ast"}
    result = earmetrics.calibrate(
        table.generated, table.references, table.values, systems=table.systems, progress=True, **options
    )

    for each in (*result.others[::-1], result):
        _print(each)
    say(result.verdict)

    grid = {"layer": result.sweep.layers, "score": _SCORES, "p": result.sweep.powers, "lam": result.sweep.lams}
    content = {"pairs": len(table.values), "grid": grid, **_saved(result, "pearson", "spearman", "verdict")}
    content["others"] = [other.provenance | _saved(other) for other in result.others]
    report.save(
        result.provenance, content, {"layers": result.plot, "p-lambda": result.plot_map, "scores": result.plot_scores}
    )
    return 0


def _saved(result: earmetrics.Calibration, *more: str) -> dict[str, Any]:
    names = ("chosen", "best", "cross_validated", "in_sample", "preset", "preset_agreement", "gain", "fold_settings")
    return {name: getattr(result, name) for name in (*names, *more)}


def _print(result: earmetrics.Calibration) -> None:
    say(f"{result.provenance['extractor']}: Pearson / Spearman correlation, with the maximum alone")
    rows = zip(result.sweep.layers, *result.by_layer(), strict=True)
    cells = ([layer, *(f"{a:.3f} / {b:.3f}" for a, b in zip(*both, strict=True))] for layer, *both in rows)
    print_table(cells, ["layer", *_SCORES])
    say(f"\nPreset: {result.preset}\nTuned:  {result.best}")
    say("Folds:  " + "\n        ".join(map(str, result.fold_settings)) + "\n")
    figures = {
        "preset": result.preset_agreement,
        "tuned, out of sample": result.cross_validated,
        "tuned, in sample": result.in_sample,
    }
    headers = ["", "Pearson", "Spearman", "within reference", "per system"]
    print_table(([name, *row] for name, row in figures.items()), headers)
    say()
