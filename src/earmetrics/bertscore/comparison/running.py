"""Runs a comparison's tasks, on one process or several, and saves their results as they come."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from tqdm import tqdm

from earmetrics._networks.checkpoints import file_sha256
from earmetrics._utils.messages import note_ignored, warn
from earmetrics._utils.saving import check_output
from earmetrics.bertscore.comparison import ranking
from earmetrics.bertscore.comparison.pairing import Pair, Pairing
from earmetrics.bertscore.comparison.result import ITSELF, OTHERS
from earmetrics.bertscore.comparison.resuming import Earlier, Notebook, latest_file, read_earlier, row_of
from earmetrics.bertscore.comparison.score_file import FORMATS, Row
from earmetrics.bertscore.comparison.work import Done, Task, Worker, control_key, couples, plan
from earmetrics.bertscore.scorer import Scorer


class Saving(NamedTuple):
    """Where a run's scores go, and the file that it goes on from."""

    output: Path | None
    earlier: Path | None


def checked_saving(output: Path | None, overwrite: bool, resume: bool) -> Saving:
    if output is None:
        if resume:
            raise ValueError("`resume` (--resume) needs the `output` (--output) of the run to go on from.")
        return Saving(None, None)
    if output.suffix.lower() not in FORMATS:
        raise ValueError(f"{output} must end in {' or '.join(FORMATS)}.")
    earlier = latest_file(output) if resume else None
    check_output(output, overwrite or earlier == output)
    return Saving(output, earlier)


class Run:
    """Every rank holds all the results so far. Rank 0 alone writes and speaks."""

    def __init__(
        self, scorer: Scorer, pairing: Pairing, device: torch.device, distributed: bool, progress: bool
    ) -> None:
        self.scorer, self.pairing, self.device = scorer, pairing, device
        self.rank, self.ranks = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)
        self.speaks = progress and self.rank == 0
        self.problems: list[str] = []
        self.rows: dict[Pair, Row] = {}
        self.notes: dict[str, np.ndarray] = {}
        note_ignored(pairing.ignored if self.speaks else [])
        self._report(pairing.problems)
        self.settings = scorer.describe(device)
        self.digests: dict[Path, str] = {}
        for file in dict.fromkeys([*pairing.references, *(file for own in pairing.systems.values() for file in own)]):
            try:
                self.digests[file] = file_sha256([file])
            except OSError as error:
                self._report([str(error)])

    def _report(self, problems: Sequence[str]) -> None:
        self.problems += problems
        for problem in problems if self.speaks else ():
            warn(problem)

    @contextmanager
    def completed(self, saving: Saving, *, embed: bool) -> Iterator[dict[str, Any]]:
        """Do all the work. The summary that the caller then puts in the yielded dict is saved with the scores."""
        earlier, output = Earlier(None, {}, {}), saving.output
        if output and saving.earlier:
            earlier = read_earlier(
                saving.earlier, output.suffix.lower(), self.settings, self.pairing.pairs, self.digests
            )
        notebook = Notebook(output, self.settings, resume=saving.earlier is not None)
        self.rows, self.notes = dict(earlier.rows), notebook.entries
        tasks = plan(self.pairing, self.digests, {*self.rows, *self.notes}, embed=embed, device=self.device)
        if self.ranks > 1:
            dist.barrier()  # Every rank has read the earlier run's files before they change.
        if self.rank:
            output = notebook.path = None
        file = FORMATS[output.suffix.lower()](output, self.settings, earlier.path) if output else None
        try:
            with tqdm(total=sum(task.size for task in tasks), unit="clip", disable=not self.speaks) as bar:
                for done in self._results(tasks):
                    for pair, scores in done.scores.items():
                        self.rows[pair] = row_of(pair, scores, self.digests)
                        earlier.check(pair, self.rows[pair])
                    self._report(done.problems)
                    notebook.add(done.notes)
                    # A draft would hide the earlier file, and with it the doubts, from the next attempt.
                    if file and self.rows and earlier.doubted.keys() <= self.rows.keys():
                        file.save_if_due(list(self.rows.values()), self.problems)
                    bar.update(done.size)
            self.rows = {pair: self.rows[pair] for pair in self.pairing.pairs if pair in self.rows}
            summary: dict[str, Any] = {}
            yield summary
            if file:
                file.finish(list(self.rows.values()), self.problems, summary)
        except BaseException:
            if file:
                file.abandon([] if earlier.doubted else list(self.rows.values()), self.problems)
            raise
        notebook.discard()

    def _results(self, tasks: Sequence[Task]) -> Iterator[Done]:
        worker = Worker(self.scorer, self.digests, tasks, self.device)
        for start in range(0, len(tasks), self.ranks):
            mine = start + self.rank
            results: list[Any] = [worker.run(tasks[mine]) if mine < len(tasks) else None] * self.ranks
            if self.ranks > 1:
                dist.all_gather_object(results, results[0])
            yield from filter(None, results)

    def baselines(self) -> dict[str, dict[str, Any]]:
        """The references' AudioBERTScore against themselves, and against the others of their couples."""
        found: dict[str, list[tuple[np.ndarray, int]]] = {ITSELF: [], OTHERS: []}
        for number, couple in enumerate(couples(self.pairing, self.digests)):
            digests = [self.digests[file] for file in couple]
            for k, digest in enumerate(digests):
                # The two scores of a couple are one piece of evidence.
                for name, other, unit in ((ITSELF, digest, 3 * number + k), (OTHERS, digests[k - 1], number)):
                    scores = self.notes.get(control_key(digest, other))
                    if scores is not None and np.isfinite(scores).all() and (name == ITSELF or other != digest):
                        found[name].append((scores, unit))
        return {name: ranking.means(*zip(*rows, strict=True)) for name, rows in found.items() if rows}
