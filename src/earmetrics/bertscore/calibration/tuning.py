"""The paper's study as a tool: which layer, score, p and lambda agree best with listeners."""

import os
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import batched, product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from earmetrics._audio.batches import Audio, NamedClip, device_of
from earmetrics._utils.runtime import as_tensor, evaluating
from earmetrics._utils.statistics import pearson, spearman
from earmetrics.bertscore.calibration.result import Calibration
from earmetrics.bertscore.calibration.sweep import Objective, Setting, Sweep, agreement, gain
from earmetrics.bertscore.maths import Arithmetic, check_scoring
from earmetrics.bertscore.ordering import Matching
from earmetrics.bertscore.scorer import Scorer, Scoring
from earmetrics.checks import NotEnoughDataError, check_choice, check_integer
from earmetrics.extractors.base import ExtractorOptions, Layer
from earmetrics.extractors.embedding import Embedded, SampleRates, key_of, overflow_error, rows_of
from earmetrics.extractors.table import Source

POWERS = (1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 75.0, 106.0, 150.0, 300.0)
LAMS = (-5.0, -4.0, -3.5, -3.0, -2.0, -1.0, 0.0, 0.5, 1.0, 2.0)


def calibrate(
    preds: Audio,
    target: Audio,
    ratings: Sequence[float] | Tensor,
    *,
    systems: Sequence[Hashable] | None = None,
    extractor: Source | Sequence[Source] = "ast",
    powers: Iterable[float] = POWERS,
    lams: Iterable[float] = LAMS,
    objective: Objective = "pearson",
    folds: int = 5,
    trials: int = 40,
    sample_rate: SampleRates = None,
    weights: str | os.PathLike | None = None,
    dtype: torch.dtype = torch.float32,
    matching: Matching | None = None,
    arithmetic: Arithmetic = "exact",
    score_padding: bool | None = None,
    device: torch.device | str | None = None,
    progress: bool = False,
) -> Calibration:
    """Correlate every layer, score, p and lambda with ratings, and say which to use. Each clip is embedded once.

    Args:
        preds: Generated clips or their paths.
        target: Each one's reference. References with the same samples count as one, and stay in one fold.
        ratings: Each pair's rating, where higher is better.
        systems: Each pair's system, for the correlation of the systems' means.
        extractor: As in `AudioBERTScore`, like `sample_rate`, `weights`, `dtype`, `matching`, `arithmetic` and
            `score_padding`. Of a list, the result is that of the one which agrees best, with the rest as its `others`.
        powers: The grid's values of p. The preset's is added.
        lams: The grid's values of lambda. 1 and the preset's are added.
        objective: The correlation to maximise.
        folds: Of the cross-validation.
        trials: Optuna trials after the grid, over those powers and any lambda within the grid's range.
        device: Default: that of `preds`.
        progress: Whether to show a bar.

    Raises:
        ValueError: For a bad option, clip or rating, which it names.
        NotEnoughDataError: If there are fewer distinct references than folds, or all ratings are equal.
    """
    powers, lams = [*map(float, powers)], [*map(float, lams), 1.0]
    for p, lam in product(powers or [1], lams):
        check_scoring(p, lam, arithmetic)
    check_choice("objective", objective, ("pearson", "spearman", "within-reference"))
    check_integer("folds", folds, 2)
    check_integer("trials", trials, 0)
    sources = list(extractor) if isinstance(extractor, list | tuple) else [extractor]
    if not sources or (len(sources) > 1 and weights is not None):
        raise ValueError("`extractor` must name at least one, and `weights` is for one alone: name a folder instead.")
    given: dict[str, Any] = {"sample_rate": sample_rate, "weights": weights, "dtype": dtype}
    given |= {"arithmetic": arithmetic, "score_padding": score_padding, "matching": matching}
    scorers = [
        Scorer(
            ExtractorOptions(source, weights, dtype, score_padding),
            Scoring(arithmetic=arithmetic, matching=matching),
            sample_rate,
        )
        for source in sources
    ]
    pairs = list(zip(*scorers[0].pair_up(preds, target), strict=True))
    rated = _Rated(
        pairs, _checked_ratings(ratings, systems, len(pairs)), None if systems is None else _numbered(systems)
    )
    device = device_of(preds) if device is None else torch.empty(0, device=device).device
    for scorer in scorers:
        scorer.scoring(device)  # A failed download should not come after another extractor's long run.

    search = _Search(powers, lams, objective, folds, trials)
    results = [
        _calibrate_one(scorer, rated, search, {"extractor": source, **given}, device, progress)
        for source, scorer in zip(sources, scorers, strict=True)
    ]
    winner, *others = sorted(results, key=lambda result: -result.chosen_agreement.on(objective))
    return replace(winner, others=tuple(others))


class _Rated(NamedTuple):
    pairs: list[tuple[NamedClip, NamedClip]]
    ratings: np.ndarray
    systems: np.ndarray | None


class _Search(NamedTuple):
    powers: list[float]
    lams: list[float]
    objective: Objective
    folds: int
    trials: int


@torch.no_grad()
def _calibrate_one(
    scorer: Scorer, rated: _Rated, search: _Search, options: dict[str, Any], device: torch.device, progress: bool
) -> Calibration:
    # Every clip is read and checked before the first goes through the network.
    embedder, keys, references = scorer.embedder, [], []
    for clips in embedder.read(rated.pairs, device):
        keys += [list(map(key_of, embedder.unpadded(pair, device))) for pair in batched(clips, 2, strict=True)]
        references += [clip.digest for clip in clips[1::2]]
    groups = _numbered(references)
    if (count := groups.max() + 1) < search.folds:
        raise NotEnoughDataError(f"{search.folds} folds need as many distinct references, but there are {count}.")
    scoring = scorer.scoring(device)
    powers, lams = sorted({*search.powers, scoring.p}), sorted({*search.lams, scoring.lam})
    order = tqdm(np.argsort(groups, kind="stable").tolist(), unit="pair", disable=not progress)
    terms, layers = _all_terms(scorer, rated.pairs, keys, order, powers, device)

    sweep = Sweep(terms, layers, powers, lams, scoring.arithmetic, scorer.network.get(device).preset.contrast)
    ratings, objective = rated.ratings, search.objective
    best = sweep.choose(ratings, groups, np.arange(len(ratings)), objective, search.trials)
    held_out, fold_settings = sweep.cross_validate(ratings, groups, search.folds, objective, search.trials)
    preset = Setting(scoring.layer or layers[-1], "f1", scoring.p, scoring.lam)
    return Calibration(
        best=best,
        cross_validated=agreement(held_out, ratings, groups, rated.systems),
        in_sample=agreement(sweep.scores(best), ratings, groups, rated.systems),
        preset=preset,
        preset_agreement=agreement(sweep.scores(preset), ratings, groups, rated.systems),
        gain=gain(held_out, sweep.scores(preset), ratings, groups, objective),
        fold_settings=tuple(fold_settings),
        pearson=torch.from_numpy(sweep.grid(lambda scores: pearson(scores, ratings))),
        spearman=torch.from_numpy(sweep.grid(lambda scores: spearman(scores, ratings))),
        objective=objective,
        ratings=torch.tensor(ratings),
        others=(),
        sweep=sweep,
        options=options,
        provenance={k: v for k, v in scorer.describe(device).items() if k not in Setting._fields},
    )


def _checked_ratings(ratings: Any, systems: Sequence[Hashable] | None, pairs: int) -> np.ndarray:
    values = as_tensor(ratings).detach().cpu().double().numpy()
    if values.shape != (pairs,) or (systems is not None and len(systems) != pairs):
        raise ValueError(f"`ratings` and `systems` must have one entry for each of {pairs} pairs.")
    if not np.isfinite(values).all():
        raise ValueError(f"ratings[{np.isfinite(values).argmin()}] is NaN or infinite.")
    if len(np.unique(values)) < 2:
        raise NotEnoughDataError("The ratings must differ, or nothing can correlate with them.")
    return values


def _numbered(items: Any) -> np.ndarray:
    """Numbers from 0 that do not depend on the items' order."""
    names = list(map(repr, items.tolist() if hasattr(items, "tolist") else items))
    return np.unique(names, return_inverse=True)[1]


def _all_terms(
    scorer: Scorer,
    pairs: Sequence[tuple[NamedClip, NamedClip]],
    keys: Sequence[Sequence[Hashable]],
    order: Iterable[int],
    powers: Sequence[float],
    device: torch.device,
) -> tuple[Tensor, list[Layer]]:
    """The terms of `Sweep`, and the layers. A clip's tokens are held from its first use to its last."""
    embedder, uses_left = scorer.embedder, Counter(key for pair in keys for key in pair)
    held: dict[Hashable, dict[Layer, Embedded]] = {}
    terms = {}
    with evaluating(device):
        for k in order:
            pair, clips = keys[k], embedder.unpadded(next(embedder.read([pairs[k]], device)), device)
            new = list({key: clip for key, clip in zip(pair, clips, strict=True) if key not in held}.values())
            for part, found in embedder.run(new, device, ()):
                for layer, tokens in found.items():
                    for index, own in zip(part, rows_of(tokens), strict=True):
                        held.setdefault(key_of(new[index]), {})[layer] = own
            layers = list(held[pair[0]])
            by_layer = ((layer, [held[key][layer] for key in pair]) for layer in layers)
            terms[k] = torch.cat([scorer.terms([both], powers, scorer.grid(layer, device)) for layer, both in by_layer])
            if not terms[k].isfinite().all():
                raise overflow_error(pairs[k][0].label, pairs[k][1].label)
            for key in pair:
                uses_left[key] -= 1
                if not uses_left[key]:
                    del held[key]
    return torch.stack([terms[k] for k in sorted(terms)]).permute(1, 3, 0, 2, 4), layers
