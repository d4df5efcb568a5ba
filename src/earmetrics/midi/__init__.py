"""The CP and Measure encodings of MIDI, of Araki, Mori and Tamura, and the model that takes them."""

from typing import TYPE_CHECKING

from earmetrics.lazy import lazy_names

if TYPE_CHECKING:
    from earmetrics.midi.batching import Windows as Windows
    from earmetrics.midi.batching import length_buckets as length_buckets
    from earmetrics.midi.batching import windows as windows
    from earmetrics.midi.bert import BertSize as BertSize
    from earmetrics.midi.bert import MidiBert as MidiBert
    from earmetrics.midi.encodings import decode as decode
    from earmetrics.midi.encodings import encode as encode
    from earmetrics.midi.encodings import real_notes as real_notes
    from earmetrics.midi.heads import MaskedNoteModel as MaskedNoteModel
    from earmetrics.midi.heads import SequenceClassifier as SequenceClassifier
    from earmetrics.midi.heads import mask_notes as mask_notes
    from earmetrics.midi.notes import MASK as MASK
    from earmetrics.midi.notes import PAD as PAD
    from earmetrics.midi.notes import VOCABULARY as VOCABULARY
    from earmetrics.midi.reading import read as read

# Counting lengths needs no torch, and `earmetrics encoding` would spend most of its time importing it.
__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "batching": ["Windows", "length_buckets", "windows"],
        "bert": ["BertSize", "MidiBert"],
        "encodings": ["decode", "encode", "real_notes"],
        "heads": ["MaskedNoteModel", "SequenceClassifier", "mask_notes"],
        "notes": ["MASK", "PAD", "VOCABULARY"],
        "reading": ["read"],
    },
)
