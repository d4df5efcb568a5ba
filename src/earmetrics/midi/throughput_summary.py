"""The summary of EncodingThroughput."""

import math
from dataclasses import dataclass
from typing import Any

from earmetrics._utils.plotting import axes, literal
from earmetrics._utils.results import Result


@dataclass(frozen=True, eq=False)
class EncodingThroughputSummary(Result):
    """Rates of the whole job: all ranks' work over the slowest rank's timed seconds.

    Steps, windows and padding are NaN if any batch was a plain count of notes.

    Attributes:
        notes_per_second: Real notes.
        steps_per_second: Steps that are not padding.
        windows_per_second: Rows of the batches.
        padding_share: Of the steps that were computed.
        seconds: The slowest rank's.
        peak_memory_bytes: The largest rank's: allocated on its GPU, or else resident in its process. 0 if unknown.
        gpu_utilisation: The mean share of time that the GPU was busy, from 0 to 1. None where it is not known.
    """

    notes_per_second: float
    steps_per_second: float
    windows_per_second: float
    padding_share: float
    seconds: float
    peak_memory_bytes: int
    gpu_utilisation: float | None

    def plot(self, ax: Any = None, *, label: str | None = None) -> tuple[Any, Any]:
        """Draw the rates of notes, of real steps, and of the padding computed along with them."""
        figure, ax = axes(ax, size=(6.4, 2.6))
        padding = self.steps_per_second * self.padding_share / max(1 - self.padding_share, 1e-12)
        rates = {"padding steps": padding, "real steps": self.steps_per_second, "notes": self.notes_per_second}
        prefix = "" if label is None else f"{literal(label)}: "
        known = {prefix + name: rate for name, rate in rates.items() if not math.isnan(rate)}
        bars = ax.barh(list(known), list(known.values()))
        ax.bar_label(bars, fmt=" {:,.0f}")
        ax.margins(x=0.2)
        ax.set(xlabel="Per second")
        return figure, ax
