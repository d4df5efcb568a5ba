"""Plans what is to be measured, and measures it a batch at a time while the next batch is decoded."""

import base64
import hashlib
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import numpy as np
import torch

from earmetrics._audio.batches import NamedClip
from earmetrics._audio.clips import Clip, checked, opened
from earmetrics._utils.runtime import evaluating
from earmetrics.bertscore.maths import Scores
from earmetrics.bertscore.scorer import Scorer
from earmetrics.comparison.columns import Column
from earmetrics.comparison.journal import Entries, Key
from earmetrics.comparison.pairing import Pairing
from earmetrics.extractors.embedding import means_of, overflow_error

_FILE_BYTES, _TASK_BYTES = 2**16, 2**22  # A file counts as at least the first, so a task has up to 64.
_SILENCE = 1e-12  # A mean square, 120 dB under full scale.


def couples(pairing: Pairing, digests: Mapping[str, str]) -> list[list[str]]:
    """The distinct references of the pairs, two or three together, by chance and not by name: names follow classes."""
    distinct = {digests[pair.reference]: pair.reference for pair in pairing.pairs if pair.reference in digests}
    shuffled = [distinct[key] for key in sorted(distinct, key=lambda text: hashlib.sha256(text.encode()).digest())]
    starts = range(0, max(len(shuffled) - 1, 1), 2)
    return [shuffled[start : None if start == starts[-1] else start + 2] for start in starts if shuffled]


def controls(couple: Sequence[str]) -> list[Key]:
    """Each reference against itself, and against the one before. For two, one way gives both."""
    others: list[Key] = [("control", file, couple[k - 1]) for k, file in enumerate(couple)]
    return [*(("control", file, file) for file in couple), *others[: (0, 1, 3)[len(couple) - 1]]]


def plan(pairing: Pairing, digests: Mapping[str, str], *, embed: bool) -> list[list[Key]]:
    """Tasks, which a resumed run repeats exactly. A file's work stays in one, unless a reference has very much."""
    by_reference = defaultdict(list)
    for pair in pairing.pairs:
        if pair.generated in digests and pair.reference in digests:
            by_reference[digests[pair.reference]].append(("pair", pair.generated, pair.reference))
    groups = [
        controls(couple) + [key for file in couple for key in by_reference[digests[file]]]
        for couple in couples(pairing, digests)
    ]
    unembedded = dict.fromkeys(digests if embed else ())
    tasks: list[dict[Key, None]] = [{}]
    files: dict[str, int] = {}
    groups += [[("mean", file)] for file in unembedded]
    for group in groups:
        for place, key in enumerate(group):
            if sum(files.values()) >= _TASK_BYTES * (4 if place else 1):
                tasks, files = [*tasks, {}], {}
            if key[0] != "mean" or key[1] in unembedded:
                files |= {file: max(os.path.getsize(file), _FILE_BYTES) for file in key[1:] if file not in files}
                means = [("mean", file) for file in key[1:] if unembedded.pop(file, True) is None]
                tasks[-1] |= dict.fromkeys([key, *means])
    return [list(task) for task in tasks]


class Measurer:
    """Measures tasks. A file that cannot be used, or a pair that a column fails on, is named and left out."""

    def __init__(
        self,
        scorer: Scorer,
        columns: Mapping[str, Column],
        pairing: Pairing,
        digests: Mapping[str, str],
        device: torch.device,
    ) -> None:
        self.scorer, self.embedder, self.digests, self.device = scorer, scorer.embedder, digests, device
        self.columns, self.format = columns, scorer.embedder.audio_format(device)
        uses = Counter(pair.generated for pair in pairing.pairs)
        self.recurring = {file for file, count in uses.items() if count > 1}

    def results(self, tasks: Sequence[Sequence[Key]]) -> Iterator[tuple[Entries, list[str]]]:
        """Each task's entries, and the problems with its files."""
        with ThreadPool(1) as pool:
            ahead = [pool.apply_async(self._opened, [task]) for task in tasks[:1]]
            for number, task in enumerate(tasks, 1):
                clips, problems = ahead.pop().get()
                ahead = [pool.apply_async(self._opened, [task]) for task in tasks[number : number + 1]]
                with evaluating(self.device), self.embedder.new_batch(self.device):
                    entries = self._measured(
                        task, {clip.label: clip for clip in self._checked(clips, problems)}, problems
                    )
                yield entries, problems

    def _opened(self, task: Iterable[Key]) -> tuple[list[Clip], list[str]]:
        clips, problems = [], []
        for file in dict.fromkeys(file for key in task for file in key[1:]):
            try:
                clips.append(opened(NamedClip(file, Path(file)), self.format))
            except (ValueError, OSError) as error:
                problems.append(str(error))
        return clips, problems

    def _checked(self, clips: list[Clip], problems: list[str]) -> list[Clip]:
        try:
            return checked(clips, self.format, self.device)
        except (ValueError, OSError) as error:
            problems += [str(error)] * (len(clips) == 1)
            return [good for clip in clips if len(clips) > 1 for good in self._checked([clip], problems)]

    def _measured(self, task: Sequence[Key], clips: Mapping[str, Clip], problems: list[str]) -> Entries:
        usable = [key for key in task if all(file in clips for file in key[1:])]
        pairs, means = ([key for key in usable if len(key) == size] for size in (3, 2))
        heard = [
            own for key in pairs + means for own in self.embedder.unpadded([clips[f] for f in key[1:]], self.device)
        ]
        tokens = self.embedder.tokens(heard, self.device, (clip for clip in heard if clip.label in self.recurring))
        paired, alone = tokens[: 2 * len(pairs)], tokens[2 * len(pairs) :]
        scores: Any = (
            self.scorer.score(list(batched(paired, 2, strict=True)), self.device).numpy(force=True) if pairs else []
        )
        entries: Entries = {}
        for key, row in zip(
            pairs + means, [*scores, *(means_of(alone).numpy(force=True) if means else [])], strict=True
        ):
            if not np.isfinite(row).all():
                problems.append(str(overflow_error(*key[1:])))
                continue
            own = [clips[file] for file in key[1:]]
            entries[key] = {"sha256": [self.digests[file] for file in key[1:]]}
            if key[0] == "mean":
                entries[key] |= {
                    "mean": base64.b64encode(row.tobytes()).decode(),
                    "samples": own[0].digest.hex(),
                }
            else:
                entries[key] |= dict(zip(Scores._fields, row.tolist(), strict=True))
                entries[key] |= self._columns(*own) if key[0] == "pair" else {}
        return entries

    def _columns(self, generated: Clip, reference: Clip) -> dict[str, float | str]:
        """A column that fails gets the reason for its value."""
        level = 10 * math.log10(max(generated.mean_square, _SILENCE) / max(reference.mean_square, _SILENCE))
        values: dict[str, float | str] = {"duration_ratio": generated.seconds / reference.seconds, "level_db": level}
        for name, column in self.columns.items():
            try:
                values[name] = column.of_pair(generated, reference, self.embedder.rates[1])
            except Exception as error:  # It is the user's code, or another library's.
                values[name] = f"{column.title} fails on {generated.label} against {reference.label}: {error!r}"
        return values
