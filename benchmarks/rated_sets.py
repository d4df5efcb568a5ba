"""Listening tests in their published layouts."""

import csv
from typing import NamedTuple

import numpy as np

LOWEST_REFERENCE_RELEVANCE = 3.5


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


def pam(root):
    """`root` holds human_eval/."""
    return text_to_audio_set(root / "human_eval/audio/scores.csv", root / "human_eval/audio")


def clotho(root):
    return text_to_audio_set(root / "clotho_ovl_rel_test_set.csv", root / "wave_all_16k")


READERS = {"pam": pam, "clotho": clotho}
PAPER_PAIRS = {"pam": 332, "clotho": 324}
