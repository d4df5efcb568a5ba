"""Listening tests in their published layouts."""

import csv
from typing import NamedTuple

import numpy as np
from corpora import missing_files

LOWEST_REFERENCE_RELEVANCE = 3.5


class Published(NamedTuple):
    """Where a set's table and audio lie in its folder, where to get it, and how many pairs the paper has."""

    table: str
    audio: str
    source: str
    pairs: int


SETS = {
    "pam": Published("human_eval/audio/scores.csv", "human_eval/audio", "Zenodo record 10737388", 332),
    "clotho": Published("clotho_ovl_rel_test_set.csv", "wave_all_16k", "lourson1091/audiobertscore", 324),
}


class RatedSet(NamedTuple):
    generated: list
    references: list
    systems: list
    ratings: dict
    texts: list | None = None


def text_to_audio_set(table, audio):
    """The paper's selection: generations whose reference itself was rated relevant to the text."""
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    kept = {
        row["File Name"] for row in rows if row["Model"] == "real" and float(row["REL"]) >= LOWEST_REFERENCE_RELEVANCE
    }
    rows = [row for row in rows if row["Model"] != "real" and row["File Name"] in kept]
    folders = {folder.name.lower(): folder for folder in audio.iterdir()}

    def path(system, row):
        return folders.get(system.lower(), audio / system) / f"{row['File Name'].removesuffix('.wav')}.wav"

    return RatedSet(
        [path(row["Model"], row) for row in rows],
        [path("real", row) for row in rows],
        [row["Model"] for row in rows],
        {name: np.array([float(row[name]) for row in rows]) for name in ("OVL", "REL")},
        [row["Text"] for row in rows] if rows and "Text" in rows[0] else None,
    )


def read_set(name, root):
    layout = SETS[name]
    return text_to_audio_set(root / layout.table, root / layout.audio)


def missing_from_set(name, root):
    layout = SETS[name]
    if absent := [
        line for path in (layout.table, layout.audio) for line in missing_files([root / path], layout.source)
    ]:
        return absent
    rated = read_set(name, root)
    return missing_files(dict.fromkeys(rated.generated + rated.references), layout.source)
