"""The metrics as pure functions."""

from earmetrics.functional.bert_score import Scores, bert_score
from earmetrics.functional.helicality import fit_helix, helicality
from earmetrics.functional.helix import HelixFit
from earmetrics.functional.helix_null import helicality_p_value
from earmetrics.functional.token_concentration import token_concentration
from earmetrics.functional.waveforms import audio_bert_score

__all__ = [
    "HelixFit",
    "Scores",
    "audio_bert_score",
    "bert_score",
    "fit_helix",
    "helicality",
    "helicality_p_value",
    "token_concentration",
]
