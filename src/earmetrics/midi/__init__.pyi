from .batching import Windows as Windows, length_buckets as length_buckets, windows as windows
from .bert import BertSize as BertSize, MidiBert as MidiBert
from .comparison import EncodingComparison as EncodingComparison, compare_encodings as compare_encodings
from .encodings import decode as decode, encode as encode, real_notes as real_notes
from .heads import (
    MaskedNoteModel as MaskedNoteModel,
    SequenceClassifier as SequenceClassifier,
    mask_notes as mask_notes,
)
from .reading import read as read
from .tokenizers import load_tokenizer as load_tokenizer
from .vocabulary import MASK as MASK, PAD as PAD, VOCABULARY as VOCABULARY
