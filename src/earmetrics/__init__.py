"""Audio and music metrics for any PyTorch training loop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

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

# Names load on first use, so that `earmetrics --help` does not wait for torch.
_SUBMODULES = ("functional", "midi", "notes")
_HOMES = {
    "AudioBERTScore": "metrics.audio_bert_score",
    "EncodingLength": "metrics.encoding_length",
    "EncodingThroughput": "metrics.encoding_throughput",
    "Helicality": "metrics.helicality",
    "HelixBounds": "functional.helix",
    "Probe": "extractors.custom",
    "TokenConcentration": "metrics.token_concentration",
    "calibrate": "calibration",
    "read_ratings": "ratings",
    "similarity_timeline": "timeline",
}
__all__ = [*_HOMES, *_SUBMODULES]  # noqa: PLE0604


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
