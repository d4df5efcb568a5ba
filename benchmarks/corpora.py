"""Where the benchmarks find real data. docs/reproducing.md gives the sources and the layout."""

import json
import os
from pathlib import Path

NOTES_PER_STEP = {"cp": 1, "measure": 4}
PIANISTS = ("Bethel", "Clayderman", "Einaudi", "Hancock", "Hillsong", "Hisaishi", "Ryuichi", "Yiruma")


def add_data_option(parser):
    folder = os.environ.get("EARMETRICS_DATA")
    parser.add_argument("--data", type=Path, default=folder, required=not folder, help="default: $EARMETRICS_DATA")


def midi_files(data):
    """All of POP909, Pianist8 and EMOPIA."""
    return [file for name in ("pop909/*/", "pianist8/midi/*/", "emopia/") for file in sorted(data.glob(f"{name}*.mid"))]


def midibert_split(data, corpus, part):
    """The files of one of MidiBERT's splits, and their labels."""
    names = json.loads((data / "midibert-splits.json").read_text(encoding="utf-8"))[corpus][part]
    if corpus == "pianist8":
        return [data / "pianist8/midi" / name for name in names], [PIANISTS.index(n.split("/")[0]) for n in names]
    if corpus == "emopia":
        return [data / "emopia" / name for name in names], [int(name[1]) - 1 for name in names]
    return [data / "pop909" / Path(name).stem / name for name in names], None
