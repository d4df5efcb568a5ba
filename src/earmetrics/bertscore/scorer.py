"""AudioBERTScore from waveforms. The class, the function, calibration and the command line all score through it."""

import math
import warnings
from collections.abc import Hashable, Sequence
from itertools import batched
from typing import Any, NamedTuple

import torch
from torch import Tensor

from earmetrics._audio.batches import Audio, Lengths, NamedClip, split_batch
from earmetrics._utils.ragged import in_order, slices
from earmetrics._utils.runtime import evaluating
from earmetrics.bertscore.maths import Arithmetic, check_scoring, mix_terms, needed_powers, pair_size, score_terms
from earmetrics.bertscore.ordering import UNIT_SECONDS, Grid, Matching
from earmetrics.extractors.base import ExtractorOptions, Layer, Preset, check_widths
from earmetrics.extractors.embedding import Embedded, Embedder, SampleRates, key_of, overflow_error, stacked


class Scoring(NamedTuple):
    """How tokens are scored. None stands for the extractor's preset."""

    layer: Any = None
    p: Any = None
    lam: Any = None
    arithmetic: Arithmetic = "exact"
    matching: Matching | None = None


class Scorer:
    """An extractor with scoring settings. The options are those of `AudioBERTScore`."""

    def __init__(
        self, options: ExtractorOptions, given: Scoring, sample_rate: SampleRates, cache_mb: float = 0
    ) -> None:
        if options.score_padding is None:
            options = options._replace(score_padding=given.arithmetic == "reference")
        self.embedder = Embedder(options, given.layer, sample_rate, cache_mb, is_sharp=given.arithmetic != "reference")
        check_scoring(1 if given.p is None else given.p, 1 if given.lam is None else given.lam, *given[3:])
        self.network, self.given, self.arithmetic = self.embedder.network, given, given.arithmetic
        self.matching = given.matching or self.embedder.preset.matching

    @property
    def settings(self) -> dict[str, Any]:
        """All that affects the scores, as far as it is known without loading the network."""
        preset = self.embedder.preset
        is_known = preset.layers or callable(self.network.options.source)
        p, lam = self._p_and_lam(preset) if is_known else (self.given.p, self.given.lam)
        return {**self.embedder.settings, "p": p, "lam": lam, "arithmetic": self.arithmetic, "matching": self.matching}

    def scoring(self, device: torch.device) -> Scoring:
        """The given settings, and for the rest the loaded network's preset."""
        preset = self.network.get(device).preset
        p, lam = self._p_and_lam(preset)
        if lam == 1 and self.given.p is not None and (self.given.lam is None or p != preset.p):
            message = "`p` (--p) does nothing while `lam` is 1, which takes the maximum alone. Set `lam` (--lam) too."
            warnings.warn(message, stacklevel=1)
        return Scoring(self.embedder.layer(device), p, lam, self.arithmetic, self.matching)

    def _p_and_lam(self, preset: Preset) -> tuple[float, float]:
        _, p, lam, *_ = self.given
        return float(preset.p if p is None else p), float(preset.lam if lam is None else lam)

    def describe(self, device: torch.device) -> dict[str, Any]:
        """What a saved result records: the settings, the weights' identity and the package version."""
        options, scoring = self.network.options, self.scoring(device)
        source = options.source
        return {
            "extractor": getattr(source, "__name__", type(source).__name__) if callable(source) else source,
            **scoring._replace(p=scoring.p if math.isfinite(scoring.p) else "inf")._asdict(),
            "score_padding": options.score_padding,
            **self.network.provenance(device),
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
    ) -> tuple[Tensor, list[tuple[bytes, ...]]]:
        """Precision, recall and F1 of each pair of `pair_up`, as (pairs, 3), and the digests of each one's clips."""
        if not generated:
            return torch.empty(0, 3, dtype=torch.float32, device=device), []
        embedder, parts = self.embedder, []
        digests: list[tuple[bytes, ...]] = []
        at_hand: dict[Hashable, Embedded] = {}
        with evaluating(device, gradients=True), embedder.new_batch(device):
            for read in embedder.read(zip(generated, references, strict=True), device):
                clips = [clip for pair in batched(read, 2, strict=True) for clip in embedder.unpadded(pair, device)]
                tokens = embedder.tokens(clips, device, clips[1::2], at_hand)
                parts.append(self.score(list(batched(tokens, 2, strict=True)), device))
                digests += batched((clip.digest for clip in clips), 2, strict=True)
                at_hand = {key_of(clips[-1]): tokens[-1]}  # A long reference may go on into the next pairs.
                del tokens
            scores = torch.cat(parts)
        finite = scores[:, :2].isfinite().all(1).tolist()
        if not all(finite):
            raise overflow_error(generated[finite.index(False)].label, references[finite.index(False)].label)
        return scores, digests

    def score(self, pairs: Sequence[Sequence[Embedded]], device: torch.device) -> Tensor:
        """(pairs, 3) for pairs of tokens. A pair that overflowed the network is NaN."""
        layer, p, lam, arithmetic, _ = self.scoring(device)
        gradients = any(tokens.values.requires_grad for pair in pairs for tokens in pair)
        if gradients and arithmetic == "reference" and lam != 1:
            raise ValueError("No gradient can pass through `arithmetic='reference'`. Detach the audio, or use 'exact'.")
        with evaluating(device, gradients):
            terms = self.terms(pairs, needed_powers(p, lam), self.grid(layer, device))[:, :, 0]
            return torch.stack(mix_terms(terms, lam, arithmetic, self.network.get(device).preset.contrast), 1)

    def grid(self, layer: Layer | None, device: torch.device) -> Grid:
        """Tokens whose pace is unknown are a unit each."""
        network = self.network.get(device)
        step = (layer is not None and network.step_at(layer)) or UNIT_SECONDS
        unit = max(1, round(UNIT_SECONDS / step)) * network.tokens_per_step
        return Grid(self.matching == "ordered", unit, network.stride, network.stride > 1)

    def terms(self, pairs: Sequence[Sequence[Embedded]], powers: Sequence[float], grid: Grid) -> Tensor:
        """The `score_terms` of pairs of any lengths."""
        check_widths(tokens.values for pair in pairs for tokens in pair)
        sizes = [pair_size(max(len(a.values), len(b.values)), a.values.shape[1], grid) for a, b in pairs]
        parts = list(slices(sizes, pairs[0][0].values.device))
        sides = (map(stacked, zip(*(pairs[index] for index in part), strict=True)) for part in parts)
        return in_order(parts, [score_terms(preds, target, powers, self.arithmetic, grid) for preds, target in sides])
