"""AudioBERTScore from waveforms. The class, the function, calibration and the command line all score through it."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from earmetrics.audio import check_sample_rate
from earmetrics.batches import Audio, Lengths, load_clips, split_batch
from earmetrics.checks import check_integer, check_number
from earmetrics.extractors.base import Extractor, Layer, check_layer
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

Named = Sequence[tuple[str, Any]]
PairKeys = tuple[tuple[bytes, bytes], ...]

_CPU_PAIRS, _ACCELERATOR_PAIRS = 16, 64
_SAMPLES_AT_ONCE = 16000 * 640

# The latest batch's result for each network, so that metrics for precision, recall and F1 share one pass.
_LATEST: WeakKeyDictionary[Extractor, tuple[tuple, dict[PairKeys, Tensor]]] = WeakKeyDictionary()


class Scorer:
    """An extractor with scoring settings. The options are those of `AudioBERTScore`."""

    def __init__(
        self,
        extractor: Source = "ast",
        *,
        layer: Layer | None = None,
        p: float | None = None,
        lam: float | None = None,
        sample_rate: int | None = None,
        weights: str | os.PathLike | None = None,
        dtype: torch.dtype = torch.float32,
        arithmetic: Arithmetic = "exact",
        score_padding: bool = True,
        cache_mb: float = 512,
    ) -> None:
        self.recipe = extractor_recipe(extractor, weights, dtype, score_padding=score_padding)
        preset = self.recipe.preset
        if layer is not None:
            if not isinstance(layer, str) or not (preset.layers or callable(extractor)):
                check_integer("layer", layer, 1)
                layer = int(layer)
            check_layer(layer, preset.layers)
        p, lam = preset.p if p is None else p, preset.lam if lam is None else lam
        check_scoring(p, lam, arithmetic)
        check_sample_rate(sample_rate)
        check_number("cache_mb", cache_mb, 0, math.inf)
        self.layer, self.p, self.lam = preset.layer if layer is None else layer, float(p), float(lam)
        self.arithmetic, self.sample_rate = arithmetic, sample_rate and int(sample_rate)
        self.holder = Holder(self.recipe)
        # A user's callable may be in training, so nothing that it returned before can be reused.
        self.reusable = isinstance(self.recipe.source, str) and cache_mb > 0
        self.cache = EmbeddingCache(cache_mb * 2**20 if self.reusable else 0)

    def __deepcopy__(self, memo: dict) -> "Scorer":
        return self

    @property
    def settings(self) -> tuple:
        return self.recipe, self.layer, self.p, self.lam, self.arithmetic, self.sample_rate

    def describe(self, device: torch.device) -> dict[str, Any]:
        """What a saved result records: the settings, the weights' identity and the package version."""
        extractor, source = self.holder.get(device), self.recipe.source
        return {
            "extractor": source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__),
            "layer": extractor.layers[-1] if self.layer is None and extractor.layers else self.layer,
            "p": self.p if math.isfinite(self.p) else "inf",
            "lam": self.lam,
            "arithmetic": self.arithmetic,
            "score_padding": self.recipe.score_padding,
            **provenance(extractor.files, self.recipe.dtype),
        }

    def load(self, named: Named, device: torch.device) -> list[Tensor]:
        """The clips of `split_batch`, checked and at the extractor's rate."""
        return load_clips(named, self.sample_rate, self.holder.get(device).audio_format, device)

    def tokens(self, clips: Sequence[Tensor], device: torch.device) -> list[Tensor]:
        """Each clip's unit-length tokens at the scored layer."""
        extractor = self.holder.get(device)
        layers = extractor.layers[-1:] if self.layer is None else [self.layer]
        embedded = extractor.embed(clips, layers)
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
        generated, references = pair_up(preds, target, preds_lengths, target_lengths)
        if not generated:
            return torch.empty(0, 3, dtype=torch.float32, device=device)
        extractor, step = self.holder.get(device), pairs_at_once(device)
        settings, earlier = _LATEST.get(extractor, ((), {}))
        if not self.reusable or settings != self.settings:
            earlier = {}
        latest, parts = {}, []
        for start in range(0, len(generated), step):
            preds_clips, target_clips = (
                self.load(side[start : start + step], device) for side in (generated, references)
            )
            keys = _pair_keys(preds_clips, target_clips)
            latest[keys] = earlier[keys] if keys in earlier else self.score(preds_clips, target_clips, device, keys)
            parts.append(latest[keys])
        _LATEST[extractor] = self.settings, latest
        scores = torch.cat(parts)
        finite = scores[:, :2].isfinite().all(1).tolist()
        if not all(finite):
            raise overflow_error(generated[finite.index(False)][0], references[finite.index(False)][0])
        return scores

    def score(
        self, generated: list[Tensor], references: list[Tensor], device: torch.device, keys: PairKeys = ()
    ) -> Tensor:
        """(pairs, 3) for clips from `load`. A pair on which the network overflowed is NaN."""
        keys, powers, terms = keys or _pair_keys(generated, references), needed_powers(self.p, self.lam), []
        tokens: dict[bytes, Tensor] = {}
        with evaluating(device):
            for part in runs([len(a) + len(b) for a, b in zip(generated, references, strict=True)]):
                clips = {keys[k][side]: (generated, references)[side][k] for k in part for side in (0, 1)}
                tokens = {key: tokens[key] for key in clips if key in tokens}
                tokens |= {key: hit for key in clips if (hit := self.cache.get((device, key))) is not None}
                missing = [key for key in clips if key not in tokens]
                tokens.update(zip(missing, self.tokens([clips[key] for key in missing], device), strict=True))
                for preds, target in keys[part.start : part.stop]:
                    self.cache.put((device, target), tokens[target])
                    terms.append(score_terms(tokens[preds], tokens[target], powers, self.arithmetic)[:, 0])
            return torch.stack(mix_terms(torch.stack(terms), self.lam, self.arithmetic), 1)


def _pair_keys(generated: list[Tensor], references: list[Tensor]) -> PairKeys:
    keys = fingerprints(generated + references)
    return tuple(zip(keys[: len(generated)], keys[len(generated) :], strict=True))


def pair_up(
    preds: Audio, target: Audio, preds_lengths: Lengths = None, target_lengths: Lengths = None
) -> tuple[Named, Named]:
    generated, references = split_batch(preds, "preds", preds_lengths), split_batch(target, "target", target_lengths)
    if len(generated) != len(references):
        raise ValueError(f"`preds` has {len(generated)} clips but `target` has {len(references)}.")
    return generated, references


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
