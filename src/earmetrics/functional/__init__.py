"""The metrics as pure functions."""

from earmetrics.functional.bert_score import Scores, bert_score
from earmetrics.functional.waveforms import audio_bert_score

__all__ = ["Scores", "audio_bert_score", "bert_score"]
