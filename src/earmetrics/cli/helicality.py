"""Test whether a model's layers hear octaves, beside controls, and measure how helical they are."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tqdm import tqdm

import earmetrics
from earmetrics._utils.files import comparable
from earmetrics._utils.messages import warn
from earmetrics.checks import NotEnoughDataError, check_integer
from earmetrics.cli.common import (
    EXTRACTORS,
    add_network_options,
    choose_device,
    network_options,
    print_table,
    say,
    update_with_files,
)
from earmetrics.cli.report import Report, add_report_options, reporting

if TYPE_CHECKING:  # They need torch, which `--help` does not.
    from earmetrics import HelicalitySummary, OctaveGain

_BATCH = 6
_COLUMNS = {
    "layer": "layer",
    "structure": "structure",
    "octave_strength": "octave",
    "octave_p_value": "octave p",
    "score": "score",
    "explained": "explained",
    "triple": "PCs",
    "turns_per_octave": "turns/oct",
    "omega": "omega",
    "r0": "r0",
    "r_slope": "r_slope",
    "h0": "h0",
    "h_pitch": "h_pitch",
    "t0": "t0",
    "pitch_correlation": "axis~pitch",
    "first_component_alignment": "axis~PC1",
}
_FLAGS = {"omega_on_bound": "omega on bound", "radius_crosses_zero": "radius crosses 0"}


def define(parser: ArgumentParser) -> None:
    parser.add_argument("model", nargs="+", help=f"one or more of facebook/musicgen-small, jukebox-5b, {EXTRACTORS}")
    sounds = parser.add_argument_group("sounds", "Built-in additive tones by default. Each model hears each sound.")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    sounds.add_argument("--sound-font", type=Path, **repeated, help="an .sf2 file; repeat it for several")
    sounds.add_argument(
        "--program", type=int, **repeated, help="a General MIDI program (default: 0, piano); repeatable"
    )
    sounds.add_argument("--duration", type=float, help="seconds of each synthesised note (default: 4)")
    sounds.add_argument("--notes", type=Path, metavar="FOLDER", help="recorded notes, one in each file")
    sounds.add_argument("--pattern", help="a regular expression whose group is the pitch in a name (default: NSynth's)")
    sounds.add_argument(
        "--instrument",
        **repeated,
        help="an instrument of --notes, or a family such as guitar; repeatable (default: all)",
    )
    sounds.add_argument("--pitches", type=int, nargs=2, default=(48, 83), metavar=("LOWEST", "HIGHEST"))
    parser.add_argument("--bounds", help="a preset of the paper's Table A.1, fifths, or like omega=0.2:1.57,r0=1:2")
    parser.add_argument("--refine-trials", type=int, default=0, help="Optuna trials on each layer's best fit")
    parser.add_argument("--surrogates", type=int, default=199, help="draws for the p-values (default: %(default)s)")
    parser.add_argument(
        "--no-controls", dest="controls", action="store_false", help="play no pure tones, and run no spectrogram"
    )
    add_network_options(parser)
    add_report_options(parser, "helicality")


class _Sound(NamedTuple):
    """`play` gives a metric the notes, but for any files to skip, and returns the files that it left out."""

    name: str
    play: Callable[..., list[Path]]


class _Run(NamedTuple):
    """One model on one sound. `control` is a spectrogram of the same notes, and `gain` is the model's over it."""

    names: dict[str, str]
    network: dict[str, Any]
    left_out: list[Path]
    summary: HelicalitySummary
    control: HelicalitySummary | None
    gain: OctaveGain | None

    @property
    def name(self) -> str:
        return ", ".join(self.names.values())

    def record(self) -> dict[str, Any]:
        gain = self.gain and {name: x.tolist() if hasattr(x, "tolist") else x for name, x in vars(self.gain).items()}
        verdicts = {"verdict": self.summary.verdict, "beside_spectrogram": gain}
        return self.names | verdicts | {"left_out": self.left_out} | self.network


@reporting
def run(arguments: Namespace, report: Report) -> int:
    _check(arguments)
    pitches = range(arguments.pitches[0], arguments.pitches[1] + 1)
    options = {"bounds": _bounds(arguments.bounds), "refine_trials": arguments.refine_trials}
    options |= {"pitches": pitches, **network_options(arguments)}
    # All are made first, so that a misspelled name stops the command before any work. Each loads when it is played to.
    metrics = {model: earmetrics.Helicality(model, **options) for model in arguments.model}
    sounds, device = _sounds(arguments, pitches), choose_device(arguments.device)

    runs: list[_Run] = []
    pure_runs: list[_Run] = []
    for model in list(metrics):
        metric = metrics.pop(model).to(device)
        network, listen = metric.provenance(), partial(_listen, model, metric, arguments)
        runs += (own := [listen(sound) for sound in sounds])
        # A pure tone shares nothing with its octave, so any structure that it shows is the model's own.
        if heard := {pitch for run in own if run.control for pitch in run.summary.pitches.tolist()}:
            audible = sorted(pitch for pitch in heard if 440 * 2 ** ((pitch - 69) / 12) < _rate(metric) / 2)
            pure = partial(earmetrics.notes.additive, harmonics=1, **_length(arguments))
            pure_runs.append(listen(_Sound("pure tones", partial(_play_synthesised, pure, audible))))

    # An option that is given once is saved as that value, not as a list.
    repeatable = {name: getattr(arguments, name) for name in ("model", "sound_font", "program", "instrument")}
    settings = {name: next(iter(given), None) for name, given in repeatable.items() if len(given) < 2}
    settings |= network if len(arguments.model) == 1 else {}
    result = {
        "runs": [run.record() for run in runs],
        "layers": [run.names | row for run in runs for row in run.summary.table()],
        "pure_tones": [run.record() | {"layers": run.summary.table()} for run in pure_runs],
    }
    report.save(settings, result, _plots(runs, pure_runs))
    if len(runs + pure_runs) > 1:
        say("\nEach verdict corrects for its own layers, not for the other runs.")
    for run in runs + pure_runs:
        say(f"\n{run.name}: {run.summary.verdict}")
        if run.gain:
            say(f"Beside a spectrogram of the same notes: {run.gain.verdict}")
    return 1 if any(run.left_out for run in runs) else 0


def _listen(model: str, metric: earmetrics.Helicality, arguments: Namespace, sound: _Sound) -> _Run:
    metric.reset()
    left_out = sound.play(metric)
    summary, control = metric.summary(surrogates=arguments.surrogates), None
    if arguments.controls and not summary.untested:
        spectrogram = earmetrics.Helicality(
            earmetrics.notes.Spectrogram(sample_rate=_rate(metric)), pitches=metric.pitches
        )
        sound.play(spectrogram, left_out)
        control = spectrogram.summary(surrogates=0)
    gain = summary.compare(control) if control else None
    run = _Run({"model": model, "sound": sound.name}, metric.provenance(), left_out, summary, control, gain)
    _print(run)
    return run


def _rate(metric: earmetrics.Helicality) -> int:
    return metric.extractor_rate or 0


def _length(arguments: Namespace) -> dict[str, Any]:
    return {} if arguments.duration is None else {"duration": arguments.duration}


def _check(arguments: Namespace) -> None:
    check_integer("surrogates", arguments.surrogates, 0, 100_000)
    if arguments.program and not arguments.sound_font:
        raise ValueError("--program needs --sound-font.")
    if (arguments.pattern or arguments.instrument) and not arguments.notes:
        raise ValueError("--pattern and --instrument need --notes.")
    if arguments.duration is not None and arguments.notes and not arguments.sound_font:
        raise ValueError("--duration is for synthesised notes; those of --notes are played whole.")
    if arguments.weights and len(arguments.model) > 1:
        raise ValueError("--weights belongs to one model, but there are several. A model may be given as its folder.")


def _bounds(text: str | None) -> Any:
    if text is None or "=" not in text:
        return text
    bounds = {}
    for part in text.split(","):
        name, _, interval = part.partition("=")
        try:
            low, high = map(float, interval.split(":"))
        except ValueError as error:
            raise ValueError(f"--bounds must be like omega=0.2:1.57,r0=1:2, but has {part!r}.") from error
        bounds[name.strip()] = low, high
    return bounds


def _sounds(arguments: Namespace, pitches: range) -> list[_Sound]:
    length = _length(arguments)
    makers: dict[str, Callable] = {}
    for font in arguments.sound_font:
        is_namesake = any(other.stem == font.stem and other != font for other in arguments.sound_font)
        for program in arguments.program or [0]:
            name = f"{font if is_namesake else font.stem} program {program}"
            makers[name] = partial(earmetrics.notes.sound_font, font, program=program, **length)
    if not makers and not arguments.notes:
        makers["additive"] = partial(earmetrics.notes.additive, **length)
    for make in makers.values():
        make([(pitches[0] + pitches[-1]) // 2], sample_rate=44100)  # A bad font or program fails before a model loads.
    sounds = [_Sound(name, partial(_play_synthesised, make, pitches)) for name, make in makers.items()]
    return sounds + (_recorded_sounds(arguments, pitches) if arguments.notes else [])


def _recorded_sounds(arguments: Namespace, pitches: range) -> list[_Sound]:
    found = earmetrics.notes.recorded(arguments.notes, pattern=arguments.pattern)
    sounds = []
    for instrument in dict.fromkeys(map(comparable, arguments.instrument)) or [""]:
        name = instrument or arguments.notes.resolve().name
        chosen = [note for note in found if note.is_of(instrument) or not instrument]
        if not chosen:
            known = sorted({note.instrument for note in found})
            raise ValueError(f"{arguments.notes} has no instrument {instrument!r}. It has {known[:20]}.")
        files = {note.path: note.pitch for note in chosen if note.pitch in pitches}
        span = f"--pitches {pitches[0]} {pitches[-1]}"
        if (count := len(set(files.values()))) < 6:
            raise NotEnoughDataError(f"A helix needs 6 distinct pitches, but {name} has {count} within {span}.")
        if len(files) < len(chosen):
            warn(f"{name}: {len(chosen) - len(files)} of {len(chosen)} notes lie outside {span}, and are not played")
        sounds.append(_Sound(name, partial(_play_recorded, files)))
    return sounds


def _play_synthesised(
    make: Callable, pitches: Sequence[int], metric: earmetrics.Helicality, _skipped: Sequence[Path] = ()
) -> list[Path]:
    rate = _rate(metric)
    for start in tqdm(range(0, len(pitches), _BATCH), unit="batch"):
        batch = pitches[start : start + _BATCH]
        metric.update([(clip, rate) for clip in make(batch, sample_rate=rate)], batch)
    return []


def _play_recorded(
    files: Mapping[Path, int], metric: earmetrics.Helicality, skipped: Sequence[Path] = ()
) -> list[Path]:
    wanted = [file for file in files if file not in skipped]
    return update_with_files(lambda batch: metric.update(batch, [files[file] for file in batch]), wanted)


def _print(run: _Run) -> None:
    rows = run.summary.table()
    shown = [column for column in _COLUMNS if column in rows[0]]
    flags = [", ".join(text for flag, text in _FLAGS.items() if row[flag]) for row in rows]
    cells = ([*(row[column] for column in shown), text] for row, text in zip(rows, flags, strict=True))
    say(f"\n{run.name}\n")
    print_table(cells, [*(_COLUMNS[column] for column in shown), "flags"])
    say(f"\nBest layer by score: {run.summary.best_layer}")


def _plots(runs: Sequence[_Run], pure_runs: Sequence[_Run]) -> dict[str, Callable]:
    plots: dict[str, Callable] = {"depth": partial(_plot_depths, runs)}
    for number, run in enumerate(runs, 1):
        suffix, summary = f"-{number}" if len(runs) > 1 else "", run.summary
        pure = [other for other in pure_runs if other.names["model"] == run.names["model"]]
        plots[f"intervals{suffix}"] = partial(_plot_intervals, run, pure)
        if summary.score.isfinite().any():
            plots[f"helix{suffix}"] = partial(summary.plot, label=_short(run.name))
        if summary.periodicity is not None:
            plots[f"periodicity{suffix}"] = partial(summary.plot_periodicity, label=_short(run.name))
    return plots


def _plot_depths(runs: Sequence[_Run]) -> tuple[Any, Any]:
    ax, normalise = None, len({run.summary.layers for run in runs}) > 1
    for run in runs:
        figure, ax = run.summary.plot_depth(ax, label=_short(run.name), normalise=normalise)
    return figure, ax


def _plot_intervals(run: _Run, pure_runs: Sequence[_Run]) -> tuple[Any, Any]:
    figure, ax = run.summary.plot_intervals(label=_short(run.name))
    if run.control:
        run.control.plot_intervals(ax, label="Spectrogram")
    for pure in pure_runs:
        pure.summary.plot_intervals(ax, label="On pure tones")
    return figure, ax


def _short(name: str) -> str:
    """A folder's whole path would not fit in a figure."""
    return name if len(name) <= 60 else f"…{name[-59:]}"
