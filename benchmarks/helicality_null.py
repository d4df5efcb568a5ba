"""How often Helicality's tests give p < 0.05, and which structure it finds, on features with a known answer."""

import argparse
import zlib

import numpy as np
import torch
from helicality_controls import NEGATIVE, OFF_THE_OCTAVE, POSITIVE, between, some_pitches, walk, white_noise
from tabulate import tabulate
from tqdm import tqdm

from earmetrics import Helicality, notes
from earmetrics.functional import helicality_p_value, octave_equivalence, pitch_periodicity
from earmetrics.helix.evidence import Evidence
from earmetrics.helix.features import layers_of
from earmetrics.helix.octaves import structure_families, structures

CONTROLS = NEGATIVE | POSITIVE | OFF_THE_OCTAVE
TESTS = "octave", "any period", "1 to 6 turns"
SHAPES = "helix", "circle", "other period"


def rates(name, draws, seed, is_varied):
    """The shares of draws that each of `TESTS` finds, and that have each of `SHAPES`."""
    found = []
    for draw in range(draws):
        generator = np.random.default_rng([seed, zlib.crc32(name.encode()), is_varied, draw])
        pitches = some_pitches(generator) if is_varied else np.array(notes.PITCHES)
        features, options = torch.from_numpy(CONTROLS[name](generator, pitches)), {"pitches": pitches, "seed": draw}
        p_values = (
            octave_equivalence(features, **options).p_value,
            helicality_p_value(features, **options),
            pitch_periodicity(features, **options).p_value.min(),
        )
        # As in a summary, without the time that its fits take.
        layers = layers_of(features, pitches)
        (structure,) = structures(layers, Evidence(layers, structure_families(pitches), 199, draw))
        found.append([bool(p_value < 0.05) for p_value in p_values] + [structure == shape for shape in SHAPES])
    return np.mean(found, 0)


def summary_of(features, **options):
    metric = Helicality()
    metric.update(torch.from_numpy(features), notes.PITCHES)
    return metric.summary(**options)


def model_rates(draws, seed, layers):
    """For models of independent noisy walks: the shares with some structure, and of layers in the null's band."""
    found = []
    for draw in range(draws):
        generator = np.random.default_rng([seed, draw])
        steps, noise = generator.standard_normal((2, 36, layers, generator.integers(4, 33)))
        summary = summary_of(steps.cumsum(0) + generator.uniform(0, 2) * noise, seed=draw)
        low, high = summary.null_score.T
        in_band = ((low <= summary.score) & (summary.score <= high)).double().mean()
        found.append([set(summary.structure) != {"none"}, in_band])
    return np.mean(found, 0)


def false_gains(draws, seed):
    """The share of models that gain over a control drawn like them: pitch classes in noise or in a walk."""
    found = []
    for draw in range(draws):
        generator = np.random.default_rng([seed, draw])
        model = (walk if draw % 2 else white_noise)(generator, np.array(notes.PITCHES))
        classes = between(generator, 0.5, 3) * generator.standard_normal((12, model.shape[1]))
        both = np.split(model + np.tile(classes, (3, 1)), [model.shape[1] // 2], axis=1)
        found.append(bool(summary_of(both[0]).compare(summary_of(both[1], surrogates=0)).layers))
    return np.mean(found)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--seed", type=int, default=4127)
    parser.add_argument("--layers", type=int, default=12, help="of the models that check the correction")
    arguments = parser.parse_args(argv)
    rows = [
        [name, pitches, *rates(name, arguments.draws, arguments.seed, is_varied)]
        for name in tqdm(CONTROLS, unit="control")
        for is_varied, pitches in enumerate(("C3 to B5", "varied"))
    ]
    print(tabulate(rows, ["features", "pitches", *TESTS, *SHAPES], "github", floatfmt=".1%"), flush=True)
    structured, in_band = model_rates(arguments.draws, arguments.seed, arguments.layers)
    print(f"\nModels of {arguments.layers} smooth layers with some structure: {structured:.1%}.")
    print(f"Their layers whose score is within the null's band: {in_band:.1%}.")
    print(f"Models that gain over a control like them: {false_gains(arguments.draws, arguments.seed):.1%}.")


if __name__ == "__main__":
    main()
