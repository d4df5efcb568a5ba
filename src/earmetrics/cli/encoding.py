"""Compare MIDI encodings: their lengths, and what survives them."""

import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

import earmetrics
from earmetrics._utils.files import MIDI_SUFFIXES, find_files
from earmetrics._utils.messages import note_ignored, warn
from earmetrics.cli.common import print_table, say
from earmetrics.cli.report import Report, add_report_options, reporting

_OPTIONS = ("notes_per_step", "window", "exact_midibert", "drums", "fidelity")
_LENGTH_COLUMNS = {
    "encoding": "label",
    "steps/piece": "steps_per_piece",
    "notes/step": "notes_per_step",
    "windows": "windows",
    "padding": "padding_share",
    "windows/CP": "window_ratio",
    "attention/CP": "attention_ratio",
}


def define(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="MIDI files")
    parser.add_argument(
        "--encodings",
        nargs="+",
        default=["cp", "measure", "cp-remi"],
        metavar="ENCODING",
        help="cp, measure or cp-remi (the default is these three); a miditok tokenizer's name, such as Octuple, "
        "miditok.REMI or REMI:use_tempos=true,num_velocities=8; or the file of a saved tokenizer",
    )
    parser.add_argument("--notes-per-step", type=int, default=4, help="of the Measure encoding")
    parser.add_argument("--window", type=int, default=512, help="steps in a window")
    parser.add_argument("--exact-midibert", action="store_true", help="reproduce MidiBERT's preprocessing")
    parser.add_argument("--drums", action="store_true", help="give the encodings the drum tracks too")
    parser.add_argument("--no-fidelity", dest="fidelity", action="store_false", help="do not decode the pieces")
    add_report_options(parser, "encoding")


@reporting
def run(arguments: Namespace, report: Report) -> int:
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    files, ignored = find_files(arguments.folder, MIDI_SUFFIXES)
    note_ignored(ignored)
    with warnings.catch_warnings(), tqdm(files, unit="file", delay=0.5) as pieces:
        # Octuple would warn of every piece that it cuts short. The table counts those notes.
        warnings.filterwarnings("ignore", "miditok: .* cannot tokenize entirely")
        comparison = earmetrics.midi.compare_encodings(pieces, arguments.encodings, on_error=warn, **options)
    _print(comparison.summaries, arguments.fidelity)
    result = {"encodings": list(map(asdict, comparison.summaries)), "left_out": comparison.left_out}
    plots = {"lengths": comparison.plot_lengths} | ({"fidelity": comparison.plot} if arguments.fidelity else {})
    report.save({}, result, plots)
    return 1 if comparison.left_out else 0


def _print(summaries: Sequence[Any], fidelity: bool) -> None:
    first = summaries[0]
    say(
        f"{first.pieces} pieces, {first.notes + first.dropped_notes} notes; "
        f"{first.drum_notes} are drums, and {first.moved_notes} lie outside CP's pitches\n"
    )
    lengths = ([getattr(summary, name) for name in _LENGTH_COLUMNS.values()] for summary in summaries)
    print_table(lengths, list(_LENGTH_COLUMNS), digits=2)
    say()
    decoded = ["surviving", "onset error"] if fidelity else []
    headers = ["encoding", "notes", "vocabulary", "bits/note", *decoded, "keeps"]
    print_table((_content_row(summary, fidelity) for summary in summaries), headers, digits=1)
    if len({summary.notes for summary in summaries}) > 1:
        say("\nThese encodings hold different numbers of notes, so compare notes/step rather than steps/piece.")


def _content_row(summary: Any, fidelity: bool) -> list[Any]:
    decoded = [f"{summary.surviving_share:.2%}", f"{summary.onset_error:.3f} beats"] if fidelity else []
    kept = ", ".join(summary.kept_aspects) or "-"
    return [summary.label, summary.notes, summary.vocabulary, summary.bits_per_note, *decoded, kept]
