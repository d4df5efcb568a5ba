"""`compare`: AudioBERTScore, FAD and KAD of several systems' files, from one pass of the network."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from earmetrics._utils.statistics import Estimate
from earmetrics.bertscore.comparison import ranking
from earmetrics.bertscore.comparison.pairing import Pairing, pair_files, read_manifest
from earmetrics.bertscore.comparison.result import OTHERS, Comparison
from earmetrics.bertscore.comparison.running import Run, checked_saving
from earmetrics.bertscore.maths import Arithmetic, Scores
from earmetrics.bertscore.ordering import Matching
from earmetrics.bertscore.scorer import Scorer, Scoring
from earmetrics.checks import NotEnoughDataError, check_choice
from earmetrics.distances.frechet import group_moments, summarise_frechet
from earmetrics.distances.kernel import Kernel, summarise_kernel
from earmetrics.distances.sets import GROUPS, Grouped
from earmetrics.extractors.base import ExtractorOptions, Layer
from earmetrics.extractors.table import Source

Location = str | os.PathLike

_CACHE_MB = 512
# How each distance prepares the references, once, and then summarises a system against them.
_DISTANCES: dict[str, tuple[Any, Any]] = {
    "fad": (group_moments, lambda preds, target: summarise_frechet(group_moments(preds), target)),
    "kad": (Kernel, summarise_kernel),
}


def compare(
    systems: Mapping[str, Location] | Sequence[Location] | Location,
    reference: Location | None = None,
    *,
    extractor: Source = "ast",
    metrics: Iterable[Literal["fad", "kad"]] = (),
    score: Literal["f1", "precision", "recall"] = "f1",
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
        metrics: Distances to add. They take all of a system's files, and need no pairs.
        score: What to rank by.
        root: As in `read_ratings`, like `encoding`, for a manifest.
        output: A .csv or .json file for every pair's scores.
        overwrite: Whether it may replace a file.
        resume: Go on from the scores in `output`, or in the draft that an interrupted run left.
        device: Where the network runs.
        distributed: Share the work among the ranks of `torch.distributed`, all of which must call this.
        progress: Whether to show a bar, and each problem as it comes.
    """
    metrics = list(dict.fromkeys([metrics] if isinstance(metrics, str) else metrics))  # type: ignore[list-item]
    for name in metrics:
        check_choice("metrics", name, _DISTANCES)
    check_choice("score", score, Scores._fields)
    options = ExtractorOptions(extractor, weights, dtype, score_padding)
    scorer = Scorer(options, Scoring(layer, p, lam, arithmetic, matching), sample_rate, _CACHE_MB)
    saving = checked_saving(None if output is None else Path(output), overwrite, resume)
    pairing = _pairing(systems, reference, root, encoding, may_be_unpaired=bool(metrics))
    device = torch.empty(0, device=device).device
    run = Run(scorer, pairing, device, distributed, progress)
    with run.completed(saving, embed=bool(metrics)) as summary:
        if pairing.pairs and not run.rows:
            raise ValueError(f"No pair could be scored: {run.problems[-1]}")
        units = ranking.reference_units(list(run.rows.values()))
        generations = ranking.best_of_references(run.rows, units)
        means = ranking.means_by_system(generations)
        summary["systems"] = {system: means.get(system, {"pairs": 0}) for system in pairing.systems}
        summary["shared_references"], summary["ranking"] = ranking.rank(generations, score)
        summary["baselines"], summary["classes"] = run.baselines(), ranking.means_by_class(generations)
        summary["band"] = scorer.network.get(device).band
        if metrics:
            _add_distances(summary, metrics, run, units)
    return Comparison(
        **summary, score=score, settings=run.settings, problems=run.problems, pairs=list(run.rows.values())
    )


def _pairing(
    systems: Any, reference: Location | None, root: Location | None, encoding: str | None, *, may_be_unpaired: bool
) -> Pairing:
    is_one = isinstance(systems, str | os.PathLike)
    if reference is None:
        if not is_one or Path(systems).is_dir():
            raise ValueError("Give the systems and then the references, or one manifest alone.")
        return read_manifest(Path(systems), None if root is None else Path(root), encoding)
    if root is not None or encoding is not None:
        raise ValueError("`root` and `encoding` are for a manifest.")
    if not isinstance(systems, Mapping):
        paths = list(map(Path, [systems] if is_one else systems))
        if len(systems := {str(path): path for path in paths}) < len(paths):
            raise ValueError("A system is given twice.")
    named = {str(name): Path(path) for name, path in systems.items()}
    pairing = pair_files(named, Path(reference), may_be_unpaired=may_be_unpaired)
    if not pairing.pairs and not (may_be_unpaired and named):
        raise ValueError("No generated file has a reference of the same name. FAD and KAD need none: see --metrics.")
    return pairing


def _add_distances(summary: dict[str, Any], metrics: Sequence[str], run: Run, units: Mapping[str, int]) -> None:
    """A generation shares its reference's group, so that an interval leaves them out together."""
    groups = {digest: unit % GROUPS for digest, unit in units.items()}
    groups |= {
        row.generated_sha256: groups[row.reference_sha256]
        for row in run.rows.values()
        if row.generated_sha256 not in units
    }

    def embeddings(name: str, digests: Iterable[str | None]) -> Grouped:
        found = sorted(digest for digest in digests if digest is not None and digest in run.notes)
        if len(found) < 2:
            raise NotEnoughDataError(f"FAD and KAD need two readable files on each side, but {name} has {len(found)}.")
        rows = torch.from_numpy(np.stack([run.notes[digest] for digest in found]))
        return Grouped(rows, torch.tensor([groups.get(digest, k % GROUPS) for k, digest in enumerate(found)]))

    known = sorted(run.notes.keys() & set(map(run.digests.get, run.pairing.references)))
    target = embeddings("the reference", {run.notes[f"samples of {file}"].tobytes(): file for file in known}.values())
    for metric in metrics:
        prepare, summarise = _DISTANCES[metric]
        prepared = prepare(target)
        for system, files in run.pairing.systems.items():
            result = summarise(embeddings(system, map(run.digests.get, files)), prepared)
            summary["systems"][system][metric] = result.distance
        summary["baselines"].setdefault(OTHERS, {})[metric] = Estimate(result.between_halves, math.nan, math.nan)
