"""Scores systems' files against references, on one process or several."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from tqdm import tqdm

from earmetrics._audio.batches import NamedClip
from earmetrics._audio.clips import Mono
from earmetrics._utils.messages import note_ignored, warn
from earmetrics._utils.saving import check_output
from earmetrics.bertscore.comparison import Comparison, rank_systems
from earmetrics.bertscore.maths import Arithmetic, Scores
from earmetrics.bertscore.pairing import Group, pair_files
from earmetrics.bertscore.score_file import FORMATS, Row
from earmetrics.bertscore.scorer import Scorer, Scoring, overflow_error, pairs_at_once
from earmetrics.bertscore.timeline import timeline
from earmetrics.checks import check_choice
from earmetrics.extractors.base import ExtractorOptions, Layer
from earmetrics.extractors.table import Source


def compare(
    systems: Sequence[str | os.PathLike],
    reference: str | os.PathLike,
    *,
    extractor: Source = "ast",
    layer: Layer | None = None,
    p: float | None = None,
    lam: float | None = None,
    score: str = "f1",
    weights: str | os.PathLike | None = None,
    dtype: torch.dtype = torch.float32,
    arithmetic: Arithmetic = "exact",
    score_padding: bool | None = None,
    device: torch.device | str = "cpu",
    output: Path | None = None,
    overwrite: bool = False,
    distributed: bool = False,
    progress: bool = False,
) -> Comparison:
    """Score folders against the references of the same names, as `earmetrics score` does."""
    check_choice("score", score, Scores._fields)
    options = ExtractorOptions(extractor, weights, dtype, score_padding)
    # Each reference comes once, with all its generations, so a cache would only hold memory.
    scorer = Scorer(options, Scoring(layer, p, lam, arithmetic), None, cache_mb=0)
    device = torch.empty(0, device=device).device
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)
    output, progress = (output, progress) if rank == 0 else (None, False)
    if output is not None:
        if output.suffix.lower() not in FORMATS:
            raise ValueError(f"{output} must end in {' or '.join(FORMATS)}.")
        check_output(output, overwrite)
    groups, problems, ignored = pair_files(list(map(Path, systems)), Path(reference))
    note_ignored(ignored if progress else [])
    for problem in problems if progress else ():
        warn(problem)
    if not groups:
        raise ValueError("No generated file has a reference of the same name.")
    settings = scorer.describe(device)
    file = FORMATS[output.suffix.lower()](output, settings) if output else None
    rows: list[Row] = []
    try:
        with tqdm(total=sum(len(group.generated) for group in groups), unit="pair", disable=not progress) as bar:
            for new_rows, new_problems, count in _rounds(scorer, groups, device, rank, ranks):
                rows += new_rows
                problems += new_problems
                for problem in new_problems if progress else ():
                    warn(problem)
                if file and rows:
                    file.save_if_due(rows, problems)
                bar.update(count)
        if not rows:
            raise ValueError("No pair could be scored.")
        summary = rank_systems(rows, score)
        if file:
            file.finish(rows, problems, summary)
    except BaseException:
        if file:
            file.abandon(rows, problems)
        raise
    worst = min(rows, key=lambda row: getattr(row, score))
    lowest = worst, lambda: timeline(scorer, worst.generated, worst.reference, device)
    return Comparison(**summary, score=score, settings=settings, problems=problems, pairs=rows, lowest=lowest)


def _rounds(
    scorer: Scorer, groups: Sequence[Group], device: torch.device, rank: int, ranks: int
) -> Iterator[tuple[list[Row], list[str], int]]:
    """Yield each rank's scores, problems and number of pairs, a few references at a time."""
    size = max(1, pairs_at_once(device) // 2 // max(len(group.generated) for group in groups)) * ranks
    for start in range(0, len(groups), size):
        mine = groups[start + rank : start + size : ranks]
        results: list[Any] = [(*_score(scorer, mine, device), sum(len(group.generated) for group in mine))] * ranks
        if ranks > 1:
            dist.all_gather_object(results, results[0])
        yield from results


def _score(scorer: Scorer, groups: Sequence[Group], device: torch.device) -> tuple[list[Row], list[str]]:
    problems = []

    def load(path: Path) -> Mono | None:
        try:
            return scorer.load([NamedClip(str(path), path)], device)[0]
        except (ValueError, OSError) as error:
            problems.append(str(error))
            return None

    pairs, clips = [], []
    for group in groups:
        reference = load(group.reference)
        for system, path in group.generated.items():
            if (clip := load(path)) is not None and reference is not None:
                pairs.append((system, group.name, str(path), str(group.reference)))
                clips.append(scorer.scored_part(clip, reference))
    scores = scorer.score(clips, device).tolist() if pairs else []
    rows = [Row(*pair, *values) for pair, values in zip(pairs, scores, strict=True)]
    problems += [str(overflow_error(row.generated, row.reference)) for row in rows if math.isnan(row.f1)]
    return [row for row in rows if not math.isnan(row.f1)], problems
