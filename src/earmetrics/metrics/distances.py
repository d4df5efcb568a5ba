"""FAD and KAD as metrics."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._audio.batches import Audio, Lengths, NamedClip, split_batch
from earmetrics.checks import NotEnoughDataError, check_choice
from earmetrics.distances.frechet import distance_between, group_moments, moments, rows_with, summarise_frechet
from earmetrics.distances.kernel import Kernel, KernelSums, summarise_kernel
from earmetrics.distances.sets import GROUPS, Grouped
from earmetrics.distances.summary import DistanceSummary
from earmetrics.extractors.base import ExtractorOptions, Layer, check_widths
from earmetrics.extractors.embedding import Embedder, SampleRates, check_finite_tokens, means_of
from earmetrics.extractors.table import Source
from earmetrics.metrics.base import CLAIMS, EarMetric, State
from earmetrics.metrics.items import Ids, claims, first_of_each, is_among, item_numbers, number_of, unknown_claims

_SIDES = ("preds", "target")
_STATES = {
    **{f"{side}_rows": State(torch.float32, "rows") for side in _SIDES},
    # For each clip: a number by which it counts once or 0, its group, and how many rows it has.
    **{f"{side}_clips": State(torch.int64, "rows") for side in _SIDES},
    # It has a value if the state holds references from 0.2.0, which cannot be recognised when they come again.
    "target_of_release": State(torch.int64, "max"),
    **CLAIMS,
}


class AudioDistance(EarMetric[DistanceSummary]):
    """What FAD and KAD share. Lower is better, and figures compare only within one extractor, layer and `embedding`.

    Args:
        extractor: As in `AudioBERTScore`, like `layer`, `sample_rate`, `weights`, `dtype` and `cache_mb`.
        embedding: `"clip"` takes each clip's mean token, and `"frames"` all its tokens.
        reset_real_features: With False, `reset` keeps the references, and later epochs need not pass them.
        score_padding: Whether AST's padding, and exact zeros at a clip's end, are part of its embedding.
        kwargs: The options of `torchmetrics.Metric`.
    """

    higher_is_better = False
    _released_states = ("preds_keys", "target_keys", "preds_moments", "target_moments")

    def __init__(
        self,
        extractor: Source = "ast",
        *,
        layer: Layer | None = None,
        embedding: Literal["clip", "frames"] = "clip",
        reset_real_features: bool = True,
        sample_rate: SampleRates = None,
        weights: str | os.PathLike | None = None,
        dtype: torch.dtype = torch.float32,
        score_padding: bool = False,
        cache_mb: float = 512,
        **kwargs: Any,
    ) -> None:
        check_choice("embedding", embedding, ("clip", "frames"))
        check_choice("reset_real_features", reset_real_features, (True, False))
        embedder = Embedder(ExtractorOptions(extractor, weights, dtype, score_padding), layer, sample_rate, cache_mb)
        settings = {**embedder.settings, "embedding": embedding, "reset_real_features": reset_real_features}
        super().__init__(_STATES, settings, embedder.network, **kwargs)
        self.embedder, self.embedding, self.reset_real_features = embedder, embedding, reset_real_features

    def update(
        self,
        preds: Audio | None = None,
        target: Audio | None = None,
        preds_lengths: Lengths = None,
        target_lengths: Lengths = None,
        *,
        ids: Ids = None,
    ) -> None:
        """Add generated audio, references or both. They need not be paired or equally many.

        Each distinct reference counts once, however often it is passed.

        Args:
            preds: In any form of `AudioBERTScore`, or None.
            target: Likewise.
            preds_lengths: The real number of samples in each clip of a padded batch.
            target_lengths: Likewise for `target`.
            ids: An integer or string for each clip, or pair. An item that a sampler repeats then counts once.

        Raises:
            ValueError: For a bad clip, which it names, or other data under a used id. The state stays as it was.
            WeightsError: If the network cannot be downloaded or read.
        """
        batches = zip(_SIDES, (preds, target), (preds_lengths, target_lengths), self.embedder.rates, strict=True)
        sides = {
            side: split_batch(audio, side, lengths, rate) for side, audio, lengths, rate in batches if audio is not None
        }
        items = {side: item_numbers(ids, len(clips)).tolist() for side, clips in sides.items()}
        if not any(sides.values()):
            return
        new: dict[str, list[Tensor]] = {name: [] for name in self._states}
        with torch.no_grad(), self.embedder.new_batch(self.device):
            numbers = {side: self._embed(side, clips, items[side], new) for side, clips in sides.items()}
        for side, own in numbers.items() if ids is not None else ():
            named = torch.tensor([number_of(side, item) for item in items[side]])
            new["claims"] += [claims(named, own, numbers.get("target"))] if own else []
        self._merge(new)

    def _embed(self, side: str, named: Sequence[NamedClip], items: list[int], new: dict[str, list]) -> list[int]:
        """Add a side's clips to the new states, and return a number for each one's samples."""
        numbers: list[int] = []
        for read in self.embedder.read(zip(named), self.device):
            wanted = []
            for clip in read:
                number = number_of(clip.digest)
                if side == "preds":
                    wanted.append((clip, items[len(numbers)], number))
                elif not is_among(number, self._parts("target_clips")):
                    wanted.append((clip, number, number))
                numbers.append(number)
            if not wanted:
                continue
            clips = [self.embedder.unpadded([clip], self.device)[0] for clip, _, _ in wanted]
            tokens = self.embedder.tokens(clips, self.device, clips if side == "target" else ())
            check_finite_tokens(tokens, clips)
            is_clip = self.embedding == "clip"
            rows = means_of(tokens) if is_clip else torch.cat([own.values for own in tokens])
            counts = [1 if is_clip else own.values.shape[0] for own in tokens]
            # Groups follow the content, so that neither the order nor the ranks change an interval.
            keys = [[item, number % GROUPS, count] for (_, item, number), count in zip(wanted, counts, strict=True)]
            new[f"{side}_rows"].append(rows)
            new[f"{side}_clips"].append(torch.tensor(keys))
        return numbers

    def _check(self, incoming: Mapping[str, Any]) -> None:
        both = self.metric_state, incoming
        check_widths(rows for states in both for side in _SIDES for rows in states[f"{side}_rows"])
        if not self.reset_real_features and any(
            a["target_of_release"] and b["target_rows"] for a, b in (both, both[::-1])
        ):
            raise ValueError(
                "The references in this state were kept by earmetrics 0.2.0, and would count twice if they came again. "
                "Pass no `target`, or give all the references to a new metric."
            )

    def _kept(self) -> dict[str, list[Tensor]]:
        names = "target_rows", "target_clips", "target_of_release", "outdated"
        return {} if self.reset_real_features else {name: self._parts(name) for name in names}

    def _migrate(self, states: dict[str, list[Tensor]]) -> None:
        """0.2.0 had a group and an id's number for each row. FAD had sums in place of some rows."""
        if "claims" in states:
            return
        for side in _SIDES:
            rows, keys = list(states[f"{side}_rows"]), list(states.pop(f"{side}_keys"))
            for sums in states.pop(f"{side}_moments", []):
                for group, own in enumerate(map(rows_with, sums.cpu())):
                    rows.append(own.float())
                    keys.append(torch.tensor([group, 0]).expand(len(own), 2))
            states[f"{side}_rows"], states[f"{side}_clips"] = (
                rows,
                [F.pad(part.flip(1), (0, 1), value=1) for part in keys],
            )
        items = [item for part in states["preds_clips"] for item in part[:, 0].tolist() if item]
        states["claims"] = unknown_claims([torch.tensor([number_of("preds", item) for item in items])])
        states["target_of_release"] = [torch.ones(1, dtype=torch.int64)] if states["target_rows"] else []

    def _sets(self) -> list[Grouped]:
        sets = []
        for side in _SIDES:
            if not getattr(self, f"{side}_rows"):
                raise NotEnoughDataError(f"It has had no `{side}`.")
            items, groups, counts = self._total(f"{side}_clips").unbind(1)
            rows, groups = self._total(f"{side}_rows"), groups.repeat_interleave(counts)
            once = first_of_each(items).repeat_interleave(counts)
            sets.append(Grouped(rows, groups) if once.all() else Grouped(rows[once], groups[once]))
        check_widths(own.rows for own in sets)
        return sets


class FrechetAudioDistance(AudioDistance):
    """The Fréchet distance between Gaussians fitted to the embeddings of two sets of audio.

    It is that of Kilgour et al., "Fréchet Audio Distance: A Metric for Evaluating Music Enhancement Algorithms", and
    takes the options of `AudioDistance`. With few clips it is biased upwards: see `summary().between_halves`.

    Examples:
        >>> metric = FrechetAudioDistance(lambda waveform: waveform[:, None, :1])
        >>> metric.update(torch.tensor([[0.5], [0.75]]), torch.tensor([[1.0], [1.25]]))
        >>> metric.compute()
        tensor(0.2500)
    """

    plot_lower_bound = 0.0

    def _value(self) -> Tensor:
        return distance_between(*(moments(own.rows) for own in self._sets()))

    def _summary(self) -> DistanceSummary:
        return summarise_frechet(*map(group_moments, self._sets()))


class KernelAudioDistance(AudioDistance):
    """100 times the unbiased squared MMD between the embeddings of two sets of audio.

    It is that of Chung et al., "KAD: No More FAD!", and takes the options of `AudioDistance`. The Gaussian kernel is
    as wide as the median distance between references.

    Examples:
        >>> metric = KernelAudioDistance(lambda waveform: waveform[:, None, :1])
        >>> metric.update(torch.tensor([[50.0], [51.0]]), torch.tensor([[1.0], [2.0]]))
        >>> metric.compute()  # 200 exp(-1 / 2)
        tensor(121.3061)
    """

    def _value(self) -> Tensor:
        preds, target = self._sets()
        return KernelSums(preds, Kernel(target)).distance()

    def _summary(self) -> DistanceSummary:
        preds, target = self._sets()
        return summarise_kernel(preds, Kernel(target))
