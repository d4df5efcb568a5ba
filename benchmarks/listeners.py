"""Every metric's agreement with the listeners of nine public tests, with 95% intervals.

Each metric's scores are saved as they come, so a second run takes seconds. Delete the folder to start afresh.
"""

import argparse
from pathlib import Path

import numpy as np
from baselines import BASELINES, attempt, run_baseline
from corpora import add_data_option
from listening_tests import MONO, TESTS, read_test
from tabulate import tabulate

from earmetrics import calibrate

EXTRACTORS = ["cochlea", "openai/whisper-tiny", "facebook/wav2vec2-base-960h", "ast"]
PEERS = ["Zimtohrli", "ViSQOL", "STFT loss"]


def layer_scores(extractor, test, device):
    """The default layer's scores, then each layer's, under the extractor's other defaults."""
    grid = {"powers": [], "lams": [], "trials": 0, "folds": 2}
    result = calibrate(test.generated, test.references, test.ratings, extractor=extractor, device=device, **grid)
    layers = [result.preset.layer, *result.sweep.layers]
    return np.stack([result.sweep.scores(result.preset._replace(layer=layer)) for layer in layers])


def scores_of(metric, name, test, arguments):
    """(rows, pairs), or why there are none."""
    file = arguments.scores / f"{metric.rpartition('/')[2]}-{name}.npy"
    if not file.exists():
        values = (
            run_baseline(metric, test) if metric in BASELINES else attempt(layer_scores, metric, test, arguments.device)
        )
        if isinstance(values, str):
            return values
        np.save(file, values)
    return np.atleast_2d(np.load(file))


def cell(value, resampled):
    return "{:.2f} [{:.2f}, {:.2f}]".format(value, *np.nanquantile(resampled, [0.025, 0.975]))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--metrics", nargs="+", default=EXTRACTORS + PEERS, help="extractors, and names of baselines")
    parser.add_argument("--tests", nargs="+", default=list(TESTS), choices=TESTS)
    parser.add_argument("--scores", type=Path, default=Path("results/listeners"))
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args(argv)
    arguments.scores.mkdir(parents=True, exist_ok=True)
    tests = {name: read_test(arguments.data, name) for name in arguments.tests}
    rows, layer_rows, notes = [], [], []
    for metric in arguments.metrics:
        scores = []
        for name, test in tests.items():
            if isinstance(values := scores_of(metric, name, test, arguments), str):
                notes.append(f"{metric}: {values}")
                break
            if missing := np.isnan(values[0]).sum():
                notes.append(f"{metric}: no answer on {missing} pairs of {name}")
            scores.append((test, values))
        else:
            figures = np.array([[test.agreement(row) for row in values] for test, values in scores]).T
            resampled = [test.resampled(values[0]) for test, values in scores]
            mono = [name in MONO for name in tests]
            mean = cell(figures[0, mono].mean(), np.array(resampled)[mono].mean(0)) if any(mono) else ""
            rows.append([metric, *map(cell, figures[0], resampled, strict=True), mean])
            layer_rows += [[metric, k, *row, row.mean()] for k, row in enumerate(figures[1:], 1) if len(figures) > 2]
    print(tabulate(rows, ["metric", *tests, "mono mean"], "github"), "", *notes, "", sep="\n")
    print(tabulate(layer_rows, ["extractor", "layer", *tests, "mean"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
