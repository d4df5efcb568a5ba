"""Chooses the AudioBERTScore setting that agrees best with ratings, and measures that choice honestly."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.statistics import RESAMPLES, Estimate, estimate, group_means, pearson, spearman, within_groups
from earmetrics._utils.tuning import minimise
from earmetrics.bertscore.maths import Arithmetic, Scores, mix_terms

Objective = Literal["pearson", "spearman", "within-reference"]


class Setting(NamedTuple):
    layer: int | str
    score: str
    p: float
    lam: float

    def __str__(self) -> str:
        power = "" if self.lam == 1 else f", p={self.p:g}"
        return f"layer={self.layer!r}, score={self.score!r}{power}, lam={self.lam:.4g}"


class Agreement(NamedTuple):
    """Correlations of a metric with ratings. Intervals come from resampling whole references.

    Attributes:
        pearson: Over all pairs.
        spearman: Over all pairs.
        within_reference: Pearson's, after taking each reference's mean from its scores and from its ratings.
        per_system: Pearson's between the systems' means. NaN with fewer than three systems.
    """

    pearson: Estimate
    spearman: Estimate
    within_reference: Estimate
    per_system: float

    def estimate(self, objective: Objective) -> Estimate:
        return getattr(self, objective.replace("-", "_"))

    def on(self, objective: Objective) -> float:
        """The value of one correlation. An undefined one loses to any other."""
        return float(np.nan_to_num(self.estimate(objective).value, nan=-np.inf))


def agreement(values: np.ndarray, ratings: np.ndarray, references: np.ndarray, systems: np.ndarray | None) -> Agreement:
    """How a metric's values follow ratings. References and systems are numbered from 0."""
    found, resampled = _correlations(values, ratings, references)
    both = np.stack([values, ratings])
    per_system = np.nan if systems is None or systems.max() < 2 else float(pearson(*group_means(both, systems)))
    overall, ranked, within = map(estimate, found, resampled.T, strict=True)
    return Agreement(overall, ranked, within, per_system)


def gain(
    values: np.ndarray, rival: np.ndarray, ratings: np.ndarray, references: np.ndarray, objective: Objective
) -> Estimate:
    """How much better some values follow the ratings than a rival's, on the same resamples."""
    own, other = (_correlations(x, ratings, references) for x in (values, rival))
    place = get_args(Objective).index(objective)
    return estimate(
        *(np.nan_to_num(a[..., place]) - np.nan_to_num(b[..., place]) for a, b in zip(own, other, strict=True))
    )


def _correlations(values: np.ndarray, ratings: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One for each objective, on all the pairs and on seeded resamples of the references."""
    both = np.stack([values, ratings])
    both = np.concatenate([both, within_groups(both, references)])

    def on(rows: Any) -> list[np.ndarray]:
        x, y, x_within, y_within = both[:, rows]
        return [pearson(x, y), spearman(x, y), pearson(x_within, y_within)]

    count, generator = references.max() + 1, np.random.default_rng(0)
    repeats = (np.bincount(generator.integers(count, size=count), minlength=count) for _ in range(RESAMPLES // 2))
    rows = np.arange(len(values))
    return np.array(on(rows)), np.array([on(np.repeat(rows, times[references])) for times in repeats])


class Sweep:
    """Every pair's score under any setting, from the (layers, powers, pairs, side, term) means of `score_terms`."""

    def __init__(
        self,
        terms: Tensor,
        layers: Sequence[int | str],
        powers: Sequence[float],
        lams: Sequence[float],
        arithmetic: Arithmetic,
        contrast: float = 1,
    ) -> None:
        self.terms = terms.cpu().double()
        self.mix = partial(mix_terms, arithmetic=arithmetic, contrast=contrast)
        self.layers, self.powers, self.lams = tuple(layers), tuple(powers), tuple(lams)

    def scores(self, setting: Setting) -> np.ndarray:
        terms = self.terms[self.layers.index(setting.layer), self.powers.index(setting.p)]
        return getattr(self.mix(terms, setting.lam), setting.score).numpy()

    def grid(self, measure: Any, rows: Any = slice(None)) -> np.ndarray:
        """A measure of the pairs' scores at every (layer, score, power, lam)."""
        mixed = (torch.stack(self.mix(self.terms[:, :, rows], lam), 1) for lam in self.lams)
        return np.stack([measure(scores.numpy()) for scores in mixed], -1)

    def choose(
        self, ratings: np.ndarray, references: np.ndarray, rows: np.ndarray, objective: Objective, trials: int
    ) -> Setting:
        """The best setting on some rows: the grid's, then Optuna's over p and a continuous lam from there."""
        ratings, groups = ratings[rows], np.unique(references[rows], return_inverse=True)[1]

        def quality(values: np.ndarray) -> np.ndarray:
            if objective == "within-reference":
                found = pearson(within_groups(values, groups), within_groups(ratings, groups))
            else:
                found = (pearson if objective == "pearson" else spearman)(values, ratings)
            return np.nan_to_num(found, nan=-2)

        qualities = self.grid(quality, rows)
        layer, score, power, lam = np.unravel_index(qualities.argmax(), qualities.shape)

        def at(power: int, lam: float) -> Setting:
            return Setting(self.layers[layer], Scores._fields[score], self.powers[power], lam)

        def loss(trial: Any) -> float:
            power = trial.suggest_int("power", 0, len(self.powers) - 1)
            return -float(
                quality(self.scores(at(power, trial.suggest_float("lam", min(self.lams), max(self.lams))))[rows])
            )

        start: dict[str, Any] = {"power": int(power), "lam": self.lams[lam]}
        return at(**(minimise(loss, trials, 0, [start]) if trials else start))

    def cross_validate(
        self, ratings: np.ndarray, references: np.ndarray, folds: int, objective: Objective, trials: int
    ) -> tuple[np.ndarray, list[Setting]]:
        """Each pair's score under the setting chosen without its reference, and those settings."""
        fold_of = (np.random.default_rng(0).permutation(references.max() + 1) % folds)[references]
        held_out, settings = np.empty(len(ratings)), []
        for fold in range(folds):
            settings.append(self.choose(ratings, references, np.flatnonzero(fold_of != fold), objective, trials))
            scores = self.scores(settings[-1])
            # Settings differ in scale. Standardising uses no rating, so nothing leaks.
            held_out[fold_of == fold] = ((scores - scores.mean()) / (scores.std() or 1))[fold_of == fold]
        return held_out, settings
