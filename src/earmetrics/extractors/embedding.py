"""From audio to one layer's tokens, with each clip run through a network only once where that is safe."""

import math
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor

from earmetrics._audio.batches import Audio, Lengths, NamedClip, device_of, load_clips, split_batch
from earmetrics._audio.clips import AudioFormat, Mono, without_shared_padding
from earmetrics._audio.limits import check_sample_rate
from earmetrics._utils.runtime import to_host
from earmetrics.checks import check_integer, check_number
from earmetrics.extractors.base import Extractor, ExtractorOptions, Layer, check_layer
from earmetrics.extractors.cache import EmbeddingCache
from earmetrics.extractors.table import Source, preset_of, shared_extractor

SampleRates = int | tuple[int, int] | None

_CPU_CLIPS, _ACCELERATOR_CLIPS = 16, 64
_SAMPLES_AT_ONCE = 16000 * 640


def embed(
    audio: Audio,
    extractor: Source = "ast",
    *,
    lengths: Lengths = None,
    layer: Layer | None = None,
    sample_rate: int | None = None,
    weights: str | os.PathLike | None = None,
    dtype: torch.dtype = torch.float32,
    score_padding: bool = False,
) -> list[Tensor]:
    """Return each clip's tokens as a float32 (tokens, dim) tensor, on the device of `audio`.

    The audio and the options are those of `AudioBERTScore`. Gradients reach the audio as in `audio_bert_score`. Exact
    zeros at a clip's end are left out, unless `score_padding` is set.

    Examples:
        >>> [tokens.shape for tokens in embed(torch.randn(2, 8000), "cochlea", sample_rate=16000)]
        [torch.Size([72, 289]), torch.Size([72, 289])]
    """
    check_sample_rate(sample_rate)
    embedder = Embedder(ExtractorOptions(extractor, weights, dtype, score_padding), layer, sample_rate)
    device = device_of(audio)
    tokens: list[Tensor] = []
    if not callable(extractor):
        embedder.network.get(device)
        _LATEST_NETWORK[:] = [embedder.network]
    for named in chunks(split_batch(audio, "audio", lengths, sample_rate), device):
        clips = [embedder.unpadded(clip)[0] for clip in embedder.load(named, device)]
        tokens += embedder.run(clips, device)
        check_features(tokens[-len(named) :], named)
    return tokens


_LATEST_NETWORK: list[Any] = []
"""Keeps the network of the latest call of `embed` loaded for the next."""


class _Round:
    """The tokens of the latest batch on a network, for the other metrics that are about to get the same batch."""

    def __init__(self, capacity: float) -> None:
        self.cache = EmbeddingCache(capacity)
        self.embedders: WeakSet[Embedder] = WeakSet()


_ROUNDS: WeakKeyDictionary[Extractor, _Round] = WeakKeyDictionary()


class Embedder:
    """An extractor with a layer, the user's sample rates and a cache. The options are those of `AudioBERTScore`."""

    def __init__(
        self,
        options: ExtractorOptions,
        layer: Any,
        sample_rate: SampleRates,
        cache_mb: float = 0,
        *,
        is_sharp: bool = True,
    ) -> None:
        self.is_sharp = is_sharp
        self.network = shared_extractor(options)
        self.preset = preset_of(self.network.options)
        if layer is not None:
            if not isinstance(layer, str) or not (self.preset.layers or callable(options.source)):
                check_integer("layer", layer, 1)
                layer = int(layer)
            check_layer(layer, self.preset.layers)
        check_number("cache_mb", cache_mb, 0, math.inf)
        self.given_layer, self.rates = layer, _pair_of_rates(sample_rate)
        # A user's callable may be in training, so nothing that it returned before can be reused.
        self.capacity = 0 if callable(options.source) else cache_mb * 2**20
        self.cache = EmbeddingCache(self.capacity)

    @property
    def settings(self) -> dict[str, Any]:
        """All that affects the tokens, as far as it is known without loading the network."""
        layers = self.preset.layers
        layer = self.given_layer or ((self.preset.layer or layers[-1]) if layers else None)
        return {**self.network.options._asdict(), "layer": layer, "sample_rate": self.rates}

    def layer(self, device: torch.device) -> Layer | None:
        """The given layer, or else the loaded network's default. None is the last of a user's callable."""
        extractor = self.network.get(device)
        if self.given_layer is not None:
            check_layer(self.given_layer, extractor.layers)
        return self.given_layer or extractor.preset.layer or (extractor.layers[-1] if extractor.layers else None)

    def audio_format(self, device: torch.device) -> AudioFormat:
        return self.network.get(device).audio_format.or_at(self.rates[1])._replace(is_sharp=self.is_sharp)

    def load(self, clips: Sequence[NamedClip], device: torch.device) -> list[Mono]:
        """The clips of `split_batch`, checked and at the extractor's rate. They keep their gradients."""
        return load_clips(clips, self.audio_format(device), device, gradients=True)

    def unpadded(self, *clips: Mono) -> list[Tensor]:
        """The part of a clip, or of a pair, that counts."""
        if self.network.options.score_padding:
            return [clip.samples for clip in clips]
        return without_shared_padding(clips, self.audio_format(clips[0].samples.device))

    def run(self, clips: Sequence[Tensor], device: torch.device) -> list[Tensor]:
        """Each clip's tokens, from the network."""
        extractor, layer = self.network.get(device), self.layer(device)
        if not extractor.is_differentiable and any(clip.requires_grad for clip in clips):
            raise ValueError(
                f"No gradient can pass through the extractor {self.network.options.source!r}. Detach the audio, or "
                "use cochlea, AST, Whisper, wav2vec 2.0 or your own callable."
            )
        return [layers.popitem()[1] for layers in extractor.embed(clips, () if layer is None else [layer])]

    def start_batch(self, device: torch.device) -> None:
        """Join the network's round, or begin a new one if this embedder has already had its turn."""
        extractor = self.network.get(device)
        if self.capacity:
            if extractor not in _ROUNDS or self in _ROUNDS[extractor].embedders:
                _ROUNDS[extractor] = _Round(self.capacity)
            _ROUNDS[extractor].embedders.add(self)

    def tokens(
        self, clips: dict[bytes, Tensor], device: torch.device, kept: Collection[bytes] = ()
    ) -> dict[bytes, Tensor]:
        """The tokens of clips by their fingerprints. Those that are `kept` are cached beyond this batch."""
        shared = _ROUNDS.get(self.network.get(device)) if self.capacity else None
        recent, prefix = shared.cache if shared else self.cache, (device, self.layer(device))
        found = {}
        for key, clip in clips.items():
            for cache in () if clip.requires_grad else (self.cache, recent):
                if (hit := cache.get((*prefix, key))) is not None:
                    found[key] = hit
        missing = [key for key in clips if key not in found]
        found.update(zip(missing, self.run([clips[key] for key in missing], device), strict=True))
        for key, tokens in found.items():
            if shared and not tokens.requires_grad:
                recent.put((*prefix, key), tokens)
            if key in kept and not tokens.requires_grad:
                self.cache.put((*prefix, key), tokens)
        return found


def chunks(items: Sequence, device: torch.device) -> Iterator[Sequence]:
    """As many clips or pairs at a time as are loaded together."""
    step = _CPU_CLIPS if device.type == "cpu" else _ACCELERATOR_CLIPS
    return (items[start : start + step] for start in range(0, len(items), step))


def split_by_samples(sizes: Sequence[int]) -> Iterator[range]:
    """Split items of these numbers of samples into stretches whose tokens may be held together."""
    start = total = 0
    for index, size in enumerate(sizes):
        if total and total + size > _SAMPLES_AT_ONCE:
            yield range(start, index)
            start, total = index, 0
        total += size
    yield range(start, len(sizes))


def check_features(features: Sequence[Tensor], clips: Sequence[NamedClip]) -> None:
    """Name the first clip whose features overflowed. The device is waited for once."""
    extremes = to_host([torch.stack(own.detach().aminmax()) for own in features])
    for clip, (low, high) in zip(clips, extremes, strict=True):
        if not math.isfinite(low) or not math.isfinite(high):
            raise overflow_error(clip.label)


def overflow_error(*labels: str) -> ValueError:
    return ValueError(
        f"The extractor returned NaN or infinite features for {' or '.join(labels)}. "
        "Samples far outside -1..1 cause that, and so can float16."
    )


def _pair_of_rates(sample_rate: SampleRates) -> tuple[int | None, int | None]:
    if not isinstance(sample_rate, tuple | list):
        check_sample_rate(sample_rate)
        return sample_rate and int(sample_rate), sample_rate and int(sample_rate)
    if len(sample_rate) != 2 or None in sample_rate:
        raise ValueError(f"`sample_rate` must be one rate, or those of `preds` and `target`, but got {sample_rate}.")
    for rate in sample_rate:
        check_sample_rate(rate)
    return int(sample_rate[0]), int(sample_rate[1])
