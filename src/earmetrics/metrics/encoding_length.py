"""EncodingLength as a metric."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.runtime import as_integers
from earmetrics.metrics.base import CLAIMS, EarMetric, State
from earmetrics.metrics.items import Ids, claims, first_of_each, item_numbers, number_of, unknown_claims
from earmetrics.midi.length_summary import EncodingLengthSummary, summarise_lengths
from earmetrics.midi.lengths import LengthCounts, as_encoding, count_piece, from_released_counts, length_options
from earmetrics.midi.pieces import Piece


class EncodingLength(EarMetric[EncodingLengthSummary]):
    """The mean number of steps that a MIDI piece takes in an encoding.

    See Araki, Mori and Tamura, "BERTを用いた音楽構造理解モデルにおけるエンコード方式の提案" (An encoding for BERT
    models of musical structure).

    Args:
        encoding: `"cp"`, `"measure"`, `"cp-remi"` (REMI on CP's grid and fields), any miditok tokenizer, or what
            `midi.load_tokenizer` takes, such as `"miditok.REMI"`.
        notes_per_step: Of Measure.
        window: Steps in a model's window, for the summary.
        exact_midibert: As in `midi.encode`.
        drums: Whether drum tracks belong to the pieces. By default no encoding gets them, so all get the same notes.
        fidelity: Also decode each piece, for the summary's `surviving_share` and `onset_error`.
        kwargs: The options of `torchmetrics.Metric`.

    Raises:
        ValueError: If the encoding is unknown, or an option is out of range.

    Examples:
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
        drums: bool = False,
        fidelity: bool = False,
        **kwargs: Any,
    ) -> None:
        options = length_options(
            notes_per_step=notes_per_step, window=window, exact_midibert=exact_midibert, drums=drums, fidelity=fidelity
        )
        encoding = as_encoding(encoding, options.notes_per_step)
        settings = {"encoding": encoding.settings, **options._asdict()}
        # A piece with an id may come again, so it keeps a row of its own: that id's number, then its counts.
        states = {"counts": State(torch.int64, "sum"), "items": State(torch.int64, "rows"), **CLAIMS}
        super().__init__(states, settings, **kwargs)
        self._encoding, self._options = encoding, options

    def update(self, pieces: Any, *, ids: Ids = None) -> None:
        """Add pieces.

        Args:
            pieces: A path, bytes, a symusic `Score` or (notes, 4) CP ids; a list of those; or a padded
                (pieces, notes, 4) batch of CP ids.
            ids: An integer or string for each piece. An item that a sampler repeats then counts once.

        Raises:
            ValueError: If a piece is not valid MIDI or CP ids, or the tokenizer fails on it. No piece is then added.
        """
        self._encoding.check_unchanged()
        if isinstance(pieces, Tensor | np.ndarray) and pieces.ndim == 3:
            pieces = list(as_integers("pieces", pieces).cpu())
        elif not isinstance(pieces, list | tuple) and not hasattr(pieces, "__next__"):
            pieces = [pieces]
        counts, data = [], []
        for piece in map(self._read, pieces):
            counts.append(count_piece(piece, self._encoding, self._options))
            data.append(0 if ids is None else number_of(piece.notes.ids, counts[-1]))
        if counts and ids is None:
            self._accumulate(counts=torch.tensor(LengthCounts.total(counts)))
        elif counts:
            items = item_numbers(ids, len(counts))
            self._accumulate(items=torch.cat([items[:, None], torch.tensor(counts)], 1), claims=claims(items, data))

    def _read(self, piece: Any) -> Piece:
        if isinstance(piece, Tensor | np.ndarray):
            if piece.ndim != 2:
                raise ValueError(f"A piece's ids must be (notes, 4), but are {tuple(piece.shape)}.")
            piece = as_integers("pieces", piece).cpu().numpy()
        return self._options.read(piece)

    def _counts(self) -> LengthCounts:
        rows = [self._total("counts").tolist()] if self.metric_state["counts"] else []
        if self.metric_state["items"]:
            items = self._total("items")
            rows += items[first_of_each(items[:, 0]), 1:].tolist()
        return LengthCounts.total(LengthCounts(*row) for row in rows)

    def _value(self) -> Tensor:
        counts = self._counts()
        return torch.tensor(counts.steps / counts.pieces, dtype=torch.float64)

    def _summary(self) -> EncodingLengthSummary:
        return summarise_lengths(self._counts(), self._encoding, self._options)

    def _migrate(self, states: dict[str, list[Tensor]]) -> None:
        if "items" not in states:  # Format 1, which also has fewer counts.
            states["counts"] = [
                part.new_tensor(from_released_counts(part.tolist(), self._encoding)) for part in states["counts"]
            ]
        states.setdefault("claims", unknown_claims(part[:, 0] for part in states.get("items", [])))
