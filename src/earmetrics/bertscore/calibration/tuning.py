"""The paper's study as a tool: which layer, score, p and lambda agree best with listeners."""

import os
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from earmetrics._audio.batches import Audio, NamedClip, device_of
from earmetrics._utils.runtime import as_tensor, evaluating
from earmetrics._utils.statistics import pearson, spearman
from earmetrics.bertscore.calibration.result import Calibration
from earmetrics.bertscore.calibration.sweep import Objective, Setting, Sweep, agreement
from earmetrics.bertscore.maths import Arithmetic, check_scoring, score_terms, unit_length
from earmetrics.bertscore.scorer import SampleRates, Scorer, Scoring, overflow_error, pair_keys
from earmetrics.checks import NotEnoughDataError, check_choice, check_integer
from earmetrics.extractors.base import ExtractorOptions, Layer
from earmetrics.extractors.cache import fingerprints
from earmetrics.extractors.table import Source

POWERS = (1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 75.0, 106.0, 150.0, 300.0)
LAMS = (-5.0, -4.0, -3.5, -3.0, -2.0, -1.0, 0.0, 0.5, 1.0, 2.0)


def calibrate(
    preds: Audio,
    target: Audio,
    ratings: Sequence[float] | Tensor,
    *,
    systems: Sequence[Hashable] | None = None,
    extractor: Source = "ast",
    powers: Iterable[float] = POWERS,
    lams: Iterable[float] = LAMS,
    objective: Objective = "pearson",
    folds: int = 5,
    trials: int = 40,
    sample_rate: SampleRates = None,
    weights: str | os.PathLike | None = None,
    dtype: torch.dtype = torch.float32,
    arithmetic: Arithmetic = "exact",
    score_padding: bool | None = None,
    device: torch.device | str | None = None,
    progress: bool = False,
) -> Calibration:
    """Correlate every layer, score, p and lambda with ratings, and choose the best. Each clip is embedded once.

    Args:
        preds: Generated clips or their paths.
        target: Each one's reference. References with the same samples count as one, and stay in one fold.
        ratings: Each pair's rating, where higher is better.
        systems: Each pair's system, for the correlation of the systems' means.
        extractor: As in `AudioBERTScore`, like `sample_rate`, `weights`, `dtype`, `arithmetic` and `score_padding`.
        powers: The grid's values of p. The preset's is added.
        lams: The grid's values of lambda. 1 and the preset's are added.
        objective: The correlation to maximise.
        folds: Of the cross-validation.
        trials: Optuna trials after the grid, over those powers and any lambda within the grid's range.
        device: Default: that of `preds`.
        progress: Whether to show a bar.
    """
    options: dict[str, Any] = {"extractor": extractor, "sample_rate": sample_rate, "weights": weights, "dtype": dtype}
    options |= {"arithmetic": arithmetic, "score_padding": score_padding}
    scorer = Scorer(
        ExtractorOptions(extractor, weights, dtype, score_padding), Scoring(arithmetic=arithmetic), sample_rate
    )
    powers, lams = [*map(float, powers)], [*map(float, lams), 1.0]
    for p, lam in ((p, lam) for p in powers for lam in lams):
        check_scoring(p, lam, arithmetic)
    check_choice("objective", objective, ("pearson", "spearman", "within-reference"))
    check_integer("folds", folds, 2)
    check_integer("trials", trials, 0)
    generated, references = scorer.pair_up(preds, target)
    values = _checked_ratings(ratings, systems, len(generated))
    device = device_of(preds) if device is None else torch.empty(0, device=device).device

    # Every clip is read and checked before the first goes through the network.
    pairs = list(zip(generated, references, strict=True))
    keys: list[tuple[bytes, bytes]] = []
    reference_keys = []
    for pair in pairs:
        clip, reference = scorer.load(pair, device)
        keys += pair_keys([scorer.scored_part(clip, reference)])
        reference_keys += fingerprints([reference.samples[: max(reference.end, 1)]])
    groups = _numbered(reference_keys)
    scoring = scorer.scoring(device)
    powers, lams = sorted({*powers, scoring.p}), sorted({*lams, scoring.lam})
    if groups.max() + 1 < folds:
        raise NotEnoughDataError(f"{folds} folds need as many distinct references, but there are {groups.max() + 1}.")
    order = tqdm(np.argsort(groups, kind="stable").tolist(), unit="pair", disable=not progress)
    terms, layers = _all_terms(scorer, pairs, keys, order, powers, device)

    sweep = Sweep(terms, layers, powers, lams, arithmetic)
    system_numbers = None if systems is None else _numbered(systems)
    best = sweep.choose(values, groups, np.arange(len(values)), objective, trials)
    held_out, fold_settings = sweep.cross_validate(values, groups, folds, objective, trials)
    preset = Setting(scoring.layer or layers[-1], "f1", scoring.p, scoring.lam)
    return Calibration(
        best=best,
        cross_validated=agreement(held_out, values, groups, system_numbers),
        in_sample=agreement(sweep.scores(best), values, groups, system_numbers),
        preset=preset,
        preset_agreement=agreement(sweep.scores(preset), values, groups, system_numbers),
        fold_settings=tuple(fold_settings),
        pearson=torch.from_numpy(sweep.grid(lambda scores: pearson(scores, values))),
        spearman=torch.from_numpy(sweep.grid(lambda scores: spearman(scores, values))),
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
    keys: Sequence[tuple[bytes, bytes]],
    order: Iterable[int],
    powers: Sequence[float],
    device: torch.device,
) -> tuple[Tensor, list[Layer]]:
    """The terms of `Sweep`, and the layers. A clip's tokens are held from its first use to its last."""
    network, uses_left = scorer.network.get(device), Counter(key for pair in keys for key in pair)
    held: dict[bytes, dict[Layer, Tensor]] = {}
    terms = {}
    with evaluating(device):
        for k in order:
            pair, clips = keys[k], scorer.scored_part(*scorer.load(pairs[k], device))
            new = {key: clip for key, clip in zip(pair, clips, strict=True) if key not in held}
            for key, tokens in zip(new, network.embed(list(new.values()), ()), strict=True):
                held[key] = {layer: unit_length(tokens.pop(layer)) for layer in list(tokens)}
            layers = list(held[pair[0]])
            terms[k] = torch.stack(
                [score_terms(held[pair[0]][layer], held[pair[1]][layer], powers, scorer.arithmetic) for layer in layers]
            )
            if not terms[k].isfinite().all():
                raise overflow_error(pairs[k][0].label, pairs[k][1].label)
            for key in pair:
                uses_left[key] -= 1
                if not uses_left[key]:
                    del held[key]
    return torch.stack([terms[k] for k in sorted(terms)]).permute(1, 3, 0, 2, 4), layers
