"""The options that TokenConcentration's function and class share."""

from dataclasses import dataclass
from typing import Any, Literal

from earmetrics.checks import check_choice, check_integer

Encoding = Literal["onehot", "ordinal"]
Evidence = Literal["paper", "held-out"]
EVIDENCE = ("paper", "held-out")
MAX_TIME_BINS = 10_000


@dataclass(frozen=True)
class ConcentrationOptions:
    """Making one checks it."""

    top_k: int
    evidence: Evidence
    time_bins: int | None
    codebooks: int | None
    encoding: Encoding
    classifier: Any
    seed: int

    def __post_init__(self) -> None:
        check_integer("top_k", self.top_k, 1)
        check_choice("evidence", self.evidence, EVIDENCE)
        if self.time_bins is not None:
            check_integer("time_bins", self.time_bins, 1, MAX_TIME_BINS)
        if self.codebooks is not None:
            check_integer("codebooks", self.codebooks, 1)
        if self.time_bins and self.codebooks and self.top_k > (positions := self.time_bins * self.codebooks):
            raise ValueError(
                f"`top_k` is {self.top_k}, but `codebooks` and `time_bins` give only {positions} positions."
            )
        check_choice("encoding", self.encoding, ("onehot", "ordinal"))
        check_integer("seed", self.seed, 0, 2**32 - 1)
        is_estimator = hasattr(self.classifier, "fit") and hasattr(self.classifier, "get_params")
        if self.classifier is not None and not is_estimator:
            raise ValueError(f"`classifier` must be a scikit-learn estimator, but got {self.classifier!r}.")
