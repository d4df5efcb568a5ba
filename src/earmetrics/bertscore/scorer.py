"""AudioBERTScore from waveforms. The class, the function, calibration and the command line all score through it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from earmetrics._audio.batches import Audio, Lengths, NamedClip, load_clips, split_batch
from earmetrics._audio.clips import AudioFormat, Mono, without_shared_padding
from earmetrics._audio.limits import check_sample_rate
from earmetrics._networks.checkpoints import provenance
from earmetrics._utils.runtime import evaluating
from earmetrics.bertscore.maths import Arithmetic, check_scoring, mix_terms, needed_powers, score_terms, unit_length
from earmetrics.checks import check_integer, check_number
from earmetrics.extractors.base import Extractor, ExtractorOptions, Layer, Preset, check_layer
from earmetrics.extractors.cache import EmbeddingCache, fingerprints
from earmetrics.extractors.table import preset_of, shared_extractor

SampleRates = int | tuple[int, int] | None
PairKeys = tuple[tuple[bytes, bytes], ...]

_CPU_PAIRS, _ACCELERATOR_PAIRS = 16, 64
_SAMPLES_AT_ONCE = 16000 * 640

# The latest batch's result for each network, so that metrics for precision, recall and F1 share one pass.
_LATEST: WeakKeyDictionary[Extractor, tuple[dict, dict[PairKeys, Tensor]]] = WeakKeyDictionary()


class Scoring(NamedTuple):
    """How tokens are scored. None stands for the extractor's preset."""

    layer: Any = None
    p: Any = None
    lam: Any = None
    arithmetic: Arithmetic = "exact"


class Scorer:
    """An extractor with scoring settings. The options are those of `AudioBERTScore`."""

    def __init__(
        self, options: ExtractorOptions, given: Scoring, sample_rate: SampleRates, cache_mb: float = 0
    ) -> None:
        if options.score_padding is None:
            options = options._replace(score_padding=given.arithmetic == "reference")
        self.network = shared_extractor(options)
        self.preset = preset_of(self.network.options)
        if given.layer is not None:
            if not isinstance(given.layer, str) or not (self.preset.layers or callable(options.source)):
                check_integer("layer", given.layer, 1)
                given = given._replace(layer=int(given.layer))
            check_layer(given.layer, self.preset.layers)
        check_scoring(1 if given.p is None else given.p, 1 if given.lam is None else given.lam, given.arithmetic)
        check_number("cache_mb", cache_mb, 0, math.inf)
        self.given, self.arithmetic, self.rates = given, given.arithmetic, _pair_of_rates(sample_rate)
        # A user's callable may be in training, so nothing that it returned before can be reused.
        self.reusable = not callable(options.source) and cache_mb > 0
        self.cache = EmbeddingCache(cache_mb * 2**20 if self.reusable else 0)

    @property
    def settings(self) -> dict[str, Any]:
        """All that affects the scores, as far as it is known without loading the network."""
        options = self.network.options
        is_known = self.preset.layers or callable(options.source)
        scoring = self._filled(self.preset, self.preset.layers) if is_known else self.given
        return {**options._asdict(), **scoring._asdict(), "sample_rate": self.rates}

    def scoring(self, device: torch.device) -> Scoring:
        """The given settings, and for the rest the loaded network's preset. A callable's last layer stays None."""
        extractor = self.network.get(device)
        if self.given.layer is not None:
            check_layer(self.given.layer, extractor.layers)
        return self._filled(extractor.preset, extractor.layers)

    def _filled(self, preset: Preset, layers: Sequence[Layer]) -> Scoring:
        layer, p, lam, arithmetic = self.given
        layer = layer or preset.layer or (layers[-1] if layers else None)
        return Scoring(
            layer, float(preset.p if p is None else p), float(preset.lam if lam is None else lam), arithmetic
        )

    def describe(self, device: torch.device) -> dict[str, Any]:
        """What a saved result records: the settings, the weights' identity and the package version."""
        options, scoring = self.network.options, self.scoring(device)
        source = options.source
        return {
            "extractor": getattr(source, "__name__", type(source).__name__) if callable(source) else source,
            **scoring._replace(p=scoring.p if math.isfinite(scoring.p) else "inf")._asdict(),
            "score_padding": options.score_padding,
            **provenance(self.network.get(device).files, options.dtype),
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
        return self.network.get(device).audio_format.or_at(self.rates[1])

    def load(self, clips: Sequence[NamedClip], device: torch.device) -> list[Mono]:
        """The clips of `pair_up`, checked and at the extractor's rate."""
        return load_clips(clips, self.audio_format(device), device)

    def scored_part(self, generated: Mono, reference: Mono) -> tuple[Tensor, Tensor]:
        if self.network.options.score_padding:
            return generated.samples, reference.samples
        return without_shared_padding(generated, reference, self.audio_format(generated.samples.device))

    def tokens(self, clips: Sequence[Tensor], device: torch.device) -> list[Tensor]:
        """Each clip's unit-length tokens at the scored layer."""
        layer = self.scoring(device).layer
        embedded = self.network.get(device).embed(clips, () if layer is None else [layer])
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
        extractor = self.network.get(device)
        step = pairs_at_once(device)
        settings, earlier = _LATEST.get(extractor, ({}, {}))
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
        _, p, lam, _ = self.scoring(device)
        keys = keys or pair_keys(pairs)
        terms = []
        tokens: dict[bytes, Tensor] = {}
        with evaluating(device):
            for part in split_by_samples([len(generated) + len(reference) for generated, reference in pairs]):
                clips = {keys[k][side]: pairs[k][side] for k in part for side in (0, 1)}
                tokens = {key: tokens[key] for key in clips if key in tokens}
                tokens |= {key: hit for key in clips if (hit := self.cache.get((device, key))) is not None}
                missing = [key for key in clips if key not in tokens]
                tokens.update(zip(missing, self.tokens([clips[key] for key in missing], device), strict=True))
                for preds, target in keys[part.start : part.stop]:
                    self.cache.put((device, target), tokens[target])
                    terms.append(
                        score_terms(tokens[preds], tokens[target], needed_powers(p, lam), self.arithmetic)[:, 0]
                    )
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


def split_by_samples(sizes: Sequence[int]) -> Iterator[range]:
    """Split pairs of these numbers of samples into runs whose tokens may be held together."""
    start = total = 0
    for index, size in enumerate(sizes):
        if total and total + size > _SAMPLES_AT_ONCE:
            yield range(start, index)
            start, total = index, 0
        total += size
    yield range(start, len(sizes))
