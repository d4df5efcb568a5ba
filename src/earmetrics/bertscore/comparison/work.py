"""One pass over all the files: the pairs' scores, the references' against each other, and mean embeddings."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from earmetrics._audio.batches import split_batch
from earmetrics._audio.clips import Clip
from earmetrics.bertscore.comparison.pairing import Pair, Pairing
from earmetrics.bertscore.scorer import Scorer
from earmetrics.extractors.embedding import means_of, overflow_error

_CPU_GENERATIONS, _ACCELERATOR_GENERATIONS = 8, 32


class Task(NamedTuple):
    """Work on files that are loaded together.

    Attributes:
        pairs: To score.
        controls: Pairs of references to score, as the table's ceiling and floor.
        means: Files whose mean embedding is wanted.
    """

    pairs: list[Pair]
    controls: list[tuple[Path, Path]]
    means: list[Path]

    @property
    def size(self) -> int:
        return len(self.pairs) or len(self.means)


class Done(NamedTuple):
    """A task's results. `notes` are under `control_key`, or for a mean embedding under its file's digest."""

    scores: dict[Pair, list[float]]
    notes: dict[str, np.ndarray]
    problems: list[str]
    size: int


def control_key(first: str, second: str) -> str:
    return f"{first} against {second}"


def couples(pairing: Pairing, digests: Mapping[Path, str]) -> list[list[Path]]:
    """The distinct references of the pairs, two or three together, by chance and not by name: names follow classes."""
    distinct = {digests[pair.reference]: pair.reference for pair in pairing.pairs if pair.reference in digests}
    shuffled = [
        distinct[digest] for digest in sorted(distinct, key=lambda text: hashlib.sha256(text.encode()).digest())
    ]
    starts = range(0, max(len(shuffled) - 1, 1), 2)
    return [shuffled[start : None if start == starts[-1] else start + 2] for start in starts if shuffled]


def plan(
    pairing: Pairing, digests: Mapping[Path, str], done: Collection[Pair | str], *, embed: bool, device: torch.device
) -> list[Task]:
    """The tasks for all that is not `done`. A reference comes once, with all its generations."""
    by_reference = defaultdict(list)
    for pair in pairing.pairs:
        if pair not in done and {pair.generated, pair.reference} <= digests.keys():
            by_reference[digests[pair.reference]].append(pair)
    files = [*pairing.references, *(file for own in pairing.systems.values() for file in own)]
    unembedded = {digests[file]: file for file in files if embed and file in digests and digests[file] not in done}
    small = []
    for couple in couples(pairing, digests):
        pairs = [pair for reference in couple for pair in by_reference[digests[reference]]]
        controls = [(first, second) for first in couple for second in couple]
        controls = [both for both in controls if control_key(*(digests[file] for file in both)) not in done]
        own = dict.fromkeys(digests[file] for file in (*couple, *(pair.generated for pair in pairs)))
        small.append(Task(pairs, controls, [unembedded.pop(digest) for digest in own if digest in unembedded]))
    small += [Task([], [], [file]) for file in unembedded.values()]

    most = _CPU_GENERATIONS if device.type == "cpu" else _ACCELERATOR_GENERATIONS
    tasks: list[Task] = []
    for task in filter(any, small):
        if tasks and max(tasks[-1].size, len(tasks[-1].controls) // 2) < most:
            tasks[-1].pairs.extend(task.pairs)
            tasks[-1].controls.extend(task.controls)
            tasks[-1].means.extend(task.means)
        else:
            tasks.append(task)
    return tasks


class Worker:
    def __init__(
        self, scorer: Scorer, digests: Mapping[Path, str], tasks: Sequence[Task], device: torch.device
    ) -> None:
        self.scorer, self.embedder, self.digests, self.device = scorer, scorer.embedder, digests, device
        uses = Counter(file for task in tasks for file in {pair.generated for pair in task.pairs})
        self.recurring = {file for file, count in uses.items() if count > 1}

    def run(self, task: Task) -> Done:
        done = Done({}, {}, [], task.size)
        pair_files = [file for pair in task.pairs for file in (pair.reference, pair.generated)]
        clips = {}
        for file in dict.fromkeys([*pair_files, *(file for both in task.controls for file in both), *task.means]):
            try:
                (clips[file],) = next(self.embedder.read([split_batch(file, "file")], self.device))
            except (ValueError, OSError) as error:
                done.problems.append(str(error))
        with self.embedder.new_batch(self.device):
            self._score(task, clips, done)
            files = [file for file in task.means if file in clips]
            audio = [self.embedder.unpadded([clips[file]], self.device)[0] for file in files]
            means = means_of(self.embedder.tokens(audio, self.device)).cpu().numpy() if files else np.empty(0)
        for file, mean in zip(files, means, strict=True):
            if np.isfinite(mean).all():
                done.notes[self.digests[file]] = mean
                done.notes[f"samples of {self.digests[file]}"] = np.frombuffer(clips[file].digest, np.float32)
            else:
                done.problems.append(str(overflow_error(str(file))))
        return done

    def _score(self, task: Task, clips: Mapping[Path, Clip], done: Done) -> None:
        pairs = [pair for pair in task.pairs if pair.generated in clips and pair.reference in clips]
        audio = [self.embedder.unpadded([clips[pair.generated], clips[pair.reference]], self.device) for pair in pairs]
        controls = []
        for first, second in task.controls:
            key = control_key(self.digests[first], self.digests[second])
            if first == second and first in clips and self.scorer.scoring(self.device).lam == 1:
                done.notes[key] = np.ones(3, np.float32)  # With the maximum alone, each token finds itself.
            elif first in clips and second in clips and first <= second:
                controls.append((self.digests[first], self.digests[second]))
                audio.append([self.embedder.unpadded([clips[file]], self.device)[0] for file in (first, second)])
        if not audio:
            return
        kept = [both[0] for pair, both in zip(pairs, audio, strict=False) if pair.generated in self.recurring]
        tokens = self.embedder.tokens([clip for both in audio for clip in both], self.device, kept)
        scores = self.scorer.score(list(batched(tokens, 2, strict=True)), self.device).cpu().numpy()
        for pair, values in zip(pairs, scores, strict=False):
            if np.isnan(values[2]):
                done.problems.append(str(overflow_error(str(pair.generated), str(pair.reference))))
            else:
                done.scores[pair] = values.tolist()
        for (one, other), values in zip(controls, scores[len(pairs) :], strict=True):
            # The other way round, precision and recall change places.
            done.notes.update({control_key(other, one): values[[1, 0, 2]], control_key(one, other): values})
