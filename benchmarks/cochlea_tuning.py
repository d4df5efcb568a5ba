"""How much of cochlea's agreement with listeners is owed to tuning on the same tests.

Its constants are drawn at random from wide ranges. Each test is then scored with constants chosen on the others: the
best draw, or the geometric mean of the best fifth. `--ablate` shows what each part of the model adds.
"""

import argparse

import numpy as np
import torch
from corpora import add_data_option
from listening_tests import MONO, TESTS, read_test
from tabulate import tabulate
from tqdm import tqdm

from earmetrics._audio.batches import split_batch
from earmetrics._audio.clips import batches, read_clips
from earmetrics.bertscore.scorer import Scorer, Scoring
from earmetrics.extractors.base import ExtractorOptions
from earmetrics.extractors.cochlea import Cochlea, Hearing
from earmetrics.extractors.embedding import rows_of

CPU = torch.device("cpu")
RANGES = {
    "exponent": (0.08, 0.3),
    "floor_db": (40, 80),
    "movements": (1.5, 6.5),
    "movement_gain": (1, 4),
    "middle_gain": (0.1, 1.5),
    "flutter_gain": (3, 20),
    "tonality_gain": (3, 15),
    "pitch_gain": (15, 60),
    "place_gain": (0.2, 1),
    "diffuseness_gain": (0.2, 2),
    "wander_gain": (1, 10),
    "centre": (0.35, 1),
    "radius": (3, 12),
}
ABLATIONS = {
    "no movement": {"movements": 0},
    "no flutter": {"flutter_gain": 0},
    "no tonality": {"tonality_gain": 0},
    "no pitch": {"pitch_gain": 0},
    "no stereo": {"place_gain": 0, "diffuseness_gain": 0, "wander_gain": 0},
}


def drawn(generator):
    values = {name: np.exp(generator.uniform(*np.log(span))) for name, span in RANGES.items()}
    return Hearing(**values | {"movements": round(values["movements"])})


def middle(draws):
    hearing = Hearing(*np.exp(np.log(draws).mean(0)))
    return hearing._replace(movements=round(hearing.movements))


def energies_of(files, rate=None):
    """Slices of the files' indices, with their energies and frames, which no constant changes."""
    cochlea, found, start = Cochlea(None, CPU), [], 0
    for clips in read_clips(zip(split_batch(files, "files", rate=rate)), cochlea.audio_format, CPU):
        for part, batch in batches(clips, cochlea.audio_format, CPU):
            frames = cochlea.frames(batch)
            found.append(([start + index for index in part], cochlea.energies(batch.samples, frames), frames))
        start += len(clips)
    return found


def scores(hearing, energies, pairs, matching=None):
    cochlea, tokens = Cochlea(None, CPU, hearing), {}
    for part, *own in energies:
        tokens.update(zip(part, rows_of(cochlea.tokens(*own)), strict=True))
    scorer = Scorer(ExtractorOptions("cochlea"), Scoring(matching=matching), None)
    return scorer.score([(tokens[a], tokens[b]) for a, b in pairs], CPU)[:, 2].numpy()


def prepared(data, name):
    """A function from constants and a matching to the agreement on this test."""
    test = read_test(data, name)
    files = sorted({*test.generated, *test.references})
    pairs = [(files.index(a), files.index(b)) for a, b in zip(test.generated, test.references, strict=True)]
    energies = energies_of(files)
    return lambda hearing, matching=None: test.agreement(scores(hearing, energies, pairs, matching))


@torch.no_grad()
def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--draws", type=int, default=50)
    parser.add_argument("--ablate", action="store_true")
    arguments = parser.parse_args(argv)
    tests = [prepared(arguments.data, name) for name in TESTS]

    def figures(*options):
        return [agreement(*options) for agreement in tests]

    rows = {"the preset, in sample": figures(Hearing())}
    if arguments.ablate:
        rows["in any order"] = figures(Hearing(), "any")
        rows |= {name: figures(Hearing(**change)) for name, change in ABLATIONS.items()}
    if arguments.draws:
        generator = np.random.default_rng(0)
        draws = [drawn(generator) for _ in range(arguments.draws)]
        table = np.array([figures(hearing) for hearing in tqdm(draws)])
        # Two tables of ratings of the same audio are left out together.
        folders = np.array([file.rpartition("/")[0] for file, _ in TESTS.values()])
        orders = np.argsort(-table @ (folders[:, None] != folders), axis=0).T
        fifths = (middle([draws[k] for k in order[: max(1, len(draws) // 5)]]) for order in orders)
        rows["test left out: the middle of the best fifth"] = [
            agreement(hearing) for agreement, hearing in zip(tests, fifths, strict=True)
        ]
        rows["test left out: the best draw"] = table[orders[:, 0], range(len(tests))]
        rows["no tuning: the mean of all draws"] = table.mean(0)
    mono = len(MONO)
    cells = [[name, *row[:mono], np.mean(row[:mono]), *row[mono:]] for name, row in rows.items()]
    print(tabulate(cells, ["constants", *MONO, "mono mean", *list(TESTS)[mono:]], "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
