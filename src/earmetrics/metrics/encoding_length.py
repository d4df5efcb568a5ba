"""EncodingLength as a metric."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.runtime import as_integers
from earmetrics.metrics.base import EarMetric, State
from earmetrics.midi.length_summary import EncodingLengthSummary, summarise_lengths
from earmetrics.midi.lengths import LengthCounts, length_counter
from earmetrics.midi.vocabulary import Notes, without_padding


class EncodingLength(EarMetric[EncodingLengthSummary]):
    """The mean number of steps that a MIDI piece takes in an encoding (Araki, Mori and Tamura).

    Args:
        encoding: `"cp"`, `"measure"`, `"remi"` (on CP's grid and fields), or any miditok tokenizer.
        notes_per_step: Of Measure.
        window: Steps in a model's window, for the summary.
        exact_midibert: As in `midi.encode`.
        kwargs: The options of `torchmetrics.Metric`.

    Example:
        >>> metric = EncodingLength("measure")
        >>> metric.update(torch.zeros(2, 9, 4, dtype=torch.long))
        >>> metric.compute()
        tensor(3.)
    """

    higher_is_better = False
    plot_lower_bound = 0.0

    def __init__(
        self,
        encoding: Any = "measure",
        *,
        notes_per_step: int = 4,
        window: int = 512,
        exact_midibert: bool = False,
        **kwargs: Any,
    ) -> None:
        counter = length_counter(encoding, notes_per_step, window, exact_midibert)
        super().__init__({"counts": State(torch.int64, "sum")}, counter._asdict(), **kwargs)
        self.counter = counter

    def update(self, pieces: Any) -> None:
        """Add pieces.

        Args:
            pieces: A path, bytes, a symusic `Score` or (notes, 4) CP ids; a list of those; or a padded
                (pieces, notes, 4) batch of CP ids.
        """
        if isinstance(pieces, Tensor | np.ndarray) and pieces.ndim == 3:
            pieces = list(as_integers("pieces", pieces).cpu())
        elif not isinstance(pieces, list | tuple) and not hasattr(pieces, "__next__"):
            pieces = [pieces]
        if counts := [self._count(piece) for piece in pieces]:
            self._accumulate(counts=torch.tensor(LengthCounts.total(counts)))

    def _count(self, piece: Any) -> LengthCounts:
        if not isinstance(piece, Tensor | np.ndarray):
            return self.counter.of_source(piece)
        if piece.ndim != 2:
            raise ValueError(f"A piece's ids must be (notes, 4), but are {tuple(piece.shape)}.")
        return self.counter.of_notes(Notes(without_padding(as_integers("pieces", piece).cpu().numpy())))

    def _value(self) -> Tensor:
        return torch.tensor(self._summary().steps_per_piece, dtype=torch.float64)

    def _summary(self) -> EncodingLengthSummary:
        return summarise_lengths(self.counter, LengthCounts(*self._total("counts").tolist()))

    def _migrated(self, name: str, part: Tensor) -> Tensor:
        """Format 1 ends with the drum and moved notes. It did not count what a miditok tokenizer drops."""
        if len(part) == len(LengthCounts._fields):
            return part
        return torch.cat([part, part[-2:-1] * isinstance(self.counter.encoding, str)])
