"""Compare the lengths of MIDI encodings."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import earmetrics
from earmetrics._utils.files import MIDI_SUFFIXES, find_files
from earmetrics._utils.messages import note_ignored
from earmetrics.cli.common import print_table, update_with_files
from earmetrics.cli.report import Report, add_report_options, reporting


def define(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="MIDI files")
    parser.add_argument("--notes-per-step", type=int, default=4, help="of the Measure encoding")
    parser.add_argument("--window", type=int, default=512, help="steps in a window")
    parser.add_argument("--exact-midibert", action="store_true", help="reproduce MidiBERT's preprocessing")
    add_report_options(parser, "encoding")


@reporting
def run(arguments: Namespace, report: Report) -> int:
    options = {name: getattr(arguments, name) for name in ("notes_per_step", "window", "exact_midibert")}
    metrics = [earmetrics.EncodingLength(encoding, **options) for encoding in ("cp", "measure", "remi")]
    files, ignored = find_files(arguments.folder, MIDI_SUFFIXES)
    note_ignored(ignored)

    def update(batch: Sequence[Path]) -> None:
        for metric in metrics:
            metric.update(batch)

    left_out = update_with_files(update, files)
    summaries = [metric.summary() for metric in metrics]

    cp = summaries[0]
    print(f"{cp.pieces} pieces, {cp.notes} notes; {cp.drum_notes} drum notes left out, {cp.moved_notes} transposed\n")
    columns = (
        "encoding",
        "steps_per_piece",
        "notes_per_step",
        "windows",
        "padding_share",
        "window_ratio",
        "attention_ratio",
    )
    headers = ["encoding", "steps/piece", "notes/step", "windows", "padding", "windows/CP", "attention/CP"]
    print_table(([getattr(summary, name) for name in columns] for summary in summaries), headers, digits=2)
    result = {"encodings": list(map(asdict, summaries)), "left_out": left_out}
    report.save({}, result, {"lengths": lambda: cp.plot(beside=tuple(summaries[1:]))})
    return 1 if left_out else 0
