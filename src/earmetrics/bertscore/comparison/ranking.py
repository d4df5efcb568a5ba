"""Means and rankings of systems, with intervals that resample references."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from earmetrics._utils.statistics import mean_estimates
from earmetrics.bertscore.comparison.pairing import Pair
from earmetrics.bertscore.comparison.score_file import Row
from earmetrics.bertscore.maths import Scores


class Generation(NamedTuple):
    """A generated file's best scores over its references. Its `unit` is what an interval resamples."""

    system: str
    label: str | None
    unit: int
    scores: np.ndarray


def reference_units(rows: Sequence[Row]) -> dict[str, int]:
    """A number for each reference's digest. References that share a generation are not independent, and share it."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    numbers = {digest: k for k, digest in enumerate(sorted({row.reference_sha256 for row in rows}))}
    if len({(row.system, row.generated) for row in rows}) == len(rows):
        return numbers
    first: dict[tuple[str, str], int] = {}
    own = [numbers[row.reference_sha256] for row in rows]
    linked = [first.setdefault((row.system, row.generated), k) for row, k in zip(rows, own, strict=True)]
    graph = coo_matrix((np.ones(len(rows)), (own, linked)), (len(numbers),) * 2)
    return dict(zip(numbers, connected_components(graph, directed=False)[1].tolist(), strict=True))


def best_of_references(rows: Mapping[Pair, Row], units: Mapping[str, int]) -> list[Generation]:
    """As in BERTScore, precision, recall and F1 each take their best reference."""
    generations: dict[tuple, Generation] = {}
    for pair, row in rows.items():
        key, scores = (pair.system, pair.generated), np.array(row.scores)
        scores = np.maximum(scores, generations[key].scores) if key in generations else scores
        generations[key] = Generation(pair.system, pair.label, units[row.reference_sha256], scores)
    return list(generations.values())


def means(scores: Sequence[np.ndarray], units: Sequence[int]) -> dict[str, Any]:
    estimates = mean_estimates(np.array(scores, dtype=float), units)
    return {"pairs": len(scores), **dict(zip(Scores._fields, estimates, strict=True))}


def means_by_system(generations: Sequence[Generation]) -> dict[str, dict[str, Any]]:
    systems = defaultdict(list)
    for generation in generations:
        systems[generation.system].append(generation)
    return {system: means([g.scores for g in own], [g.unit for g in own]) for system, own in systems.items()}


def means_by_class(generations: Sequence[Generation]) -> dict[str, dict[str, dict[str, Any]]]:
    classes = defaultdict(list)
    for generation in generations:
        if generation.label is not None:
            classes[generation.label].append(generation)
    return {label: means_by_system(classes[label]) for label in sorted(classes)}


def rank(generations: Sequence[Generation], score: str) -> tuple[int, list[dict[str, Any]]]:
    """How many references all systems have, and the ranking on those. Each counts once, with its generations' mean."""
    systems: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for generation in generations:
        systems[generation.system][generation.unit].append(generation.scores[Scores._fields.index(score)])
    shared = sorted(set.intersection(*map(set, systems.values()))) if systems else []
    if len(systems) < 2 or not shared:
        return len(shared), []
    table = {system: np.array([np.mean(own[unit]) for unit in shared]) for system, own in systems.items()}
    order = sorted(table, key=lambda system: -table[system].mean())
    columns = np.stack([table[system] for system in order], 1)
    leads = [*mean_estimates(columns[:, :-1] - columns[:, 1:]), None]
    return len(shared), [
        {"system": system, score: mean_estimates(table[system][:, None])[0], "lead_over_next": lead}
        for system, lead in zip(order, leads, strict=True)
    ]
