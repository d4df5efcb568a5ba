"""How much of cochlea's agreement with listeners is owed to tuning on the same tests.

Its constants are drawn at random from wide ranges. Each test is then scored with constants chosen on the other five:
the best draw, or the geometric mean of the best fifth. `--ablate` shows what each part of the model adds.
"""

import argparse

import numpy as np
import torch
from baselines import at_rate
from corpora import add_data_option
from listening_tests import TESTS, read_test
from tabulate import tabulate
from tqdm import tqdm

from earmetrics.bertscore.maths import mix_terms, score_terms, unit_length
from earmetrics.extractors.cochlea import Cochlea, Hearing
from earmetrics.extractors.table import EXTRACTORS

CPU = torch.device("cpu")
RANGES = {
    "exponent": (0.08, 0.3),
    "floor_db": (40, 80),
    "movements": (1.5, 8.5),
    "movement_gain": (1, 4),
    "flutter_gain": (3, 20),
    "tonality_gain": (2, 12),
    "centre": (0.35, 1),
    "radius": (2, 12),
}
ABLATIONS = {"no movement": {"movements": 0}, "no flutter": {"flutter_gain": 0}, "no tonality": {"tonality_gain": 0}}


def drawn(generator):
    values = {name: np.exp(generator.uniform(*np.log(span))) for name, span in RANGES.items()}
    return Hearing(**values | {"movements": round(values["movements"])})


def middle(draws):
    hearing = Hearing(*np.exp(np.log(draws).mean(0)))
    return hearing._replace(movements=round(hearing.movements))


def agreement(hearing, test, energies, weighted=True):
    cochlea = Cochlea(None, CPU, hearing)
    tokens = {file: unit_length(cochlea.tokens(clip)) for file, clip in energies.items()}
    importance = cochlea.importance if weighted else lambda _: None
    pairs = zip(test.generated, test.references, strict=True)
    terms = torch.stack([score_terms(tokens[a], tokens[b], [np.inf], "exact", importance)[:, 0] for a, b in pairs])
    return test.agreement(mix_terms(terms, 1, "exact", EXTRACTORS["cochlea"].preset.contrast).f1.numpy())


@torch.no_grad()
def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--ablate", action="store_true")
    arguments = parser.parse_args(argv)
    front_end, tests = Cochlea(None, CPU), []
    for test in (read_test(arguments.data, name) for name in TESTS):
        files = {*test.generated, *test.references}
        tests.append((test, {file: front_end.energies(at_rate([file], 48000)[0]) for file in files}))

    def figures(hearing, **options):
        return [agreement(hearing, *test, **options) for test in tests]

    rows = {"the preset, in sample": figures(Hearing())}
    if arguments.ablate:
        rows |= {name: figures(Hearing(**change)) for name, change in ABLATIONS.items()}
        rows["all tokens weighted equally"] = figures(Hearing(), weighted=False)
    if arguments.draws:
        generator = np.random.default_rng(0)
        draws = [drawn(generator) for _ in range(arguments.draws)]
        table = np.array([figures(hearing) for hearing in tqdm(draws)])
        orders = np.argsort(table - table.sum(1, keepdims=True), axis=0).T  # From the best, without each test.
        fifths = (middle([draws[k] for k in order[: max(1, len(draws) // 5)]]) for order in orders)
        rows["test left out: the middle of the best fifth"] = [
            agreement(hearing, *test) for hearing, test in zip(fifths, tests, strict=True)
        ]
        rows["test left out: the best draw"] = table[orders[:, 0], range(len(tests))]
        rows["no tuning: the mean of all draws"] = table.mean(0)
    cells = [[name, *row, np.mean(row)] for name, row in rows.items()]
    print(tabulate(cells, ["constants", *TESTS, "mean"], "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
