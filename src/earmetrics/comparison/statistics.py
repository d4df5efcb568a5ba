"""Means, rankings and distances of systems, with intervals that resample references."""

import base64
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from earmetrics._utils.statistics import Estimate, mean_estimates
from earmetrics.bertscore.maths import Scores
from earmetrics.checks import NotEnoughDataError
from earmetrics.comparison.columns import Column
from earmetrics.comparison.journal import MEASURED, Entries, Row
from earmetrics.comparison.measuring import controls
from earmetrics.comparison.pairing import Pair, Pairing
from earmetrics.distances.frechet import group_moments, summarise_frechet
from earmetrics.distances.kernel import Kernel, summarise_kernel
from earmetrics.distances.sets import GROUPS, Grouped

ITSELF, OTHERS = "references against themselves", "references against others"
_WORST = 3


class Generation(NamedTuple):
    """A generated file's best figures over its references. Its `unit` is what an interval resamples."""

    system: str
    file: str
    classes: tuple[str, ...]
    unit: int
    figures: dict[str, float]


def summarise(
    rows: Mapping[Pair, Row],
    entries: Entries,
    pairing: Pairing,
    couples: Sequence,
    columns: Mapping[str, Column],
    score: str,
) -> dict[str, Any]:
    """The fields of a `Comparison` that hold figures."""
    units = _reference_units(list(rows.values()))
    signs = {name: -1 if column.higher_is_better is False else 1 for name, column in columns.items()}
    generations = _best_of_references(rows, units, signs)
    by_system = _grouped(generations, lambda generation: [generation.system])
    by_class = _grouped(generations, lambda generation: generation.classes)
    summary: dict[str, Any] = {"systems": {system: _means(by_system[system]) for system in pairing.systems}}
    summary["shared_references"], summary["ranking"] = _ranking(by_system, score, signs[score])
    summary["baselines"] = _baselines(entries, couples)
    summary["classes"] = {
        label: {system: _means(own) for system, own in _grouped(by_class[label], lambda g: [g.system]).items()}
        for label in sorted(by_class)
    }
    summary["worst"] = {}
    for system, own in by_system.items():
        scored = sorted((g for g in own if score in g.figures), key=lambda g: signs[score] * g.figures[score])
        summary["worst"][system] = [{"generated": g.file, score: g.figures[score]} for g in scored[:_WORST]]
    for name, column in columns.items():
        if column.is_distance:
            _add_distance(summary, name, column.measure, entries, pairing, generations)
    return summary


def _grouped(generations: Iterable[Generation], keys_of: Any) -> dict[str, list[Generation]]:
    groups = defaultdict(list)
    for generation in generations:
        for key in dict.fromkeys(keys_of(generation)):
            groups[key].append(generation)
    return groups


def _reference_units(rows: Sequence[Row]) -> dict[str, int]:
    """A number for each reference's digest. References that share a generation are not independent, and share it."""
    from scipy.cluster.hierarchy import DisjointSet

    digests = sorted({row.reference_sha256 for row in rows})
    linked = DisjointSet(digests)
    first: dict[tuple[str, str], str] = {}
    for row in rows:
        linked.merge(first.setdefault((row.system, row.generated), row.reference_sha256), row.reference_sha256)
    numbers: dict[str, int] = {}
    return {digest: numbers.setdefault(linked[digest], len(numbers)) for digest in digests}


def _best_of_references(
    rows: Mapping[Pair, Row], units: Mapping[str, int], signs: Mapping[str, int]
) -> list[Generation]:
    """As in BERTScore, each score takes its own best reference. Duration and level take that of F1."""
    found: dict[tuple[str, str], Generation] = {}
    for pair, row in sorted(rows.items(), key=lambda item: -item[1].f1):
        fresh = Generation(pair.system, pair.generated, (), units[row.reference_sha256], {})
        own = found.get(fresh[:2], fresh)
        for name, value in ({name: getattr(row, name) for name in MEASURED} | row.metrics).items():
            if value is not None and (name not in own.figures or signs.get(name, 0) * (value - own.figures[name]) > 0):
                own.figures[name] = value
        found[own.system, own.file] = own._replace(classes=own.classes + pair.classes)
    return [found[key] for key in dict.fromkeys((pair.system, pair.generated) for pair in rows)]


def _means(generations: Sequence[Generation]) -> dict[str, Any]:
    """A column counts only the generations on which it did not fail."""
    means: dict[str, Any] = {"pairs": len(generations)}
    others = dict.fromkeys(name for own in generations for name in own.figures if name not in Scores._fields)
    for names in [Scores._fields, *zip(others)] if generations else ():
        scored = [own for own in generations if names[0] in own.figures]
        table = np.array([[own.figures[name] for name in names] for own in scored])
        means |= zip(names, mean_estimates(table, [own.unit for own in scored]), strict=True)
    return means


def _ranking(systems: Mapping[str, list[Generation]], score: str, sign: int) -> tuple[int, list[dict[str, Any]]]:
    """How many references all systems have, and the ranking on those. Each counts once, with its generations' mean."""
    units: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for system, own in systems.items():
        for generation in filter(lambda generation: score in generation.figures, own):
            units[system][generation.unit].append(generation.figures[score])
    shared = sorted(set.intersection(*map(set, units.values()))) if units else []
    if len(units) < 2 or not shared:
        return len(shared), []
    table = {system: np.array([sum(own[unit]) / len(own[unit]) for unit in shared]) for system, own in units.items()}
    order = sorted(table, key=lambda system: -sign * table[system].mean())
    columns = sign * np.stack([table[system] for system in order], 1)
    leads = [*mean_estimates(columns[:, :-1] - columns[:, 1:]), None]
    return len(shared), [
        {"system": system, score: mean_estimates(table[system][:, None])[0], "lead_over_next": lead}
        for system, lead in zip(order, leads, strict=True)
    ]


def _baselines(entries: Entries, couples: Sequence[Sequence[str]]) -> dict[str, dict[str, Any]]:
    """The references against themselves, and against the others of their couples, which are one piece of evidence."""
    found: dict[str, list[Generation]] = defaultdict(list)
    for number, couple in enumerate(couples):
        for place, key in enumerate(filter(entries.__contains__, controls(couple))):
            name, unit = (ITSELF, 3 * number + place) if key[1] == key[2] else (OTHERS, number)
            scores = [entries[key][name] for name in Scores._fields]
            # The other way round, precision and recall change places.
            for way in [scores, [scores[1], scores[0], scores[2]]][: 1 + (name == OTHERS and len(couple) == 2)]:
                found[name].append(Generation(name, key[1], (), unit, dict(zip(Scores._fields, way, strict=True))))
    return {name: _means(own) for name, own in found.items()}


def _add_distance(
    summary: dict[str, Any], name: str, kind: str, entries: Entries, pairing: Pairing, generations: Iterable[Generation]
) -> None:
    """A generation shares its reference's group, so that an interval leaves them out together."""
    units = {generation.file: generation.unit for generation in generations}
    units |= {pair.reference: units[pair.generated] for pair in pairing.pairs if pair.generated in units}

    def embeddings(owner: str, files: Iterable[str], *, distinct: bool = False) -> Grouped:
        found = sorted((entries["mean", file]["samples"], file) for file in files if ("mean", file) in entries)
        chosen = list(dict(found).values()) if distinct else [file for _, file in found]
        if len(chosen) < 2:
            raise NotEnoughDataError(
                f"FAD and KAD need two readable files on each side, but {owner} has {len(chosen)}."
            )
        content = bytearray().join(base64.b64decode(entries["mean", file]["mean"]) for file in chosen)
        groups = torch.tensor([units.get(file, k) % GROUPS for k, file in enumerate(chosen)])
        return Grouped(torch.frombuffer(content, dtype=torch.float32).view(len(chosen), -1), groups)

    references = embeddings("the reference", pairing.references, distinct=True)
    target: Any = group_moments(references) if kind == "fad" else Kernel(references)
    for system, files in pairing.systems.items():
        preds = embeddings(system, files)
        result = summarise_frechet(group_moments(preds), target) if kind == "fad" else summarise_kernel(preds, target)
        summary["systems"][system][name] = result.distance
    summary["baselines"].setdefault(OTHERS, {})[name] = Estimate(result.between_halves, math.nan, math.nan)
