"""CP, a note a step, and Measure, several consecutive notes a step, as tensors."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.runtime import as_integers
from earmetrics.checks import check_choice, check_integer
from earmetrics.midi.reading import Source, name_of, read
from earmetrics.midi.vocabulary import PAD, note_ids, to_score, without_padding


def encode(
    source: Source,
    encoding: Literal["cp", "measure"] = "cp",
    *,
    notes_per_step: int = 4,
    exact_midibert: bool = False,
) -> Tensor:
    """Encode a piece. A note is four ids: bar, position, pitch and duration.

    Onsets snap to sixteenth notes in bars of four beats. Drums are left out, and notes outside 22..107 move by octaves.

    Args:
        source: A path, a file's bytes or a symusic `Score`.
        encoding: `"cp"` gives (notes, 4). `"measure"` gives (steps, 4 x `notes_per_step`), its last step padded.
        notes_per_step: Of Measure.
        exact_midibert: Reproduce MidiBERT's preprocessing, faults included, as its published arrays need.

    Examples:
        >>> encode(decode([[0, 0, 38, 7], [1, 4, 42, 7]]), "measure", notes_per_step=3)
        tensor([[ 0,  0, 38,  7,  1,  4, 42,  7,  2, 16, 86, 64]])
    """
    check_choice("encoding", encoding, ("cp", "measure"))
    check_integer("notes_per_step", notes_per_step, 1, 1024)
    ids = note_ids(read(source), name_of(source), exact_midibert).ids
    if encoding == "measure":
        ids = np.concatenate([ids, np.full((-len(ids) % notes_per_step, 4), PAD)]).reshape(-1, 4 * notes_per_step)
    return torch.from_numpy(ids)


def decode(ids: Tensor) -> Any:
    """Turn one piece's CP or Measure ids, padded or in windows, into a symusic `Score`.

    The ids hold no tempo, velocity, instrument or empty bar, so the score is a piano at 120 beats a minute. Notes of
    one pitch that overlap go to separate tracks, so that a file written from the score encodes to the same ids.
    """
    return to_score(without_padding(as_integers("ids", ids).cpu().numpy()), separate_overlaps=True)


def real_notes(ids: Tensor) -> Tensor:
    """Which notes of (..., steps, 4 x notes per step) ids are not padding, as (..., steps, notes per step)."""
    return ids[..., ::4] != PAD[0]
