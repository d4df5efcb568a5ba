from . import checks as checks, functional as functional, lightning as lightning, midi as midi, notes as notes
from ._networks.sharing import clear_cache as clear_cache
from ._utils.statistics import Estimate as Estimate
from .bertscore.calibration.ratings import Ratings as Ratings, read_ratings as read_ratings
from .bertscore.calibration.result import Calibration as Calibration
from .bertscore.calibration.sweep import Agreement as Agreement, Setting as Setting
from .bertscore.calibration.tuning import calibrate as calibrate
from .bertscore.summary import AudioBERTScoreSummary as AudioBERTScoreSummary
from .bertscore.timeline import Timeline as Timeline, similarity_timeline as similarity_timeline
from .comparison.result import Comparison as Comparison
from .comparison.systems import compare as compare
from .concentration.label_table import read_labels as read_labels
from .concentration.summary import TokenConcentrationSummary as TokenConcentrationSummary, TokenShares as TokenShares
from .concentration.tokenizers.reconstruction import Reconstruction as Reconstruction, reconstruct as reconstruct
from .distances.summary import DistanceSummary as DistanceSummary
from .extractors.custom import Probe as Probe
from .extractors.embedding import embed as embed
from .helix.model import HelixBounds as HelixBounds, HelixFit as HelixFit
from .helix.octaves import OctaveEquivalence as OctaveEquivalence, OctaveGain as OctaveGain
from .helix.periodicity import Periodicity as Periodicity
from .helix.summary import HelicalitySummary as HelicalitySummary
from .metrics.audio_bert_score import AudioBERTScore as AudioBERTScore
from .metrics.base import EarMetric as EarMetric, State as State
from .metrics.distances import (
    AudioDistance as AudioDistance,
    FrechetAudioDistance as FrechetAudioDistance,
    KernelAudioDistance as KernelAudioDistance,
)
from .metrics.encoding_length import EncodingLength as EncodingLength
from .metrics.encoding_throughput import EncodingThroughput as EncodingThroughput
from .metrics.helicality import Helicality as Helicality
from .metrics.token_concentration import TokenConcentration as TokenConcentration
from .midi.length_summary import EncodingLengthSummary as EncodingLengthSummary
from .midi.throughput_summary import EncodingThroughputSummary as EncodingThroughputSummary

__version__: str
