"""AudioBERTScore from waveforms. The class, the function, calibration and the command line all score through it."""

import math
import warnings
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from earmetrics._audio.batches import Audio, Lengths, NamedClip, split_batch
from earmetrics._audio.clips import Mono
from earmetrics._networks.checkpoints import provenance
from earmetrics._utils.runtime import evaluating
from earmetrics.bertscore.maths import Arithmetic, check_scoring, mix_terms, needed_powers, score_terms, unit_length
from earmetrics.extractors.base import ExtractorOptions, Preset
from earmetrics.extractors.cache import as_number, fingerprints
from earmetrics.extractors.embedding import Embedder, SampleRates, chunks, overflow_error, split_by_samples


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
        self.embedder = Embedder(options, given.layer, sample_rate, cache_mb, is_sharp=given.arithmetic != "reference")
        check_scoring(1 if given.p is None else given.p, 1 if given.lam is None else given.lam, given.arithmetic)
        self.network, self.given, self.arithmetic = self.embedder.network, given, given.arithmetic

    @property
    def settings(self) -> dict[str, Any]:
        """All that affects the scores, as far as it is known without loading the network."""
        preset = self.embedder.preset
        is_known = preset.layers or callable(self.network.options.source)
        p, lam = self._p_and_lam(preset) if is_known else (self.given.p, self.given.lam)
        return {**self.embedder.settings, "p": p, "lam": lam, "arithmetic": self.arithmetic}

    def scoring(self, device: torch.device) -> Scoring:
        """The given settings, and for the rest the loaded network's preset."""
        preset = self.network.get(device).preset
        p, lam = self._p_and_lam(preset)
        if lam == 1 and self.given.p is not None and (self.given.lam is None or p != preset.p):
            message = "`p` (--p) does nothing while `lam` is 1, which takes the maximum alone. Set `lam` (--lam) too."
            warnings.warn(message, stacklevel=1)
        return Scoring(self.embedder.layer(device), p, lam, self.arithmetic)

    def _p_and_lam(self, preset: Preset) -> tuple[float, float]:
        _, p, lam, _ = self.given
        return float(preset.p if p is None else p), float(preset.lam if lam is None else lam)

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
        generated = split_batch(preds, "preds", preds_lengths, self.embedder.rates[0])
        references = split_batch(target, "target", target_lengths, self.embedder.rates[1])
        if len(generated) != len(references):
            raise ValueError(f"`preds` has {len(generated)} clips but `target` has {len(references)}.")
        return generated, references

    def __call__(
        self, generated: Sequence[NamedClip], references: Sequence[NamedClip], device: torch.device
    ) -> tuple[Tensor, list[int]]:
        """Precision, recall and F1 of each pair of `pair_up`, as (pairs, 3), and a number for each one's reference."""
        if not generated:
            return torch.empty(0, 3, dtype=torch.float32, device=device), []
        self.embedder.start_batch(device)
        parts = []
        numbers: list[int] = []
        with evaluating(device, gradients=True):  # Each step would otherwise set torch's precision and restore it.
            for named in chunks(list(zip(generated, references, strict=True)), device):
                loaded = self.embedder.load([clip for pair in named for clip in pair], device)
                pairs = list(map(self.embedder.unpadded, loaded[::2], loaded[1::2], strict=True))
                keys, reference_keys = pair_fingerprints(pairs, loaded[1::2])
                parts.append(self.score(pairs, keys, device, kept=keys[1::2]))
                numbers += map(as_number, reference_keys)
        scores = torch.cat(parts)
        finite = scores[:, :2].isfinite().all(1).tolist()
        if not all(finite):
            raise overflow_error(generated[finite.index(False)].label, references[finite.index(False)].label)
        return scores, numbers

    def score(
        self, pairs: Sequence[Sequence[Tensor]], keys: Sequence[bytes], device: torch.device, kept: Collection[bytes]
    ) -> Tensor:
        """(pairs, 3) for unpadded pairs and their clips' fingerprints. A pair that overflowed the network is NaN."""
        clips = [clip for pair in pairs for clip in pair]
        # Equal clips share their tokens, unless each is owed a gradient of its own.
        keys = [
            key + b"%d" % k if clip.requires_grad else key
            for k, (clip, key) in enumerate(zip(clips, keys, strict=True))
        ]
        tokens: dict[bytes, Tensor] = {}
        scores = []
        for part in split_by_samples([len(generated) + len(reference) for generated, reference in pairs]):
            wanted = {keys[k]: clips[k] for k in range(2 * part.start, 2 * part.stop)}
            tokens = {key: tokens[key] for key in wanted if key in tokens}
            missing = {key: clip for key, clip in wanted.items() if key not in tokens}
            tokens |= self.embedder.tokens(missing, device, kept)
            scores.append(self.score_tokens([(tokens[keys[2 * k]], tokens[keys[2 * k + 1]]) for k in part], device))
        return torch.cat(scores)

    def score_tokens(self, pairs: Sequence[tuple[Tensor, Tensor]], device: torch.device) -> Tensor:
        """(pairs, 3) for pairs of the extractor's tokens."""
        extractor, (_, p, lam, arithmetic) = self.network.get(device), self.scoring(device)
        gradients = any(tokens.requires_grad for pair in pairs for tokens in pair)
        if gradients and arithmetic == "reference" and lam != 1:
            raise ValueError("No gradient can pass through `arithmetic='reference'`. Detach the audio, or use 'exact'.")
        with evaluating(device, gradients):
            powers = needed_powers(p, lam)
            terms = [
                score_terms(unit_length(a), unit_length(b), powers, arithmetic, extractor.importance) for a, b in pairs
            ]
            return torch.stack(mix_terms(torch.stack(terms)[:, :, 0], lam, arithmetic, extractor.preset.contrast), 1)


def pair_fingerprints(pairs: Sequence[Sequence[Tensor]], references: Sequence[Mono]) -> tuple[list[bytes], list[bytes]]:
    """Those of the unpadded pairs' clips in turn, and those of the references themselves.

    A reference's is the same in every pair, although its partners decide how many of its final zeros are scored.
    """
    clips = [clip for pair in pairs for clip in pair]
    places = []
    for number, reference in enumerate(references):
        place = 2 * number + 1
        if len(clips[place]) != reference.end:
            place = len(clips)
            clips.append(reference.samples[: max(reference.end, 1)])
        places.append(place)
    keys = fingerprints(clips)
    return keys[: 2 * len(pairs)], [keys[place] for place in places]
