"""The CP and Measure encodings of MIDI, of Araki, Mori and Tamura, and the model that takes them."""

from earmetrics.midi.batching import Windows, length_buckets, windows
from earmetrics.midi.bert import BertSize, MidiBert
from earmetrics.midi.encodings import decode, encode, real_notes
from earmetrics.midi.heads import MaskedNoteModel, SequenceClassifier, mask_notes
from earmetrics.midi.reading import read
from earmetrics.midi.vocabulary import MASK, PAD, VOCABULARY

__all__ = [
    "MASK",
    "PAD",
    "VOCABULARY",
    "BertSize",
    "MaskedNoteModel",
    "MidiBert",
    "SequenceClassifier",
    "Windows",
    "decode",
    "encode",
    "length_buckets",
    "mask_notes",
    "read",
    "real_notes",
    "windows",
]
