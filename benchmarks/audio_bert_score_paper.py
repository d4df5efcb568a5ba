"""AudioBERTScore and other metrics against listeners: the tables of Kishi et al."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from baselines import BASELINES, at_rate, attempt, run_baseline
from corpora import missing_weights, stop_if_missing
from rated_sets import SETS, missing_from_set, read_set
from tabulate import tabulate

from earmetrics import AudioBERTScore, calibrate
from earmetrics._utils.statistics import pearson, spearman
from earmetrics.bertscore.calibration.sweep import Setting

AST_SAMPLES = 400 + 1023 * 160  # The authors' code ignores what follows.
# Pearson and Spearman for OVL, then for REL. The Clotho figures are printed in the PMLR paper; the PAM ones are read
# off its plots, but for the last two rows, which the poster prints.
PAPER = {
    "clotho": {
        ("ast", 13, "f1", 106, 1): (0.426, 0.395, 0.339, 0.317),
        ("ast", 13, "f1", 106, 0): (0.420, 0.346, 0.392, 0.335),
        ("ast", 13, "f1", 106, -3.5): (0.374, 0.332, 0.375, 0.354),
        ("atst-frame", 10, "recall", 106, 1): (0.366, 0.362, 0.256, 0.250),
        ("byol-a", "global", "recall", 106, 1): (0.055, 0.045, 0.116, 0.121),
        "MCD": (0.158, 0.112, 0.059, 0.031),
        "WARP-Q": (0.027, 0.052, 0.045, 0.013),
        "PAM": (0.403, 0.417, 0.147, 0.143),
        "CLAPScore (LAION)": (0.218, 0.221, 0.361, 0.339),
        "CLAPScore (MS)": (0.199, 0.213, 0.130, 0.128),
    },
    "pam": {
        ("ast", 13, "f1", 106, 1): (0.368, 0.397, 0.490, 0.515),
        ("ast", 13, "precision", 106, 1): (0.374, 0.398, 0.465, 0.484),
        ("ast", 13, "recall", 106, 1): (0.326, 0.349, 0.466, 0.487),
        ("ast", 13, "f1", 1, 0): (0.231, 0.247, 0.259, 0.257),
        ("ast", 13, "f1", 10, 0): (0.329, 0.357, 0.423, 0.447),
        ("ast", 13, "f1", 50, 0): (0.359, 0.388, 0.477, 0.503),
        ("ast", 13, "f1", 100, 0): (0.397, 0.417, 0.520, 0.543),
        ("ast", 13, "f1", 150, 0): (0.374, 0.401, 0.487, 0.506),
        ("ast", 13, "f1", 100, -3): (0.420, 0.428, 0.541, 0.563),
        ("ast", 13, "f1", 100, -4): (0.420, 0.429, 0.542, 0.565),
        ("ast", 13, "f1", 100, -5): (0.275, 0.433, 0.302, 0.567),
        ("ast", 13, "f1", 106, -3.5): None,
        ("atst-frame", 10, "recall", 106, 1): (0.244, 0.298, 0.291, 0.343),
        ("atst-frame", 10, "f1", 106, 1): (0.248, 0.308, 0.274, 0.323),
        ("byol-a", "global", "recall", 106, 1): (0.080, 0.077, 0.187, 0.196),
        "PAM": (0.595, 0.604, 0.529, 0.556),
        "CLAPScore (LAION)": (0.337, 0.323, 0.487, 0.475),  # The poster does not say which CLAP.
    },
}


def correlations(values, rated):
    if isinstance(values, str):
        return values
    scored = np.isfinite(values)
    figures = [f(values[scored], ratings[scored]) for ratings in rated.ratings.values() for f in (pearson, spearman)]
    return as_text(figures) + ("" if scored.all() else f" ({scored.sum()} pairs)")


def as_text(figures):
    return " ".join(f"{x:.3f}" for x in figures or ())


def paper_table(paper, rated, extractors, baselines, device):
    rows = []
    for name, weights in extractors.items():
        audio = [at_rate(files) for files in (rated.generated, rated.references)]
        audio = [[clip[: AST_SAMPLES if name == "ast" else None] for clip in side] for side in audio]
        options = {"extractor": name, "weights": weights, "sample_rate": 16000, "device": device, "progress": True}
        options["score_padding"] = True  # As published, under both arithmetics.
        grid = {"powers": (1, 10, 50, 100, 150), "lams": (-5, -4, -3.5, -3, 0), "trials": 0, "folds": 2}
        results = [
            attempt(calibrate, *audio, rated.ratings["REL"], arithmetic=arithmetic, **options, **grid)
            for arithmetic in ("exact", "reference")
        ]
        if isinstance(results[0], str):
            rows.append([name, results[0]])
            continue
        for setting in [Setting(*key[1:]) for key in paper if key[0] == name] or [results[0].preset]:
            label = f"{name}, layer {setting.layer}, {setting.score}, "
            label += "max" if setting.lam == 1 else f"p={setting.p:g}, lam={setting.lam:g}"
            ours = [r if isinstance(r, str) else correlations(r.sweep.scores(setting), rated) for r in results]
            rows.append([label, *ours, as_text(paper.get((name, *setting)))])
    rows += [[name, correlations(run_baseline(name, rated), rated), "", as_text(paper.get(name))] for name in baselines]
    print("Each cell: Pearson and Spearman for OVL, then for REL. Distances are negated.\n")
    print(
        tabulate(
            [row + [""] * (4 - len(row)) for row in rows], ["metric", "ours", "reference arithmetic", "paper"], "github"
        )
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("root", type=Path, help="the set's folder")
    parser.add_argument("--extractors", nargs="+", default=["ast", "atst-frame", "byol-a"], metavar="NAME[=WEIGHTS]")
    parser.add_argument("--baselines", nargs="*", choices=BASELINES, default=list(BASELINES)[:5])
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args(argv)
    extractors = {name: weights or None for name, _, weights in (text.partition("=") for text in arguments.extractors)}
    missing = missing_from_set(arguments.set, arguments.root)
    for name, weights in extractors.items():
        missing += missing_weights(name, partial(AudioBERTScore, name, weights=weights))
    stop_if_missing(missing)
    rated = read_set(arguments.set, arguments.root)
    print(f"{len(rated.generated)} pairs; the paper has {SETS[arguments.set].pairs}")
    paper_table(PAPER[arguments.set], rated, extractors, arguments.baselines, arguments.device)


if __name__ == "__main__":
    main()
