"""A piece as a tensor of ids, and back."""

from typing import Any

import torch
from torch import Tensor

from earmetrics._utils.runtime import as_integers
from earmetrics.midi.lengths import as_encoding, length_options
from earmetrics.midi.reading import Source
from earmetrics.midi.vocabulary import PAD, to_score, without_padding


def encode(
    source: Source, encoding: Any = "cp", *, notes_per_step: int = 4, exact_midibert: bool = False, drums: bool = False
) -> Tensor:
    """Encode a piece, into the ids that `EncodingLength` counts under the same options.

    In CP and Measure a note is four ids: bar, position, pitch and duration. Onsets snap to sixteenth notes in bars of
    four beats, and notes outside 22..107 move by octaves.

    Args:
        source: A path, a file's bytes or a symusic `Score`.
        encoding: What `EncodingLength` takes. A name or file is loaded at each call, so for many pieces pass the
            result of `load_tokenizer`.
        notes_per_step: Of Measure.
        exact_midibert: Reproduce MidiBERT's preprocessing, faults included, as its published arrays need.
        drums: Whether a tokenizer is given the drum tracks.

    Returns:
        (notes, 4) in CP, and (steps, 4 x `notes_per_step`) in Measure, its last step padded. Other encodings give
        (steps,), or (steps, fields) if a step has several ids. Where a tokenizer makes a sequence for each track, they
        come in turn with a step of padding between two, at which `windows` parts them.

    Raises:
        ValueError: If the encoding is unknown, the piece is not valid MIDI, or the tokenizer fails on it.

    Examples:
        >>> encode(decode([[0, 0, 38, 7], [1, 4, 42, 7]]), "measure", notes_per_step=3)
        tensor([[ 0,  0, 38,  7,  1,  4, 42,  7,  2, 16, 86, 64]])
    """
    options = length_options(notes_per_step=notes_per_step, exact_midibert=exact_midibert, drums=drums)
    return torch.from_numpy(as_encoding(encoding, options.notes_per_step).ids(options.read(source)))


def decode(ids: Tensor) -> Any:
    """Turn one piece's CP or Measure ids, padded or in windows, into a symusic `Score`.

    The ids hold no tempo, velocity, instrument or empty bar, so the score is a piano at 120 beats a minute. Notes of
    one pitch that overlap go to separate tracks, so that a file written from the score encodes to the same ids.

    Raises:
        ValueError: If an id is outside the vocabulary, or is a mask.
    """
    return to_score(without_padding(as_integers("ids", ids).cpu().numpy()), separate_overlaps=True)


def real_notes(ids: Tensor) -> Tensor:
    """Which notes of (..., steps, 4 x notes per step) ids are not padding, as (..., steps, notes per step)."""
    return ids[..., ::4] != PAD[0]
