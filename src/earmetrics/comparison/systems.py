"""`compare`: a table of several systems' files against references, from one pass over them."""

import base64
import heapq
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from tqdm import tqdm

from earmetrics._networks.checkpoints import file_sha256
from earmetrics._utils.messages import note_ignored, warn
from earmetrics.bertscore.maths import Arithmetic
from earmetrics.bertscore.ordering import Matching
from earmetrics.bertscore.scorer import Scorer, Scoring
from earmetrics.checks import check_choice
from earmetrics.comparison.columns import Column, Metrics, columns_of
from earmetrics.comparison.journal import MEASURED, Entries, Journal, Key, Row, claimed
from earmetrics.comparison.measuring import Measurer, couples, plan
from earmetrics.comparison.pairing import Location, Pair, Pairing, named_systems, pair_files, read_manifest
from earmetrics.comparison.result import Comparison
from earmetrics.comparison.statistics import summarise
from earmetrics.extractors.base import ExtractorOptions, Layer
from earmetrics.extractors.table import Source

_CACHE_MB = 512
_SCORES = {"precision": Column("precision", True), "recall": Column("recall", True), "f1": Column("F1", True)}
_SETTINGS = ("extractor", *Scoring._fields, "score_padding", "dtype", "weights_sha256", "earmetrics", "sample_rate")
_SPOT_CHECKS = 2


def compare(
    systems: Mapping[str, Location] | Sequence[Location] | Location,
    reference: Location | None = None,
    *,
    extractor: Source = "ast",
    metrics: Metrics = (),
    score: str = "f1",
    layer: Layer | None = None,
    p: float | None = None,
    lam: float | None = None,
    sample_rate: int | None = None,
    weights: Location | None = None,
    dtype: torch.dtype = torch.float32,
    matching: Matching | None = None,
    arithmetic: Arithmetic = "exact",
    score_padding: bool | None = None,
    root: Location | None = None,
    encoding: str | None = None,
    output: Location | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: torch.device | str = "cpu",
    distributed: bool = False,
    progress: bool = False,
) -> Comparison:
    """Score systems against references, and rank them. This is what `earmetrics score` prints.

    A file that has no partner or cannot be read is left out, and named in the result's `problems`.

    Args:
        systems: Each system's folder or file, by name or in a list. Without `reference`, a manifest: a table with the
            columns `generated` and `reference`, and optionally `system` and `class`.
        reference: A folder, paired by relative path without extension, or a file.
        extractor: As in `AudioBERTScore`, like the options from `layer` to `score_padding`.
        metrics: Columns to add, in a list or by their titles. One is `"fad"` or `"kad"`, which take all of a system's
            files and need no pairs; a name from `torchmetrics.audio`, such as `"SI-SDR"`, `"PESQ"` or `"STOI"`; a
            callable from one pair's `(preds, target)` to a number; or a torchmetrics `Metric`.
        score: What to rank by: `"f1"`, `"precision"`, `"recall"`, or a column of `metrics` that scores pairs.
        root: As in `read_ratings`, like `encoding`, for a manifest.
        output: A .csv or .json file for every pair's scores.
        overwrite: Whether it may replace a file.
        resume: Go on from the scores in `output`, or from the journal that an interrupted run left.
        device: Where the network runs.
        distributed: Share the work among the ranks of `torch.distributed`, all of which must call this.
        progress: Whether to show a bar, and each problem as it comes.

    Raises:
        ValueError: For a bad option or manifest, if no pair can be scored, or if `resume` would mix unlike scores.
        FileExistsError: If `output` exists, or another run is writing it.
        WeightsError: If the network cannot be downloaded or read.
    """
    columns = _SCORES | columns_of(metrics, reserved=("pairs", "sha256", "lead_over_next", *Row._fields, *_SETTINGS))
    of_pairs = {name: column for name, column in columns.items() if callable(column.measure)}
    embed = any(column.is_distance for column in columns.values())
    check_choice("score", score, _SCORES | of_pairs)
    options = ExtractorOptions(extractor, weights, dtype, score_padding)
    scorer = Scorer(options, Scoring(layer, p, lam, arithmetic, matching), sample_rate, _CACHE_MB)
    device, is_first = torch.empty(0, device=device).device, not distributed or dist.get_rank() == 0
    path = None if output is None else Path(output)
    with ExitStack() as stack:
        _on_first_rank(lambda: stack.enter_context(claimed(path, overwrite, resume)), distributed)
        run = _Run(_pairing(systems, reference, root, encoding, embed), distributed, speaks=progress and is_first)
        settings = scorer.describe(device) | {"sample_rate": sample_rate if callable(extractor) else None}
        journal = _on_first_rank(lambda: Journal(path, settings, run.digests, resume), distributed)
        journal.output = path if is_first else None
        try:
            run.complete(journal, Measurer(scorer, of_pairs, run.pairing, run.digests, device), embed)
            rows = run.rows(journal.entries, of_pairs)
            if run.pairing.pairs and not rows:
                raise ValueError(f"No pair could be scored: {next(reversed(run.problems))}")
            summary = summarise(rows, journal.entries, run.pairing, couples(run.pairing, run.digests), columns, score)
        except BaseException:
            journal.abandon(list(run.rows(journal.entries, of_pairs).values()), sorted(run.problems))
            raise
        summary["band"], problems = scorer.network.get(device).band, sorted(run.problems)
        journal.finish(list(rows.values()), problems, summary)
    titles = {name: column._replace(measure=None) for name, column in columns.items()}
    return Comparison(
        **summary, score=score, settings=settings, problems=problems, pairs=[*rows.values()], columns=titles
    )


def _pairing(
    systems: Any, reference: Location | None, root: Location | None, encoding: str | None, embed: bool
) -> Pairing:
    if reference is None:
        if not isinstance(systems, Location) or Path(systems).is_dir():
            raise ValueError("Give the systems and then the references, or one manifest alone.")
        return read_manifest(Path(systems), None if root is None else Path(root), encoding)
    if root is not None or encoding is not None:
        raise ValueError("`root` and `encoding` are for a manifest.")
    return pair_files(named_systems(systems), Path(reference), may_be_unpaired=embed)


def _on_first_rank(call: Any, distributed: bool) -> Any:
    """Only the first rank touches the output. Every rank gets its result, or its error."""
    outcome: list[Any] = [None]
    if not distributed or dist.get_rank() == 0:
        try:
            outcome = [call()]
        except (ValueError, OSError) as error:
            outcome = [error]
    if distributed:
        dist.broadcast_object_list(outcome)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


class _Run:
    """Deals the tasks out to the ranks, each of which then holds all the results."""

    def __init__(self, pairing: Pairing, distributed: bool, *, speaks: bool) -> None:
        self.pairing, self.speaks = pairing, speaks
        self.rank, self.ranks = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)
        self.problems: dict[str, None] = {}
        self.digests: dict[str, str] = {}
        note_ignored(pairing.ignored if speaks else [])
        self._report(pairing.problems)
        for file in pairing.files:
            try:
                self.digests[file] = file_sha256([Path(file)])
            except OSError as error:
                self._report([str(error)])

    def _report(self, problems: Sequence[str]) -> None:
        for problem in problems:
            if self.speaks and problem not in self.problems:
                warn(problem)
            self.problems[problem] = None

    def complete(self, journal: Journal, measurer: Measurer, embed: bool) -> None:
        """Measure all that the journal lacks, once what it has is known to be of the same measures."""
        tasks, held = plan(self.pairing, self.digests, embed=embed), journal.entries
        if lost := {key for key in held if key[0] == "pair"}.difference(*tasks):
            raise journal.refusal("this run has no {1} against {2}".format(*min(lost)))
        # No setting says whether a user's code has changed, or how a release resampled. Measuring again does.
        doubted = set(held) if journal.is_of_release else set()
        if measurer.columns or callable(measurer.scorer.network.options.source):
            for kind in ("pair", "control", "mean"):  # A perfect pair scores alike with any extractor.
                own = (key for key in held if key[0] == kind)
                doubted.update(heapq.nsmallest(_SPOT_CHECKS, own, key=lambda key: held[key].get("f1", 0)))
        again: Entries = {}
        for entries in self._results([[key for key in task if key in doubted] for task in tasks], measurer):
            for key, values in entries.items():
                if name := _first_difference(held[key], values, 1e-4 if journal.is_of_release else 5e-6):
                    cause = (
                        "another release scored"
                        if journal.is_of_release
                        else "the extractor or a column has changed for"
                    )
                    raise journal.refusal(f"{cause} {key[1]}, whose {name} is no longer what it holds")
            again |= entries
        journal.add(again)
        needed = {"pair": {*MEASURED, *measurer.columns}, "control": {"f1"}, "mean": {"mean"}}
        for entries in self._results(
            [[k for k in task if needed[k[0]] - held.get(k, {}).keys()] for task in tasks], measurer
        ):
            journal.add(entries)
            self._report(_failures(entries, measurer.columns))
        self._report(_failures(held, measurer.columns))

    def _results(self, tasks: list[list[Key]], measurer: Measurer) -> Iterator[Entries]:
        tasks = list(filter(None, tasks))
        own = measurer.results(tasks[self.rank :: self.ranks])
        for _ in tqdm(range(0, len(tasks), self.ranks), unit="batch", disable=not (self.speaks and tasks)):
            results = [next(own, ({}, []))] * self.ranks
            if self.ranks > 1:
                dist.all_gather_object(results, results[0])
            for entries, problems in results:
                self._report(problems)
                yield entries

    def rows(self, entries: Entries, columns: Mapping[str, Column]) -> dict[Pair, Row]:
        rows = {}
        for pair in self.pairing.pairs:
            if (values := entries.get(("pair", pair.generated, pair.reference))) and "level_db" in values:
                figures = [values[name] for name in MEASURED]
                own = {name: None if isinstance(values.get(name), str) else values.get(name) for name in columns}
                rows[pair] = Row._make([*pair[:4], *figures[:3], *values["sha256"], *figures[3:], own])
        return rows


def _failures(entries: Entries, columns: Mapping[str, Column]) -> list[str]:
    return [values[name] for values in entries.values() for name in columns if isinstance(values.get(name), str)]


def _first_difference(saved: Mapping[str, Any], fresh: Mapping[str, Any], tolerance: float) -> str | None:
    def numbers(name: str, value: Any) -> np.ndarray:
        """A failure, like a digest, has none."""
        if name == "mean":
            return np.frombuffer(base64.b64decode(value), np.float32)
        return np.array([value] if isinstance(value, float) else [])

    for name in filter(fresh.__contains__, saved):
        old, new = numbers(name, saved[name]), numbers(name, fresh[name])
        if old.shape != new.shape or np.linalg.norm(old - new) > tolerance * max(1, float(np.linalg.norm(old))):
            return name
    return None
