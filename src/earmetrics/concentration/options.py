"""The options that TokenConcentration's function and class share."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from earmetrics.checks import check_choice, check_integer

Encoding = Literal["onehot", "ordinal"]
Evidence = Literal["paper", "held-out"]
EVIDENCE = ("paper", "held-out")
MAX_TIME_BINS = 10_000
PAPER_TOP_K, _PAPER_POSITIONS = 40, 128


@dataclass(frozen=True)
class ConcentrationOptions:
    """Making one checks it."""

    top_k: int | None
    evidence: Evidence
    time_bins: int | None
    codebooks: int | None
    encoding: Encoding
    classifier: Any
    seed: int

    def __post_init__(self) -> None:
        if self.top_k is not None:
            check_integer("top_k", self.top_k, 1)
        check_choice("evidence", self.evidence, EVIDENCE)
        if self.time_bins is not None:
            check_integer("time_bins", self.time_bins, 1, MAX_TIME_BINS)
        if self.codebooks is not None:
            check_integer("codebooks", self.codebooks, 1)
        if self.time_bins and self.codebooks:
            self.top_of(self.time_bins * self.codebooks)
        check_choice("encoding", self.encoding, ("onehot", "ordinal"))
        check_integer("seed", self.seed, 0, 2**32 - 1)
        is_estimator = hasattr(self.classifier, "fit") and hasattr(self.classifier, "get_params")
        if self.classifier is not None and not is_estimator:
            raise ValueError(f"`classifier` must be a scikit-learn estimator, but got {self.classifier!r}.")

    def top_of(self, positions: int) -> int:
        """The given `top_k`, or the paper's, or among too few positions for that, the paper's proportion of them."""
        if self.top_k is None:
            return PAPER_TOP_K if positions >= PAPER_TOP_K else math.ceil(positions * PAPER_TOP_K / _PAPER_POSITIONS)
        if self.top_k > positions:
            raise ValueError(f"`top_k` is {self.top_k}, but there are only {positions} positions.")
        return int(self.top_k)
