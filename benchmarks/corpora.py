"""Where the benchmarks find real data and weights, and what they say when those are missing."""

import json
import os
import textwrap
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


def missing_files(files, source):
    """A line on those of `files` that are absent, or none."""
    absent = [file for file in files if not file.exists()]
    others = f" and {len(absent) - 1} more files" if len(absent) > 1 else ""
    return [f"{absent[0]}{others}: from {source}"] if absent else []


def missing_weights(name, make_metric):
    """A line on why the metric's network does not load, or none. Weights that can be downloaded are."""
    try:
        make_metric().provenance()
    except (OSError, ValueError, ImportError) as error:
        cause = textwrap.shorten(str(error), 200)
        return [f"the weights of {name}: give a local copy as {name}=PATH, or leave {name} out. {cause}"]
    return []


def stop_if_missing(lines):
    if lines:
        raise SystemExit("\n  ".join(["Missing (docs/reproducing.md gives the sources):", *lines]))
