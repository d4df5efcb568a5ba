"""`earmetrics calibrate`: the AudioBERTScore settings that agree best with a table of ratings."""

from argparse import Namespace

from earmetrics.calibration import calibrate
from earmetrics.cli.common import choose_device, network_options, print_table
from earmetrics.cli.saving import Report
from earmetrics.functional.bert_score import Scores
from earmetrics.functional.selection import Setting
from earmetrics.ratings import read_ratings


def run(arguments: Namespace) -> int:
    with Report(arguments) as report:
        return _run(arguments, report)


def _run(arguments: Namespace, report: Report) -> int:
    table = read_ratings(arguments.ratings, rating=arguments.rating, root=arguments.root, encoding=arguments.encoding)
    names = ("extractor", "objective", "folds", "trials", "arithmetic", "score_padding")
    options = {name: getattr(arguments, name) for name in names} | network_options(arguments)
    device = choose_device(arguments.device)
    result = calibrate(*table[:3], systems=table.systems, device=device, progress=True, **options)

    print("Pearson / Spearman correlation, with the maximum alone")
    rows = zip(result.sweep.layers, *result.by_layer(), strict=True)
    cells = ([layer, *(f"{a:.3f} / {b:.3f}" for a, b in zip(*both, strict=True))] for layer, *both in rows)
    print_table(cells, ["layer", *Scores._fields])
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
    grid = {"layer": result.sweep.layers, "score": Scores._fields, "p": result.sweep.powers, "lam": result.sweep.lams}
    content = {"pairs": len(table.values), "grid": grid, **{name: getattr(result, name) for name in saved}}
    report.save(result.provenance, content, {"layers": result.plot, "p-lambda": result.plot_map})
    return 0


def _text(setting: Setting) -> str:
    return f"layer={setting.layer!r}, score={setting.score!r}, p={setting.p:g}, lam={setting.lam:.4g}"
