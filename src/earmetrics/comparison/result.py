"""The result of comparing systems."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from earmetrics._utils.plotting import axes, literal
from earmetrics._utils.results import Result
from earmetrics.checks import check_choice
from earmetrics.comparison.columns import Column
from earmetrics.comparison.journal import Row
from earmetrics.comparison.tables import PrintedTable

Means = dict[str, Any]
_SCORES = ("precision", "recall", "f1")


@dataclass(frozen=True, eq=False)
class Comparison(Result):
    """Systems against references. `str` gives its table as text.

    Attributes:
        systems: For each system, its number of scored generations as `"pairs"`, and an `Estimate` for `"precision"`,
            `"recall"`, `"f1"`, each column of `metrics`, `"duration_ratio"` and `"level_db"`.
        baselines: The same for the references against themselves, which is the ceiling, and against other
            references, which is what unrelated audio gets. FAD and KAD there are between two halves of them.
        classes: For each class, each system's AudioBERTScore.
        ranking: From the best, each `"system"`, its score, and its paired `"lead_over_next"`.
        shared_references: The number of references that all systems have, on which they are ranked.
        worst: For each system, its three worst generations by that score, to listen to.
        band: The lowest and highest frequency that the extractor hears, in hertz.
        score: What they are ranked by.
        settings: The options, the weights' identity and the package version.
        problems: Why any file was left out.
        pairs: Every pair's files and scores.
        columns: Each column's title and direction.
    """

    systems: dict[str, Means]
    baselines: dict[str, Means]
    classes: dict[str, dict[str, Means]] = field(repr=False)
    ranking: list[dict[str, Any]]
    shared_references: int
    worst: dict[str, list[dict[str, Any]]] = field(repr=False)
    band: tuple[float, float] | None
    score: str
    settings: dict[str, Any]
    problems: list[str]
    pairs: list[Row] = field(repr=False)
    columns: dict[str, Column] = field(repr=False)

    def __str__(self) -> str:
        return self.text()

    def text(self, *, by_class: bool = False) -> str:
        """The table in aligned columns, and what the scores cannot tell. `by_class` gives the classes' instead."""
        tables = [self._table(_SCORES, by_class), *([] if by_class or not self.pairs else [self._checks()])]
        return "\n\n".join(table.text() for table in tables)

    def markdown(self, *, by_class: bool = False) -> str:
        """The table in Markdown."""
        return self._table((self.score if self.score in _SCORES else "f1",), by_class).markdown()

    def latex(self, *, by_class: bool = False) -> str:
        """The table in LaTeX, which needs the booktabs package."""
        return self._table((self.score if self.score in _SCORES else "f1",), by_class).latex()

    @property
    def _heard(self) -> str:
        layer = "" if self.settings["layer"] is None else f", layer {self.settings['layer']}"
        band = f", which hears {self.band[0]:g} Hz to {self.band[1] / 1000:g} kHz" if self.band else ""
        return f"{self.settings['extractor']}{layer}{band}"

    def _measured(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if any(name in means for means in self.systems.values())]

    def _table(self, scores: tuple[str, ...], by_class: bool) -> PrintedTable:
        if by_class and not self.classes:
            raise ValueError("There are no classes: they come from sub-folders, or from a manifest's `class` column.")
        shown = [*self.classes.values()] if by_class else [self.systems]
        columns = [name for name in self.columns if name in scores or name not in _SCORES]
        columns = [name for name in columns if any(name in means for section in shown for means in section.values())]
        caption = f"Means, with 95% intervals. The extractor is {self._heard}."
        titles = ["AudioBERTScore " * ((name,) == scores) + self.columns[name].heading for name in columns]
        if self.pairs:
            columns, titles = ["pairs", *columns], ["pairs", *titles]

        def rows(named: dict[str, Means], *first: str) -> list[list]:
            return [[*first, name, *map(means.get, columns)] for name, means in named.items()]

        if by_class:
            return PrintedTable(
                caption, ["class", "system", *titles], [rows(v, k) for k, v in self.classes.items()], names=2
            )
        return PrintedTable(caption, ["system", *titles], [rows(self.systems), rows(self.baselines)])

    def _checks(self) -> PrintedTable:
        caption = (
            f"Against the references: what the scores cannot tell, and the worst by {self.columns[self.score].title}."
        )
        rows = []
        for system, means in self.systems.items():
            worst = ", ".join(f"{own['generated']} ({own[self.score]:.3f})" for own in self.worst.get(system, []))
            figures = (
                [f"{means['duration_ratio'].value:.2f} x", f"{means['level_db'].value:+.1f} dB"] if worst else ["", ""]
            )
            rows.append([system, *figures, worst])
        return PrintedTable(caption, ["system", "duration", "level", "listen to"], [rows])

    def plot(self, ax: Any = None, *, metric: str | None = None, label: str | None = None) -> tuple[Any, Any]:
        """Draw the systems from the best, with their intervals, between the references' own figures.

        Args:
            ax: To draw on.
            metric: `"f1"`, `"precision"`, `"recall"`, or a column of `metrics`. Default: the ranking's.
            label: The title. Default: the extractor and what it hears.
        """
        metric = metric or self._measured((self.score, *self.columns))[0]
        check_choice("metric", metric, self._measured(self.columns))
        column = self.columns[metric]
        found = {system: means[metric] for system, means in self.systems.items() if metric in means}
        if metric == self.score and self.ranking:
            found = {row["system"]: row[metric] for row in self.ranking}
        order = sorted(found, key=lambda system: found[system].value, reverse=column.higher_is_better is not False)
        figure, ax = axes(ax, size=(6.4, 1.7 + 0.35 * len(order)))
        ax.hlines(range(len(order)), *zip(*(found[system][1:] for system in order), strict=True), color="C0")
        ax.plot([found[system].value for system in order], range(len(order)), "o")
        for (name, means), style in zip(self.baselines.items(), ("--", ":"), strict=False):
            if metric in means:
                ax.axvline(means[metric].value, color="0.4", linestyle=style, label=name)
        ax.set_yticks(range(len(order)), map(literal, order))
        ax.set(xlabel=f"{literal(column.heading)}, with 95% intervals", ylim=(len(order) - 0.5, -0.5))
        ax.set_title(literal(label or self._heard), fontsize="medium")
        if ax.get_legend_handles_labels()[0]:
            ax.legend(fontsize="small")
        return figure, ax
