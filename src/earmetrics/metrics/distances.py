"""FAD and KAD as metrics."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from earmetrics._audio.batches import Audio, Lengths, NamedClip, split_batch
from earmetrics.checks import NotEnoughDataError, check_choice
from earmetrics.distances.frechet import distance_between, group_moments, summarise_frechet
from earmetrics.distances.kernel import Kernel, KernelSums, summarise_kernel
from earmetrics.distances.sets import GROUPS, Grouped
from earmetrics.distances.summary import DistanceSummary
from earmetrics.extractors.base import ExtractorOptions, Layer
from earmetrics.extractors.cache import as_number, fingerprints
from earmetrics.extractors.embedding import Embedder, SampleRates, check_features, chunks, split_by_samples
from earmetrics.extractors.table import Source
from earmetrics.metrics.base import EarMetric, State
from earmetrics.metrics.items import Ids, first_of_each, item_numbers

_SIDES = ("preds", "target")
_ROWS_HELD = 4096


class AudioDistance(EarMetric[DistanceSummary]):
    """What FAD and KAD share. Lower is better, and figures compare only within one extractor, layer and `embedding`.

    Args:
        extractor: As in `AudioBERTScore`, like `layer`, `sample_rate`, `weights`, `dtype` and `cache_mb`.
        embedding: `"clip"` takes each clip's mean token, and `"frames"` all its tokens.
        reset_real_features: With False, `reset` keeps the references. Each distinct one then counts once and is
            embedded once, whether or not later epochs pass it again.
        score_padding: Whether AST's padding, and exact zeros at a clip's end, are part of its embedding.
        kwargs: The options of `torchmetrics.Metric`.
    """

    higher_is_better = False
    # A row's keys are its group, and its item's number or 0.
    _side_states: ClassVar = {"rows": State(torch.float32, "rows"), "keys": State(torch.int64, "rows")}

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
        states = {f"{side}_{name}": state for side in _SIDES for name, state in self._side_states.items()}
        settings = {**embedder.settings, "embedding": embedding, "reset_real_features": reset_real_features}
        super().__init__(states, settings, embedder.network, **kwargs)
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

        Args:
            preds: In any form of `AudioBERTScore`, or None.
            target: Likewise.
            preds_lengths: The real number of samples in each clip of a padded batch.
            target_lengths: Likewise for `target`.
            ids: An integer or string for each clip, or pair. A side's clips with the same id count once.
        """
        batches = zip(_SIDES, (preds, target), (preds_lengths, target_lengths), self.embedder.rates, strict=True)
        sides = {
            side: split_batch(audio, side, lengths, rate) for side, audio, lengths, rate in batches if audio is not None
        }
        items = {side: item_numbers(ids, len(clips)).tolist() for side, clips in sides.items()}
        if any(sides.values()):
            self.embedder.start_batch(self.device)
        new: dict[str, list[Tensor]] = {name: [] for name in self._states}
        with torch.no_grad():
            for side, clips in sides.items():
                for part in zip(chunks(clips, self.device), chunks(items[side], self.device), strict=True):
                    if embedded := self._embedded(side, *part):
                        rows, keys = _joined(embedded)
                        new[f"{side}_rows"].append(rows)
                        new[f"{side}_keys"].append(keys)
        self._merge(new)

    def _embedded(self, side: str, named: Sequence[NamedClip], items: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
        """Each clip's rows and their keys."""
        clips = [self.embedder.unpadded(clip)[0] for clip in self.embedder.load(named, self.device)]
        digests = fingerprints(clips)
        wanted = list(range(len(clips)))
        if side == "target" and not self.reset_real_features:
            items = list(map(as_number, digests))
            held = self._total("target_keys")[:, 1] if self.target_keys else torch.empty(0, dtype=torch.int64)
            wanted = (~torch.isin(held.new_tensor(items), held)).nonzero()[:, 0].tolist()
        results = []
        for part in split_by_samples([len(clips[k]) for k in wanted]):
            chosen = wanted[part.start : part.stop]
            kept = digests if side == "target" and self.reset_real_features else ()
            tokens = self.embedder.tokens({digests[k]: clips[k] for k in chosen}, self.device, kept)
            for k in chosen:
                rows = tokens[digests[k]] if self.embedding == "frames" else tokens[digests[k]].mean(0, keepdim=True)
                # Groups follow the content, so that neither the order nor the ranks change an interval.
                group = torch.full((len(rows),), as_number(digests[k]) % GROUPS)
                numbers = (items[k] + torch.arange(len(rows))) * bool(items[k])
                results.append((rows, torch.stack([group, numbers], 1)))
        check_features([rows for rows, _ in results], [named[k] for k in wanted])
        return results

    def reset(self) -> None:
        """Forget the generated audio, and the references unless `reset_real_features` is False."""
        kept = {name: getattr(self, name) for name in self._states if name.startswith("target")}
        super().reset()
        if not self.reset_real_features:
            self._assign(kept)

    def _rows(self, side: str) -> Grouped:
        if not getattr(self, f"{side}_rows"):
            raise NotEnoughDataError(f"It has had no `{side}`.")
        groups, items = self._total(f"{side}_keys").unbind(1)
        counts = first_of_each(items)
        return Grouped(self._total(f"{side}_rows")[counts], groups[counts])


class FrechetAudioDistance(AudioDistance):
    """The Fréchet distance between Gaussians fitted to the embeddings of two sets of audio (Kilgour et al.).

    It takes the options of `AudioDistance`. With few clips it is biased upwards: see `summary().between_halves`.

    Examples:
        >>> metric = FrechetAudioDistance(lambda waveform: waveform[:, None, :1])
        >>> metric.update(torch.tensor([[0.5], [0.75]]), torch.tensor([[1.0], [1.25]]))
        >>> metric.compute()
        tensor(0.2500)
    """

    plot_lower_bound = 0.0
    _side_states: ClassVar = AudioDistance._side_states | {"moments": State(torch.float64, "sum")}

    def _merge(self, incoming: Mapping[str, Any]) -> None:
        """Rows are added to the sums in bulk, which is far cheaper. Those with an id wait, as they may come again."""
        for side in _SIDES:
            for sums, rows in zip(getattr(self, f"{side}_moments"), incoming[f"{side}_rows"], strict=False):
                _check_width(sums.shape[-1] - 1, rows.shape[1])
        super()._merge(incoming)
        for side in _SIDES:
            has_plain = any((keys[:, 1] == 0).any() for keys in incoming[f"{side}_keys"])
            if not has_plain or sum(map(len, getattr(self, f"{side}_keys"))) <= _ROWS_HELD:
                continue
            keys = self._total(f"{side}_keys")
            if (plain := keys[:, 1] == 0).sum() > _ROWS_HELD:
                rows = self._total(f"{side}_rows")
                sums = sum(getattr(self, f"{side}_moments"), group_moments(Grouped(rows[plain], keys[plain, 0])))
                rest = {f"{side}_rows": rows[~plain], f"{side}_keys": keys[~plain]}
                self._assign({name: [part] if len(part) else [] for name, part in rest.items()})
                self._assign({f"{side}_moments": [sums]})

    def _moments(self) -> list[Tensor]:
        sides = []
        for side in _SIDES:
            parts = [self._total(f"{side}_moments")] if getattr(self, f"{side}_moments") else []
            if getattr(self, f"{side}_rows") or not parts:
                parts.append(group_moments(self._rows(side)))
            sides.append(sum(parts[1:], parts[0]))
        _check_width(*(sums.shape[-1] - 1 for sums in sides))
        return sides

    def _value(self) -> Tensor:
        return distance_between(*(sums.sum(0) for sums in self._moments()))

    def _summary(self) -> DistanceSummary:
        return summarise_frechet(*self._moments())


class KernelAudioDistance(AudioDistance):
    """100 times the unbiased squared MMD between the embeddings of two sets of audio (Chung et al.).

    It takes the options of `AudioDistance`. The Gaussian kernel is as wide as the median distance between references.

    Examples:
        >>> metric = KernelAudioDistance(lambda waveform: waveform[:, None, :1])
        >>> metric.update(torch.tensor([[50.0], [51.0]]), torch.tensor([[1.0], [2.0]]))
        >>> metric.compute()  # 200 exp(-1 / 2)
        tensor(121.3061)
    """

    def _sets(self) -> tuple[Grouped, Kernel]:
        preds, target = map(self._rows, _SIDES)
        _check_width(preds.rows.shape[1], target.rows.shape[1])
        return preds, Kernel(target)

    def _value(self) -> Tensor:
        return KernelSums(*self._sets()).distance()

    def _summary(self) -> DistanceSummary:
        return summarise_kernel(*self._sets())


def _joined(embedded: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Several clips' rows as one tensor, and their keys as another."""
    rows, keys = zip(*embedded, strict=True)
    for other in rows:
        _check_width(rows[0].shape[1], other.shape[1])
    return torch.cat(rows), torch.cat(keys)


def _check_width(first: int, second: int) -> None:
    if first != second:
        raise ValueError(f"The extractor must give every clip's tokens one size, but gave {first} and {second}.")
