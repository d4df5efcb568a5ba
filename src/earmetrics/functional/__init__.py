"""The metrics as pure functions."""

from earmetrics.bertscore.maths import Scores, bert_score
from earmetrics.bertscore.waveforms import audio_bert_score
from earmetrics.concentration.share import token_concentration
from earmetrics.distances.frechet import frechet_distance
from earmetrics.distances.kernel import kernel_distance
from earmetrics.helix.model import HelixFit
from earmetrics.helix.octaves import OctaveEquivalence, octave_equivalence
from earmetrics.helix.periodicity import Periodicity, helicality_p_value, pitch_periodicity
from earmetrics.helix.score import fit_helix, helicality

__all__ = [
    "HelixFit",
    "OctaveEquivalence",
    "Periodicity",
    "Scores",
    "audio_bert_score",
    "bert_score",
    "fit_helix",
    "frechet_distance",
    "helicality",
    "helicality_p_value",
    "kernel_distance",
    "octave_equivalence",
    "pitch_periodicity",
    "token_concentration",
]
