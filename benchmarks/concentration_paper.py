"""The speaker experiment of Okabe, Tanaka and Hariyama on FSDD, for any tokenizers and both encodings."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from corpora import add_data_option
from tabulate import tabulate
from tqdm import trange

from earmetrics import TokenConcentration, reconstruct


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizers", nargs="*", default=["kmeans"], metavar="TOKENIZER[=WEIGHTS]")
    add_data_option(parser)
    parser.add_argument("--permutations", type=int, default=99)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--output", type=Path, default=Path("results/concentration-paper"))
    arguments = parser.parse_args(argv)
    arguments.output.mkdir(parents=True, exist_ok=True)
    files = sorted((arguments.data / "fsdd/recordings").glob("*.wav"))
    speakers, labels = np.unique([file.name.split("_")[1] for file in files], return_inverse=True)
    rows = []
    for name, _, weights in (given.partition("=") for given in arguments.tokenizers):
        options = {"tokenizer": name, "sample_rate": 8000, "weights": weights or None}
        tokenizing = TokenConcentration(**options).to(arguments.device)
        for start in trange(0, len(files), 50, desc=name):
            tokenizing.update(files[start : start + 50], labels[start : start + 50])
        tokenized = tokenizing.summary()
        for encoding in ("onehot", "ordinal"):
            metric = TokenConcentration(encoding=encoding)
            metric.update(tokenized.tokens, tokenized.labels)
            summary = metric.summary(permutations=arguments.permutations)
            summary = replace(summary, positions=tokenized.positions, classes=tuple(speakers))
            figures = summary.concentration, summary.baseline, summary.p_value, summary.area, summary.accuracy
            rows.append([name, encoding, len(files), *figures])
            summary.plot()[0].savefig(arguments.output / f"{name}-{encoding}-curve.png", dpi=100)
            summary.plot_classes()[0].savefig(arguments.output / f"{name}-{encoding}-classes.png", dpi=100)
        if name != "kmeans":
            reconstruct(files[0], **options).plot()[0].savefig(arguments.output / f"{name}-decoded.png", dpi=100)
    rows += [["TiTok, paper", "not stated", 3000, 0.47], ["One-D-Piece, paper", "not stated", 3000, 0.52]]
    headers = ["tokenizer", "encoding", "clips", "top 40", "shuffled", "p", "area", "held-out accuracy"]
    print(tabulate(rows, headers, "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
