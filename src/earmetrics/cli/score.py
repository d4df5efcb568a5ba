"""`earmetrics score`: AudioBERTScore of files, for one system or several, on one process or under torchrun."""

import math
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from tqdm import tqdm

from earmetrics._audio.batches import NamedClip
from earmetrics._audio.clips import Mono
from earmetrics.cli.common import choose_device, network_options, note_ignored, print_table, warn
from earmetrics.cli.pairing import Group, pair_files
from earmetrics.cli.saving import check_output, save_figures
from earmetrics.cli.score_file import FORMATS, Row
from earmetrics.functional.bert_score import Scores
from earmetrics.scorer import Scorer, overflow_error, pairs_at_once
from earmetrics.statistics import mean_estimates
from earmetrics.summaries.plotting import literal
from earmetrics.timeline import timeline


def run(arguments: Namespace) -> int:
    device = choose_device(arguments.device)
    names = ("layer", "p", "lam", "arithmetic", "score_padding")
    options = {name: getattr(arguments, name) for name in names} | network_options(arguments)
    # Each reference comes once, with all its generations, so a cache would only hold memory.
    scorer = Scorer(arguments.extractor, cache_mb=0, **options)
    groups, problems, ignored = pair_files(arguments.generated, arguments.reference)
    with _ranks() as (rank, ranks):
        if rank == 0:
            _check_outputs(arguments)
            note_ignored(ignored)
            for problem in problems:
                warn(problem)
        if not groups:
            raise ValueError("No generated file has a reference of the same name.")
        scorer.scoring(device)
        rounds = _rounds(scorer, groups, device, rank, ranks)
        if rank == 0:
            total = sum(len(group.generated) for group in groups)
            return _report(arguments, scorer, device, rounds, total, problems)
        for _ in rounds:
            pass
    return 0


@contextmanager
def _ranks() -> Iterator[tuple[int, int]]:
    if not dist.is_available() or not dist.is_torchelastic_launched():
        yield 0, 1
        return
    dist.init_process_group("gloo")
    try:
        yield dist.get_rank(), dist.get_world_size()
    finally:
        dist.destroy_process_group()


def _check_outputs(arguments: Namespace) -> None:
    for path, suffixes in ((arguments.output, FORMATS), (arguments.plot, (".png", ".svg", ".pdf"))):
        if path is not None:
            if path.suffix.lower() not in suffixes:
                raise ValueError(f"{path} must end in {' or '.join(suffixes)}.")
            check_output(path, arguments.overwrite)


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


def _report(
    arguments: Namespace,
    scorer: Scorer,
    device: torch.device,
    rounds: Iterator[tuple[list[Row], list[str], int]],
    total: int,
    problems: list[str],
) -> int:
    output = arguments.output
    settings = scorer.describe(device) if output or arguments.plot else {}
    file = FORMATS[output.suffix.lower()](output, settings) if output else None
    rows: list[Row] = []
    try:
        with tqdm(total=total, unit="pair") as progress:
            for new_rows, new_problems, count in rounds:
                rows += new_rows
                problems += new_problems
                for problem in new_problems:
                    warn(problem)
                if file and rows:
                    file.save_if_due(rows, problems)
                progress.update(count)
        if not rows:
            raise ValueError("No pair could be scored.")
        summary = _summarise(rows, arguments.score)
        if file:
            file.finish(rows, problems, summary)
    except BaseException:
        if file:
            file.abandon(rows, problems)
        raise
    _print(summary, arguments.score)
    if arguments.plot:
        worst = min(rows, key=lambda row: getattr(row, arguments.score))
        figure, ax = timeline(scorer, worst.generated, worst.reference, device).plot()
        ax.set_title(literal(worst.generated))
        save_figures({arguments.plot: lambda: (figure, ax)}, settings)
    if problems:
        warn(f"{len(rows)} pairs were scored; problems named above: {len(problems)}")
    return 1 if problems else 0


def _summarise(rows: Sequence[Row], score: str) -> dict[str, Any]:
    systems: dict[str, dict[str, Row]] = {}
    for row in rows:
        systems.setdefault(row.system, {})[row.name] = row
    means = {}
    for system, own in systems.items():
        estimates = mean_estimates(np.array([row[-3:] for row in own.values()]))
        means[system] = {"pairs": len(own), **dict(zip(Scores._fields, estimates, strict=True))}
    # Only references that every system has can be compared in pairs.
    shared = sorted(set.intersection(*map(set, systems.values())))
    ranking = []
    if len(systems) > 1 and shared:
        table = {system: np.array([getattr(own[name], score) for name in shared]) for system, own in systems.items()}
        order = sorted(table, key=lambda system: -table[system].mean())
        columns = np.stack([table[system] for system in order], 1)
        leads = [*mean_estimates(columns[:, :-1] - columns[:, 1:]), None]
        ranking = [
            {"system": system, score: mean_estimates(table[system][:, None])[0], "lead_over_next": lead}
            for system, lead in zip(order, leads, strict=True)
        ]
    return {"systems": means, "shared_references": len(shared), "ranking": ranking}


def _print(summary: dict[str, Any], score: str) -> None:
    print("Means, with 95% bootstrap intervals")
    means = summary["systems"]
    print_table(([system, *values.values()] for system, values in means.items()), ["system", "pairs", *Scores._fields])
    if summary["ranking"]:
        print(f"\nRanking on the {summary['shared_references']} references that all systems have")
        print_table(
            (
                [k, row["system"], row[score], row["lead_over_next"] or ""]
                for k, row in enumerate(summary["ranking"], 1)
            ),
            ["rank", "system", score, "lead over the next (paired)"],
        )
    elif len(means) > 1:
        print("\nNo ranking: no reference was scored for every system.")
