"""From audio to one layer's tokens, with each clip run through a network only once where that is safe."""

import math
import os
import threading
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from cachetools import LRUCache
from torch import Tensor

from earmetrics._audio.batches import Audio, Lengths, NamedClip, device_of, split_batch
from earmetrics._audio.clips import AudioFormat, Clip, batches, read_clips, without_shared_padding
from earmetrics._audio.limits import check_sample_rate
from earmetrics._utils.ragged import in_order, slices, unpadded
from earmetrics._utils.runtime import evaluating
from earmetrics.checks import check_integer, check_number
from earmetrics.extractors.base import ExtractorOptions, Layer, Tokens, check_layer, check_widths
from earmetrics.extractors.table import Source, preset_of, shared_extractor

SampleRates = int | tuple[int, int] | None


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

    Raises:
        ValueError: For a bad option or clip, which it names.
        WeightsError: If the network cannot be downloaded or read.

    Examples:
        >>> [tokens.shape for tokens in embed(torch.randn(2, 8000), "cochlea", sample_rate=16000)]
        [torch.Size([72, 357]), torch.Size([72, 357])]
    """
    check_sample_rate(sample_rate)
    embedder = Embedder(ExtractorOptions(extractor, weights, dtype, score_padding), layer, sample_rate)
    device = device_of(audio)
    embedder.network.keep_for_next_call(device)
    tokens: list[Tensor] = []
    for clips in embedder.read(zip(split_batch(audio, "audio", lengths, sample_rate)), device):
        found = embedder.tokens([embedder.unpadded([clip], device)[0] for clip in clips], device)
        check_finite_tokens(found, clips)
        # Equal clips share their tokens, which the caller may write to.
        tokens += torch.cat([own.values for own in found]).split([len(own.values) for own in found])
    return tokens


class Embedded(NamedTuple):
    """One clip's rows of `Tokens`."""

    values: Tensor
    weights: Tensor


def rows_of(tokens: Tokens, *, copy: bool = False) -> Iterator[Embedded]:
    values, weights, counts = tokens
    return map(Embedded, unpadded(values, counts, copy=copy), unpadded(weights, counts), strict=True)


def stacked(clips: Sequence[Embedded]) -> Tokens:
    return Tokens.of(*zip(*clips, strict=True))


class TokenCache:
    """The most recently used references, and the clips of the latest batch, each up to a number of bytes."""

    def __init__(self, capacity: float) -> None:
        self.lock, self.capacity = threading.Lock(), capacity
        self.references, self.latest, self.previous = (self.new_store() for _ in range(3))

    def new_store(self) -> LRUCache:
        return LRUCache(self.capacity, getsizeof=lambda tokens: tokens.values.nbytes)

    def get(self, key: Hashable) -> Embedded | None:
        with self.lock:
            return self.references.get(key) or self.latest.get(key) or self.previous.get(key)

    def put(self, key: Hashable, tokens: Embedded, *, is_reference: bool) -> None:
        with self.lock:
            for store in (self.latest, self.references)[: 1 + is_reference]:
                if tokens.values.nbytes <= self.capacity:
                    store[key] = tokens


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
        self.network = shared_extractor(options)
        self.preset = preset_of(self.network.options)
        if layer is not None:
            if not isinstance(layer, str) or not (self.preset.layers or callable(options.source)):
                check_integer("layer", layer, 1)
                layer = int(layer)
            check_layer(layer, self.preset.layers)
        check_number("cache_mb", cache_mb, 0, math.inf)
        self.given_layer, self.rates, self.is_sharp = layer, _pair_of_rates(sample_rate), is_sharp
        # A user's callable may be in training, so nothing that it returned before can be reused.
        self.capacity = 0 if callable(options.source) else cache_mb * 2**20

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

    def read(self, items: Iterable[Sequence[NamedClip]], device: torch.device) -> Iterator[list[Clip]]:
        """The `read_clips` of pairs or of single items."""
        return read_clips(items, self.audio_format(device), device)

    def unpadded(self, clips: Sequence[Clip], device: torch.device) -> Sequence[Clip]:
        """The part of a clip, or of a pair, that counts."""
        if self.network.options.score_padding:
            return clips
        return without_shared_padding(clips, self.network.get(device).audio_format)

    def _cache(self, device: torch.device) -> TokenCache | None:
        caches, key = self.network.loaded(device).caches, (self.layer(device), self.is_sharp, self.capacity)
        return (caches.get(key) or caches.setdefault(key, TokenCache(self.capacity))) if self.capacity else None

    @contextmanager
    def new_batch(self, device: torch.device) -> Iterator[None]:
        """The last batch's tokens stay to the end of this one, which may be the same batch for another metric."""
        if cache := self._cache(device):
            cache.previous, cache.latest = cache.latest, cache.new_store()
        yield
        if cache:
            cache.previous = cache.new_store()

    def tokens(
        self,
        clips: Sequence[Clip],
        device: torch.device,
        references: Iterable[Clip] = (),
        at_hand: Mapping[Hashable, Embedded] | None = None,
    ) -> list[Embedded]:
        """Each clip's tokens. Those of `references` are cached beyond the next batch."""
        cache, wanted = self._cache(device), {key_of(clip): clip for clip in clips}
        found = {key: hit for key in wanted if (hit := (at_hand or {}).get(key) or (cache and cache.get(key)))}
        missing = [clip for key, clip in wanted.items() if key not in found]
        layer = self.layer(device)
        for part, layers in self.run(missing, device, () if layer is None else [layer]):
            rows = rows_of(layers.popitem()[1], copy=cache is not None)
            found.update(zip((key_of(missing[index]) for index in part), rows, strict=True))
        kept = set(map(key_of, references))
        for key, clip in wanted.items():
            if cache and not clip.has_gradient:
                cache.put(key, found[key], is_reference=key in kept)
        return [found[key_of(clip)] for clip in clips]

    def run(
        self, clips: Sequence[Clip], device: torch.device, layers: Sequence[Layer]
    ) -> Iterator[tuple[list[int], dict[Layer, Tokens]]]:
        """Slices of the clips, by their indices, with the network's tokens."""
        extractor = self.network.get(device)
        if not extractor.is_differentiable and any(clip.has_gradient for clip in clips):
            raise ValueError(
                f"No gradient can pass through the extractor {self.network.options.source!r}. Detach the audio, or "
                "use cochlea, AST, Whisper, wav2vec 2.0 or your own callable."
            )
        for part, batch in batches(clips, self.audio_format(device), device):
            with evaluating(device, batch.samples.requires_grad):
                tokens = extractor(batch, layers)
            yield part, tokens


def key_of(clip: Clip) -> Hashable:
    """Equal clips share their tokens, unless each is owed a gradient of its own."""
    return clip.digest, clip.length, clip.has_gradient and clip.label


def means_of(embedded: Sequence[Embedded]) -> Tensor:
    """Each clip's mean token, (clips, dim)."""
    parts = list(slices([own.values.numel() for own in embedded], embedded[0].values.device))
    means = [stacked([embedded[index] for index in part]).means() for part in parts]
    return in_order(parts, means)


def check_finite_tokens(embedded: Sequence[Embedded], clips: Sequence[Clip]) -> None:
    """Name the first clip whose features overflowed. It waits for the device once."""
    check_widths(own.values for own in embedded)
    if not torch.stack(torch.cat([own.values for own in embedded]).detach().aminmax()).isfinite().all():
        parts = zip(clips, embedded, strict=True)
        raise overflow_error(next(clip.label for clip, own in parts if not own.values.isfinite().all()))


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
