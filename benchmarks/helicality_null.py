"""How often Helicality's p-value is under 0.05: on features with no periodicity, and on planted helices."""

import argparse

import numpy as np
import torch
from helix_peers import synthetic
from tabulate import tabulate

from earmetrics.functional import helicality, helicality_p_value


def draws(kind, count, dim, surrogates):
    """Scores and p-values. Of many helices, those with the lowest scores from 1.5 up are kept: the hardest cases."""
    strengths = np.random.default_rng(0).uniform(0.05, 0.5, count * (6 if kind == "helix" else 1))
    features = torch.from_numpy(np.stack([synthetic(kind, k, dim, strength=s) for k, s in enumerate(strengths)], 1))
    scores = helicality(features)
    order = scores.argsort()
    kept = order[scores[order] >= 1.5][:count] if kind == "helix" else order
    p_values = [helicality_p_value(features[:, k], surrogates=surrogates, seed=int(k)) for k in kept]
    return scores[kept], torch.stack(p_values)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--dims", type=int, nargs="+", default=[768, 16])
    parser.add_argument("--surrogates", type=int, default=199)
    arguments = parser.parse_args()
    rows = []
    for dim in arguments.dims:
        for kind in ("noise", "walk", "noisy-walk", "helix"):
            scores, p = draws(kind, arguments.draws, dim, arguments.surrogates)
            rows.append([kind, dim, len(p), scores.mean(), scores.min(), scores.max(), (p < 0.05).float().mean()])
    headers = ["features", "dim", "draws", "mean score", "lowest", "highest", "p < 0.05"]
    print(tabulate(rows, headers, "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
