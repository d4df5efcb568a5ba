"""The speaker experiment of Okabe, Tanaka and Hariyama on FSDD, for any tokenizers and both encodings."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from corpora import add_data_option, missing_weights, stop_if_missing
from tabulate import tabulate
from tqdm import trange

from earmetrics import TokenConcentration, reconstruct

HEADERS = ["tokenizer", "encoding", "clips", "top 40, held out", "top 40, paper", "shuffled", "p", "area", "accuracy"]


def row(name, encoding, summary):
    held_out = "{:.3f} [{:.3f}, {:.3f}]".format(summary.held_out.concentration, *summary.held_out.interval)
    paper = summary.paper.concentration, summary.baseline, summary.p_value, summary.paper.area
    return [name, encoding, len(summary.tokens), held_out, *paper, summary.accuracy]


def summarise(files, device, permutations, **options):
    metric = TokenConcentration(**options).to(device)
    for start in trange(0, len(files), 50, desc=options["tokenizer"]):
        batch = files[start : start + 50]
        metric.update(batch, [file.name.split("_")[1] for file in batch])
    return metric.summary(permutations=permutations)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizers", nargs="*", default=["kmeans"], metavar="TOKENIZER[=WEIGHTS]")
    add_data_option(parser)
    parser.add_argument("--permutations", type=int, default=19)
    parser.add_argument("--subsets", type=int, nargs="*", default=[120, 600], help="sizes of random subsets")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--output", type=Path, default=Path("results/concentration-paper"))
    arguments = parser.parse_args(argv)
    folder = arguments.data / "fsdd/recordings"
    files = sorted(folder.glob("*.wav"))
    tokenizers = {
        name: {"tokenizer": name, "sample_rate": 8000, "weights": weights or None}
        for name, _, weights in (given.partition("=") for given in arguments.tokenizers)
    }
    missing = [] if files else [f"{folder / '*.wav'}: from Jakobovski/free-spoken-digit-dataset"]
    for name, options in tokenizers.items():
        missing += missing_weights(name, partial(TokenConcentration, **options))
    stop_if_missing(missing)
    arguments.output.mkdir(parents=True, exist_ok=True)
    shuffled = np.random.default_rng(0).permutation(files).tolist()
    subsets = [shuffled[:size] for size in arguments.subsets if size < len(files)]
    rows = []
    for name, options in tokenizers.items():
        for clips in (*subsets, files):
            summary = summarise(clips, arguments.device, arguments.permutations, **options)
            rows.append(row(name, "onehot", summary))
        ordinal = TokenConcentration(encoding="ordinal")
        ordinal.update(summary.tokens, summary.labels)
        rows.append(row(name, "ordinal", ordinal.summary(permutations=arguments.permutations)))
        figures = {"curve": summary.plot(), "classes": summary.plot_classes()}
        for kind, (figure, _) in (figures | {"grid": summary.plot_grid(evidence="held-out")}).items():
            figure.savefig(arguments.output / f"{name}-{kind}.png", dpi=100)
        if name != "kmeans":
            reconstruct(files[0], **options).plot()[0].savefig(arguments.output / f"{name}-decoded.png", dpi=100)
    rows += [["TiTok, paper", "not stated", 3000, "", 0.47], ["One-D-Piece, paper", "not stated", 3000, "", 0.52]]
    print(tabulate(rows, HEADERS, "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
