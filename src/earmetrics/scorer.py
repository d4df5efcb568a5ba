"""AudioBERTScore from waveforms. The class, the function, calibration and the command line all score through it."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from earmetrics._audio.batches import Audio, Lengths, NamedClip, load_clips, split_batch
from earmetrics._audio.clips import AudioFormat, Mono, without_shared_padding
from earmetrics._audio.limits import check_sample_rate
from earmetrics.checks import check_integer, check_number
from earmetrics.extractors.base import Extractor, Layer, Preset, check_layer
from earmetrics.extractors.cache import EmbeddingCache, fingerprints
from earmetrics.extractors.checkpoints import provenance
from earmetrics.extractors.holder import Holder
from earmetrics.extractors.registry import Source, extractor_recipe
from earmetrics.functional.bert_score import (
    Arithmetic,
    check_scoring,
    mix_terms,
    needed_powers,
    score_terms,
    unit_length,
)
from earmetrics.runtime import evaluating

SampleRates = int | tuple[int, int] | None
PairKeys = tuple[tuple[bytes, bytes], ...]

_CPU_PAIRS, _ACCELERATOR_PAIRS = 16, 64
_SAMPLES_AT_ONCE = 16000 * 640

# The latest batch's result for each network, so that metrics for precision, recall and F1 share one pass.
_LATEST: WeakKeyDictionary[Extractor, tuple[tuple, dict[PairKeys, Tensor]]] = WeakKeyDictionary()


class Scoring(NamedTuple):
    """The settings that have a preset. A layer of None is the last of a user's callable."""

    layer: Layer | None
    p: float
    lam: float


class Scorer:
    """An extractor with scoring settings. The options are those of `AudioBERTScore`."""

    def __init__(
        self,
        extractor: Source = "ast",
        *,
        layer: Layer | None = None,
        p: float | None = None,
        lam: float | None = None,
        sample_rate: SampleRates = None,
        weights: str | os.PathLike | None = None,
        dtype: torch.dtype = torch.float32,
        arithmetic: Arithmetic = "exact",
        score_padding: bool | None = None,
        cache_mb: float = 512,
    ) -> None:
        score_padding = arithmetic == "reference" if score_padding is None else score_padding
        recipe = extractor_recipe(extractor, weights, dtype, score_padding=score_padding)
        if layer is not None:
            if not isinstance(layer, str) or not (recipe.preset.layers or callable(extractor)):
                check_integer("layer", layer, 1)
                layer = int(layer)
            check_layer(layer, recipe.preset.layers)
        check_scoring(1 if p is None else p, 1 if lam is None else lam, arithmetic)
        check_number("cache_mb", cache_mb, 0, math.inf)
        self.layer, self.p, self.lam, self.arithmetic = layer, p, lam, arithmetic
        self.rates = _pair_of_rates(sample_rate)
        self.holder: Holder[Extractor] = Holder(recipe)
        # A user's callable may be in training, so nothing that it returned before can be reused.
        self.reusable = isinstance(recipe.source, str) and cache_mb > 0
        self.cache = EmbeddingCache(cache_mb * 2**20 if self.reusable else 0)

    @property
    def settings(self) -> tuple:
        """All that affects the scores, as far as it is known without loading the network."""
        recipe = self.holder.recipe
        if isinstance(recipe.source, str) and not recipe.preset.layers:
            return recipe, self.layer, self.p, self.lam, self.arithmetic, self.rates
        return recipe, *self._scoring(recipe.preset, recipe.preset.layers), self.arithmetic, self.rates

    def scoring(self, device: torch.device) -> Scoring:
        """The given settings, and for the rest those of the loaded network's preset."""
        extractor = self.holder.get(device)
        scoring = self._scoring(extractor.preset, extractor.layers)
        if scoring.layer is not None:
            check_layer(scoring.layer, extractor.layers)
        return scoring

    def _scoring(self, preset: Preset, layers: Sequence[Layer]) -> Scoring:
        layer = self.layer or preset.layer or (layers[-1] if layers else None)
        p = preset.p if self.p is None else self.p
        lam = preset.lam if self.lam is None else self.lam
        return Scoring(layer, float(p), float(lam))

    def describe(self, device: torch.device) -> dict[str, Any]:
        """What a saved result records: the settings, the weights' identity and the package version."""
        recipe, (layer, p, lam) = self.holder.recipe, self.scoring(device)
        source = recipe.source
        return {
            "extractor": source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__),
            "layer": layer,
            "p": p if math.isfinite(p) else "inf",
            "lam": lam,
            "arithmetic": self.arithmetic,
            "score_padding": recipe.score_padding,
            **provenance(self.holder.get(device).files, recipe.dtype),
        }

    def pair_up(
        self, preds: Audio, target: Audio, preds_lengths: Lengths = None, target_lengths: Lengths = None
    ) -> tuple[list[NamedClip], list[NamedClip]]:
        generated = split_batch(preds, "preds", preds_lengths, self.rates[0])
        references = split_batch(target, "target", target_lengths, self.rates[1])
        if len(generated) != len(references):
            raise ValueError(f"`preds` has {len(generated)} clips but `target` has {len(references)}.")
        return generated, references

    def audio_format(self, device: torch.device) -> AudioFormat:
        return self.holder.get(device).audio_format.or_at(self.rates[1])

    def load(self, clips: Sequence[NamedClip], device: torch.device) -> list[Mono]:
        """The clips of `pair_up`, checked and at the extractor's rate."""
        return load_clips(clips, self.audio_format(device), device)

    def scored_part(self, generated: Mono, reference: Mono) -> tuple[Tensor, Tensor]:
        if self.holder.recipe.score_padding:
            return generated.samples, reference.samples
        return without_shared_padding(generated, reference, self.audio_format(generated.samples.device))

    def tokens(self, clips: Sequence[Tensor], device: torch.device) -> list[Tensor]:
        """Each clip's unit-length tokens at the scored layer."""
        layer = self.scoring(device).layer
        embedded = self.holder.get(device).embed(clips, () if layer is None else [layer])
        return [unit_length(embedded.pop(0).popitem()[1]) for _ in clips]

    def __call__(
        self,
        preds: Audio,
        target: Audio,
        device: torch.device,
        preds_lengths: Lengths = None,
        target_lengths: Lengths = None,
    ) -> Tensor:
        """Precision, recall and F1 of each pair, as (pairs, 3)."""
        generated, references = self.pair_up(preds, target, preds_lengths, target_lengths)
        if not generated:
            return torch.empty(0, 3, dtype=torch.float32, device=device)
        extractor, step = self.holder.get(device), pairs_at_once(device)
        settings, earlier = _LATEST.get(extractor, ((), {}))
        if not self.reusable or settings != self.settings:
            earlier = {}
        latest, parts = {}, []
        for start in range(0, len(generated), step):
            sides = (self.load(side[start : start + step], device) for side in (generated, references))
            pairs = list(map(self.scored_part, *sides))
            keys = pair_keys(pairs)
            latest[keys] = earlier[keys] if keys in earlier else self.score(pairs, device, keys)
            parts.append(latest[keys])
        _LATEST[extractor] = self.settings, latest
        scores = torch.cat(parts)
        finite = scores[:, :2].isfinite().all(1).tolist()
        if not all(finite):
            raise overflow_error(generated[finite.index(False)].label, references[finite.index(False)].label)
        return scores

    def score(self, pairs: Sequence[tuple[Tensor, Tensor]], device: torch.device, keys: PairKeys = ()) -> Tensor:
        """(pairs, 3) for pairs from `scored_part`. One on which the network overflowed is NaN."""
        _, p, lam = self.scoring(device)
        keys, powers, terms = keys or pair_keys(pairs), needed_powers(p, lam), []
        tokens: dict[bytes, Tensor] = {}
        with evaluating(device):
            for part in runs([len(generated) + len(reference) for generated, reference in pairs]):
                clips = {keys[k][side]: pairs[k][side] for k in part for side in (0, 1)}
                tokens = {key: tokens[key] for key in clips if key in tokens}
                tokens |= {key: hit for key in clips if (hit := self.cache.get((device, key))) is not None}
                missing = [key for key in clips if key not in tokens]
                tokens.update(zip(missing, self.tokens([clips[key] for key in missing], device), strict=True))
                for preds, target in keys[part.start : part.stop]:
                    self.cache.put((device, target), tokens[target])
                    terms.append(score_terms(tokens[preds], tokens[target], powers, self.arithmetic)[:, 0])
            return torch.stack(mix_terms(torch.stack(terms), lam, self.arithmetic), 1)


def pair_keys(pairs: Sequence[tuple[Tensor, Tensor]]) -> PairKeys:
    keys = fingerprints([clip for pair in pairs for clip in pair])
    return tuple(zip(keys[::2], keys[1::2], strict=True))


def _pair_of_rates(sample_rate: SampleRates) -> tuple[int | None, int | None]:
    if not isinstance(sample_rate, tuple | list):
        check_sample_rate(sample_rate)
        return sample_rate and int(sample_rate), sample_rate and int(sample_rate)
    if len(sample_rate) != 2 or None in sample_rate:
        raise ValueError(f"`sample_rate` must be one rate, or those of `preds` and `target`, but got {sample_rate}.")
    for rate in sample_rate:
        check_sample_rate(rate)
    return int(sample_rate[0]), int(sample_rate[1])


def pairs_at_once(device: torch.device) -> int:
    return _CPU_PAIRS if device.type == "cpu" else _ACCELERATOR_PAIRS


def overflow_error(generated: str, reference: str) -> ValueError:
    return ValueError(
        f"The extractor returned NaN or infinite features for {generated} or {reference}. "
        "Samples far outside -1..1 cause that, and so can float16."
    )


def runs(sizes: Sequence[int]) -> Iterator[range]:
    """Split pairs of these numbers of samples into runs whose tokens may be held together."""
    start = total = 0
    for index, size in enumerate(sizes):
        if total and total + size > _SAMPLES_AT_ONCE:
            yield range(start, index)
            start, total = index, 0
        total += size
    yield range(start, len(sizes))
