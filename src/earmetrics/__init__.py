"""Audio and music metrics for any PyTorch training loop."""

from typing import TYPE_CHECKING

from earmetrics.lazy import lazy_names

__version__ = "0.2.0"

if TYPE_CHECKING:
    from earmetrics import functional as functional
    from earmetrics import midi as midi
    from earmetrics import notes as notes
    from earmetrics.calibration import calibrate as calibrate
    from earmetrics.extractors.custom import Probe as Probe
    from earmetrics.functional.helix import HelixBounds as HelixBounds
    from earmetrics.metrics.audio_bert_score import AudioBERTScore as AudioBERTScore
    from earmetrics.metrics.encoding_length import EncodingLength as EncodingLength
    from earmetrics.metrics.encoding_throughput import EncodingThroughput as EncodingThroughput
    from earmetrics.metrics.helicality import Helicality as Helicality
    from earmetrics.metrics.token_concentration import TokenConcentration as TokenConcentration
    from earmetrics.ratings import read_ratings as read_ratings
    from earmetrics.timeline import similarity_timeline as similarity_timeline
    from earmetrics.tokenizers.reconstruction import reconstruct as reconstruct

# Names load on first use, so that `earmetrics --help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "calibration": ["calibrate"],
        "extractors.custom": ["Probe"],
        "functional": [],
        "functional.helix": ["HelixBounds"],
        "metrics.audio_bert_score": ["AudioBERTScore"],
        "metrics.encoding_length": ["EncodingLength"],
        "metrics.encoding_throughput": ["EncodingThroughput"],
        "metrics.helicality": ["Helicality"],
        "metrics.token_concentration": ["TokenConcentration"],
        "midi": [],
        "notes": [],
        "ratings": ["read_ratings"],
        "timeline": ["similarity_timeline"],
        "tokenizers.reconstruction": ["reconstruct"],
    },
)
