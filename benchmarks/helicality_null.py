"""How often the tests of periodicity give p < 0.05, on features that repeat along pitch and on features that do not."""

import argparse
import zlib

import numpy as np
import torch
from helicality_controls import NEGATIVE, OFF_THE_OCTAVE, POSITIVE, some_pitches
from tabulate import tabulate
from tqdm import tqdm

from earmetrics import Helicality, notes
from earmetrics.functional import helicality_p_value, pitch_periodicity

CONTROLS = NEGATIVE | POSITIVE | OFF_THE_OCTAVE


def rates(name, draws, seed, is_varied):
    """The shares of draws that `helicality_p_value` finds periodic, and `pitch_periodicity` at any of its rates."""
    found = []
    for draw in range(draws):
        generator = np.random.default_rng([seed, zlib.crc32(name.encode()), is_varied, draw])
        pitches = some_pitches(generator) if is_varied else np.array(notes.PITCHES)
        features, options = torch.from_numpy(CONTROLS[name](generator, pitches)), {"pitches": pitches, "seed": draw}
        p_values = helicality_p_value(features, **options), pitch_periodicity(features, **options).p_value.min()
        found.append([bool(p_value < 0.05) for p_value in p_values])
    return np.mean(found, 0)


def model_rates(draws, seed, layers):
    """The shares of models of independent noisy walks with some p < 0.05, before and after the correction."""
    found = []
    for draw in range(draws):
        generator, metric = np.random.default_rng([seed, draw]), Helicality()
        steps, noise = generator.standard_normal((2, 36, layers, generator.integers(4, 33)))
        metric.update(torch.from_numpy(steps.cumsum(0) + generator.uniform(0, 2) * noise), notes.PITCHES)
        summary = metric.summary(seed=draw)
        low, high = summary.null_score.T
        in_band = ((low <= summary.score) & (summary.score <= high)).double().mean()
        found.append([summary.p_value.min() < 0.05, summary.corrected_p_value.min() < 0.05, in_band])
    return np.mean(found, 0)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--layers", type=int, default=12, help="of the models that check the correction")
    arguments = parser.parse_args(argv)
    rows = [
        [name, *(rate for is_varied in (0, 1) for rate in rates(name, arguments.draws, arguments.seed, is_varied))]
        for name in tqdm(CONTROLS, unit="control")
    ]
    headers = ["features", "p-value, C3 to B5", "periodicity, C3 to B5", "p-value, varied", "periodicity, varied"]
    print(tabulate(rows, headers, "github", floatfmt=".1%"), flush=True)
    plain, corrected, in_band = model_rates(arguments.draws, arguments.seed, arguments.layers)
    print(f"\nModels of {arguments.layers} smooth layers with some p < 0.05: {plain:.1%}, corrected {corrected:.1%}.")
    print(f"Their layers whose score is within the null's band: {in_band:.1%}.")


if __name__ == "__main__":
    main()
