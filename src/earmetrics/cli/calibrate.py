"""Find the AudioBERTScore settings that agree best with listeners."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import earmetrics
from earmetrics.cli.common import add_scoring_options, print_table, scoring_options
from earmetrics.cli.report import Report, add_report_options, reporting


def define(parser: ArgumentParser) -> None:
    parser.add_argument("ratings", type=Path, help="a table with the columns generated, reference and a rating")
    parser.add_argument("--rating", help="the rating's column, if there are several")
    parser.add_argument("--encoding", help="the table's, such as cp1252 (default: UTF-8, or its byte-order mark's)")
    parser.add_argument("--root", type=Path, help="the folder that file names start from (default: the table's)")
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
    options = search | scoring_options(arguments)
    result = earmetrics.calibrate(
        table.generated, table.references, table.values, systems=table.systems, progress=True, **options
    )
    scores = earmetrics.functional.Scores._fields

    print("Pearson / Spearman correlation, with the maximum alone")
    rows = zip(result.sweep.layers, *result.by_layer(), strict=True)
    cells = ([layer, *(f"{a:.3f} / {b:.3f}" for a, b in zip(*both, strict=True))] for layer, *both in rows)
    print_table(cells, ["layer", *scores])
    print(f"\nBest:   {_text(result.best)}\nPreset: {_text(result.preset)}")
    print("Folds:  " + "\n        ".join(map(_text, result.fold_settings)) + "\n")
    figures = {
        "best, cross-validated": result.cross_validated,
        "best, in sample": result.in_sample,
        "preset": result.preset_agreement,
    }
    print_table(
        ([name, *row] for name, row in figures.items()), ["", "Pearson", "Spearman", "within reference", "per system"]
    )

    saved = (
        "best",
        "cross_validated",
        "in_sample",
        "preset",
        "preset_agreement",
        "fold_settings",
        "pearson",
        "spearman",
    )
    grid = {"layer": result.sweep.layers, "score": scores, "p": result.sweep.powers, "lam": result.sweep.lams}
    content = {"pairs": len(table.values), "grid": grid, **{name: getattr(result, name) for name in saved}}
    report.save(result.provenance, content, {"layers": result.plot, "p-lambda": result.plot_map})
    return 0


def _text(setting: "earmetrics.Setting") -> str:
    return f"layer={setting.layer!r}, score={setting.score!r}, p={setting.p:g}, lam={setting.lam:.4g}"
