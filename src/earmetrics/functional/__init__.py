"""The metrics as pure functions."""

from earmetrics.bertscore.maths import Scores, bert_score
from earmetrics.bertscore.waveforms import audio_bert_score
from earmetrics.concentration.share import token_concentration
from earmetrics.distances.frechet import frechet_distance
from earmetrics.distances.kernel import kernel_distance
from earmetrics.helix.model import HelixFit
from earmetrics.helix.periodicity import Periodicity
from earmetrics.helix.score import fit_helix, helicality
from earmetrics.helix.significance import helicality_p_value, pitch_periodicity

__all__ = [
    "HelixFit",
    "Periodicity",
    "Scores",
    "audio_bert_score",
    "bert_score",
    "fit_helix",
    "frechet_distance",
    "helicality",
    "helicality_p_value",
    "kernel_distance",
    "pitch_periodicity",
    "token_concentration",
]
