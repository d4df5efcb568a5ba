"""Tables 2 to 4 and Figures 5 to 10 of Yagi and Takamichi, for any supported models, beside the paper's values."""

import argparse
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from corpora import missing_files, missing_weights, stop_if_missing
from tabulate import tabulate

from earmetrics import Helicality, notes

# Table 2: layer, score, r0, h_pitch, r_slope, omega, h0, t0, axis.
TABLE_2 = {
    "jukebox-5b": (55, 2.689, 1.771, 0.095, -0.025, 1.008, -1.588, 0.238, (0.999, -0.046, -0.028)),
    "jukebox-middle": (41, 1.803, 2.026, 0.094, -0.050, -1.023, -1.545, -0.103, (-0.976, 0.180, 0.124)),
    "jukebox-bottom": (36, 1.058, 1.147, 0.102, -0.006, 1.058, -1.866, -4.313, (1.000, -0.015, 0.007)),
    "jukebox-1b-lyrics": (56, 1.726, 1.599, 0.083, -0.025, 0.996, -1.515, -3.059, (0.992, 0.039, 0.119)),
    "musicgen-large": (37, 0.892, 1.401, 0.088, -0.039, -0.567, -1.557, 5.430, (-0.982, -0.002, -0.189)),
    "musicgen-medium": (37, 0.717, 1.424, 0.061, -0.036, 0.525, -1.102, -0.367, (0.620, -0.728, -0.293)),
    "musicgen-small": (16, 1.025, 1.532, 0.088, -0.026, -1.041, -1.482, 3.998, (0.998, 0.049, -0.035)),
}
# Tables 3 and 4: mean, standard deviation, minimum and maximum over layers.
TABLES_3_AND_4 = {
    "jukebox-5b": ((0.942, 0.039, 0.757, 0.974), (0.968, 0.051, 0.695, 0.999)),
    "jukebox-middle": ((0.965, 0.016, 0.900, 0.988), (0.979, 0.020, 0.883, 0.999)),
    "jukebox-bottom": ((0.977, 0.010, 0.951, 0.992), (0.987, 0.010, 0.962, 0.999)),
    "jukebox-1b-lyrics": ((0.944, 0.079, 0.338, 0.986), (0.956, 0.134, 0.035, 0.999)),
    "musicgen-large": ((0.762, 0.182, 0.241, 0.963), (0.906, 0.143, 0.120, 1.000)),
    "musicgen-medium": ((0.440, 0.308, 0.013, 0.924), (0.330, 0.261, 0.012, 0.996)),
    "musicgen-small": ((0.923, 0.050, 0.757, 0.961), (0.985, 0.021, 0.913, 1.000)),
}
JUKEBOX_WINDOWS = {"jukebox-5b": 2**20, "jukebox-1b-lyrics": 786432, "jukebox-middle": 2**18, "jukebox-bottom": 2**16}
PARAMETERS = ("score", "r0", "h_pitch", "r_slope", "omega", "h0", "t0")


def measure(model, weights, font, arguments):
    name = Path(model).name
    bounds = name if arguments.paper_bounds and name in TABLE_2 else None
    metric = Helicality(model, weights=weights or None, sample_rate=44100, bounds=bounds).to(arguments.device)
    # The paper gives Jukebox one window of audio. It does not say how it fills one; the note is struck once a second.
    sound = {"sample_rate": 44100, "duration": JUKEBOX_WINDOWS[name] / 44100 if name in JUKEBOX_WINDOWS else 4}
    metric.update(notes.sound_font(font, **sound) if font else notes.additive(**sound), notes.PITCHES)
    return metric.summary(surrogates=arguments.surrogates)


def print_tables(results):
    rows = []
    for (name, sound), summary in results.items():
        best = summary.table()[summary.layers.index(summary.best_layer)]
        axis = tuple(round(x, 3) for x in best["axis"])
        periodic = (
            f"{sum(shape != 'none' for shape in summary.structure)} of {len(summary.layers)}"
            if summary.structure
            else ""
        )
        tritones = int(((summary.turns_per_octave - 2).abs() < 0.2).sum())
        extras = best["turns_per_octave"], best["octave_strength"], periodic, tritones
        rows.append([name, sound, best["layer"], *(best[key] for key in PARAMETERS), axis, *extras])
    in_paper = [name for name in TABLE_2 if any(key[0] == name for key in results)]
    rows += [[name, "paper", *TABLE_2[name]] for name in in_paper]
    headers = ["model", "sound", "layer", *PARAMETERS, "axis", "turns/octave", "octave strength", "periodic layers"]
    headers.append("layers with 2 ± 0.2 turns")
    print("Table 2: the best layer\n", tabulate(rows, headers, "github", floatfmt=".3f"), sep="\n")
    for k, field in enumerate(("pitch_correlation", "first_component_alignment")):
        values = {key: np.abs(getattr(summary, field).numpy()) for key, summary in results.items()}
        rows = [[*key, *(f(x) for f in (np.nanmean, np.nanstd, np.nanmin, np.nanmax))] for key, x in values.items()]
        rows += [[name, "paper", *TABLES_3_AND_4[name][k]] for name in in_paper]
        table = tabulate(rows, ["model", "sound", "mean", "sd", "min", "max"], "github", floatfmt=".3f")
        print(f"\nTable {3 + k}: {field.replace('_', ' ')} over layers\n", table, sep="\n")
    print("\nVerdicts\n", *(f"{name}, {sound}: {x.verdict}" for (name, sound), x in results.items()), sep="\n")


def save_figures(results, folder):
    folder.mkdir(parents=True, exist_ok=True)
    names = ("figures-5-to-7-score", "figure-8-radius", "figure-9-pitch-correlation")
    score, radius, correlation = panels = [plt.subplots(figsize=(7.5, 4.4), layout="constrained")[1] for _ in names]
    for (name, sound), summary in results.items():
        label = f"{name}, {sound}"
        if name in TABLE_2:
            layers = 72 if "jukebox" in name else 24 if "small" in name else 48
            score.plot(TABLE_2[name][0] / layers, TABLE_2[name][1], "k*")
            score.annotate(f" {name}, paper", (TABLE_2[name][0] / layers, TABLE_2[name][1]), fontsize="small")
        summary.plot_depth(score, label=label, normalise=True)
        summary.plot_radius(radius, label=label)
        summary.plot_pitch_correlation(correlation, label=label, normalise=True)
        # The heights are the paper's Figure 10.
        own = {"helix": summary.plot, "heights": summary.plot_height, "periodicity": summary.plot_periodicity}
        for kind, plot in own.items():
            figure, _ = plot(label=label)
            figure.savefig(folder / f"{kind}-{name}-{sound}.png", dpi=100)
            plt.close(figure)
    for ax, name in zip(panels, names, strict=True):
        ax.figure.savefig(folder / f"{name}.png", dpi=100)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL[=WEIGHTS]")
    parser.add_argument("--sound-fonts", type=Path, nargs="+", default=[None], help="default: additive tones")
    parser.add_argument("--paper-bounds", action="store_true", help="Table A.1's, for the paper's models")
    parser.add_argument("--surrogates", type=int, default=199)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--output", type=Path, default=Path("results/helicality-paper"))
    arguments = parser.parse_args(argv)
    models = [given.partition("=")[::2] for given in arguments.models]
    missing = missing_files(filter(None, arguments.sound_fonts), "any source of General MIDI sound fonts")
    for model, weights in models:
        missing += missing_weights(model, partial(Helicality, model, weights=weights or None, sample_rate=44100))
    stop_if_missing(missing)
    results = {
        (Path(model).name, font.stem if font else "additive"): measure(model, weights, font, arguments)
        for model, weights in models
        for font in arguments.sound_fonts
    }
    print_tables(results)
    save_figures(results, arguments.output)
    return results


if __name__ == "__main__":
    main()
