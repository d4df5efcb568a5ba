"""The summary of FAD and of KAD."""

from dataclasses import dataclass
from typing import Any

from earmetrics._utils.plotting import axes, literal
from earmetrics._utils.results import Result
from earmetrics._utils.statistics import Estimate


@dataclass(frozen=True, eq=False)
class DistanceSummary(Result):
    """A distance between generated audio and references.

    Attributes:
        name: `"FAD"` or `"KAD"`.
        distance: With a 95% jackknife interval, which shows its spread and not its bias.
        between_halves: The distance between two halves of the references, which would be 0 but for the sample's size.
            For FAD it is about twice the bias, if the two sides are equally many. NaN with too few references.
        preds: The number of generated embeddings.
        target: That of the references'.
        bandwidth: Of KAD's kernel.
    """

    name: str
    distance: Estimate
    between_halves: float
    preds: int
    target: int
    bandwidth: float | None = None

    def plot(self, ax: Any = None, *, label: str = "generated") -> tuple[Any, Any]:
        """Draw the distance and its interval as a row under any that `ax` has, and the halves' distance as a line."""
        is_first = ax is None or not ax.has_data()
        figure, ax = axes(ax, size=(6.4, 2.6))
        names = [] if is_first else [tick.get_text() for tick in ax.get_yticklabels()]
        ax.plot(self.distance[1:], [len(names)] * 2, "k")
        ax.plot(self.distance.value, len(names), "ko")
        ax.set_yticks(range(len(names) + 1), [*names, literal(label)])
        ax.set(xlabel=f"{self.name}, with its 95% interval (lower is better)", ylim=(len(names) + 0.5, -0.5))
        if is_first:
            ax.axvline(self.between_halves, color="0.5", linestyle="--", label="between halves of the references")
            ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
        return figure, ax
