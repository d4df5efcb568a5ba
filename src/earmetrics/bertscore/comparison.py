"""The result of comparing systems, and their ranking."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from earmetrics._utils.plotting import literal
from earmetrics._utils.statistics import mean_estimates
from earmetrics.bertscore.maths import Scores
from earmetrics.bertscore.score_file import Row
from earmetrics.bertscore.timeline import Timeline


@dataclass(frozen=True)
class Comparison:
    """Each system's means, and their `ranking` by `score` on the `shared_references` that all of them have."""

    systems: dict[str, dict[str, Any]]
    shared_references: int
    ranking: list[dict[str, Any]]
    score: str
    settings: dict[str, Any]
    problems: list[str]
    pairs: list[Row] = field(repr=False)
    lowest: tuple[Row, Callable[[], Timeline]] = field(repr=False)

    def plot_lowest(self, ax: Any = None) -> tuple[Any, Any]:
        """Draw the lowest-scoring pair's similarity over time."""
        figure, ax = self.lowest[1]().plot(ax)
        ax.set_title(literal(self.lowest[0].generated))
        return figure, ax


def rank_systems(rows: Sequence[Row], score: str) -> dict[str, Any]:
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
