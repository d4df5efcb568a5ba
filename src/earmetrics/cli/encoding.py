"""`earmetrics encoding`: compare CP, Measure and REMI on a folder of MIDI files."""

from argparse import Namespace
from dataclasses import asdict

from tqdm import tqdm

from earmetrics.cli.common import note_ignored, print_table, warn
from earmetrics.cli.saving import Report
from earmetrics.files import find_files
from earmetrics.midi.lengths import ENCODINGS, LengthCounts, length_counter
from earmetrics.midi.notes import note_ids
from earmetrics.midi.reading import MIDI_SUFFIXES, read
from earmetrics.summaries.encoding_length import EncodingLengthSummary


def run(arguments: Namespace) -> int:
    with Report(arguments) as report:
        return _run(arguments, report)


def _run(arguments: Namespace, report: Report) -> int:
    options = arguments.notes_per_step, arguments.window, arguments.exact_midibert
    counters = [length_counter(encoding, *options) for encoding in ENCODINGS]
    files, ignored = find_files(arguments.folder, MIDI_SUFFIXES)
    note_ignored(ignored)
    counts, left_out = [], []
    for file in tqdm(files, unit="file"):
        try:
            notes = note_ids(read(file), str(file), arguments.exact_midibert)
        except (ValueError, OSError) as error:
            warn(error)
            left_out.append(file)
        else:
            counts.append([counter.of_notes(notes) for counter in counters])
    if not counts:
        raise ValueError("No file could be read.")
    summaries = [
        EncodingLengthSummary.of(counter, LengthCounts.total(column))
        for counter, column in zip(counters, zip(*counts, strict=True), strict=True)
    ]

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
