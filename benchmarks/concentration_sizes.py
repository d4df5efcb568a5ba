"""Both shares of TokenConcentration on tokens whose true share is known, at several sizes."""

import argparse

import numpy as np
from tabulate import tabulate

from earmetrics import TokenConcentration

POSITIONS, TOP_K = 128, 8
# The informative positions, and the chance that one of them tells the class.
CASES = {"in 8 positions": (8, 0.8), "in 32 positions": (32, 0.3), "in all, faintly": (128, 0.1), "nowhere": (0, 0)}
SIZES = [(120, 16), (120, 1024), (1200, 16), (1200, 1024)]


def planted(clips, positions, codes, informative, chance, classes=3, seed=0):
    """Uniform noise, in which the first positions hold the class' own code by the given chance."""
    generator = np.random.default_rng(seed)
    tokens, labels = generator.integers(codes, size=(clips, positions)), np.arange(clips) % classes
    tells = generator.random((clips, informative)) < chance
    tokens[:, :informative] = np.where(tells, labels[:, None], tokens[:, :informative])
    return tokens, labels


def trial(clips, codes, informative, chance, seed):
    metric = TokenConcentration(top_k=TOP_K)
    metric.update(*planted(clips, POSITIONS, codes, informative, chance, seed=seed))
    summary = metric.summary()
    return summary.paper.concentration, summary.held_out.concentration, *summary.held_out.interval


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    trials, rows = parser.parse_args(argv).trials, []
    for name, (informative, chance) in CASES.items():
        truth = TOP_K / informative if informative else None
        for clips, codes in SIZES:
            seeds = [(clips, codes, informative, k) for k in range(100, 100 + trials)]
            paper, share, low, high = np.array([trial(clips, codes, informative, chance, s) for s in seeds]).T
            is_learnt = ~np.isnan(share)
            # Where there is nothing to learn, the right answer is no share.
            is_right = (low <= truth) & (truth <= high) if truth else ~is_learnt
            held_out = share[is_learnt].mean() if truth and is_learnt.any() else None
            rows.append([name, truth, clips, codes, paper.mean(), held_out, is_learnt.sum(), is_right.sum()])
    headers = ["the label is", "true share", "clips", "codes", "paper", "held out", "learnt", "right"]
    print(tabulate(rows, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
