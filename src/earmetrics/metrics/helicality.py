"""Helicality as a metric."""

import math
import os
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any, Literal

import torch
from torch import Tensor

from earmetrics._audio.batches import Audio, Lengths, NamedClip, split_batch
from earmetrics._audio.clips import batches, read_clips
from earmetrics._audio.limits import check_sample_rate
from earmetrics._utils.ragged import in_order, padded
from earmetrics._utils.runtime import evaluating
from earmetrics.checks import NotEnoughDataError, check_choice
from earmetrics.extractors.base import Extractor, ExtractorOptions, Layer
from earmetrics.extractors.table import Source, preset_of, shared_extractor
from earmetrics.helix.analysis import analyse
from earmetrics.helix.features import (
    AROUND_THE_OCTAVE,
    Layers,
    Pitches,
    by_pitch,
    check_testable,
    layered,
    pitch_numbers,
)
from earmetrics.helix.model import Bounds
from earmetrics.helix.octaves import octave_strengths
from earmetrics.helix.score import Method, fit_layers, fit_options, semitones_of
from earmetrics.helix.summary import HelicalitySummary
from earmetrics.metrics.base import CLAIMS, EarMetric, State, check_item_shape
from earmetrics.metrics.items import Ids, claims, first_of_each, item_numbers, number_of, unknown_claims


class Helicality(EarMetric[HelicalitySummary]):
    """Whether a model's layers hear octaves, and how well a helix describes the way that they represent pitch.

    The helix is that of Yagi and Takamichi, "Do music foundation models embed pitch in a helix?" (in Japanese).
    Smooth features with no octave structure already score 0.9 to 1.5 on it, so make claims from `summary().structure`.

    Args:
        extractor: With one, `update` takes audio and reads every layer. It is a MusicGen checkpoint,
            `"jukebox-5b"`, `"jukebox-1b-lyrics"`, `"jukebox-middle"`, `"jukebox-bottom"`, or any extractor of
            `AudioBERTScore`, such as a `Probe` of your own model.
        score: What `compute` returns for the best layer: `"fit"` is the paper's score, and `"octave"` is the strength
            of `functional.octave_equivalence`, which needs no fit and is the one to log during training.
        pitches: The MIDI numbers to accept. Those that never come are gaps.
        bounds: A preset's name, a `HelixBounds`, or a dict of its fields. Default: omega alone is bounded.
        refine_trials: Optuna trials on each layer's best fit. They never make it worse.
        method: `"paper"` replaces the search by the paper's three Optuna runs of `refine_trials` or 1,000 trials.
        sample_rate: Of tensors and arrays. Defaults to the extractor's own.
        weights: A local checkpoint or folder, instead of the download.
        dtype: Of the network.
        empty_prompt: Whether MusicGen gets the empty string as its text, as in SynTheory, or no text at all.
        kwargs: The options of `torchmetrics.Metric`.

    Raises:
        ValueError: For a bad option, or too few `pitches` for the score.

    Examples:
        >>> pitch = torch.arange(48, 84)
        >>> angle = pitch * torch.pi / 6
        >>> metric = Helicality()
        >>> metric.update(torch.stack([angle.cos(), angle.sin(), pitch / 10], dim=1), pitch)
        >>> metric.summary().structure
        ('helix',)
    """

    higher_is_better = True
    plot_lower_bound = 0.0

    def __init__(
        self,
        extractor: Source | None = None,
        *,
        score: Literal["fit", "octave"] = "fit",
        pitches: Iterable[int] = range(48, 84),
        bounds: Bounds = None,
        refine_trials: int = 0,
        method: Method = "scan",
        sample_rate: int | None = None,
        weights: str | os.PathLike | None = None,
        dtype: torch.dtype = torch.float32,
        empty_prompt: bool = True,
        **kwargs: Any,
    ) -> None:
        given = list(pitches)
        numbers = pitch_numbers(given, len(given)).unique()
        semitones_of(numbers, numbers.device)
        check_choice("score", score, ("fit", "octave"))
        if score == "octave":
            check_testable(numbers.numpy(), AROUND_THE_OCTAVE)
        options = fit_options(bounds, refine_trials, method)
        check_sample_rate(sample_rate)
        network, settings = None, {"pitches": numbers, **options._asdict(), "sample_rate": sample_rate, "source": None}
        if extractor is not None:
            network = shared_extractor(ExtractorOptions(extractor, weights, dtype, empty_prompt=empty_prompt))
            settings |= network.options._asdict()
        elif (weights, sample_rate, dtype) != (None, None, torch.float32):
            raise ValueError("`weights`, `sample_rate` and `dtype` need an `extractor`.")
        states = {"features": State(torch.float64, "sum"), "counts": State(torch.int64, "sum")}
        # A note with an id may come again, so it keeps rows of its own: its features, and its id's number and pitch.
        states |= {"item_features": State(torch.float64, "rows"), "item_keys": State(torch.int64, "rows"), **CLAIMS}
        super().__init__(states, settings, network, **kwargs)
        self.pitches, self.options, self.sample_rate = tuple(numbers.tolist()), options, sample_rate
        # The score is no setting of the states, which serve either.
        self.score = score
        self.layers: tuple[Layer, ...] = tuple(preset_of(network.options).layers) if network else ()

    @property
    def extractor_rate(self) -> int | None:
        """The sample rate that the extractor takes, at which notes need no resampling. It loads the extractor."""
        return self._network.get(self.device).audio_format.sample_rate if self._network else None

    def update(self, features: Audio, pitch: Pitches, lengths: Lengths = None, *, ids: Ids = None) -> None:
        """Add notes, in any order. Notes of one pitch are averaged.

        Args:
            features: (batch, dim) or (batch, layers, dim). With an extractor, audio in any form of `AudioBERTScore`.
            pitch: Each note's MIDI number.
            lengths: The real number of samples in each clip of a padded batch.
            ids: An integer or string for each note. An item that a sampler repeats then counts once.

        Raises:
            ValueError: For a pitch outside `pitches`, a value that is not finite, or a shape unlike the earlier ones.
        """
        if self._network is None and lengths is not None:
            raise ValueError("`lengths` is for audio, which needs an `extractor`.")
        notes: Any = (
            features if self._network is None else split_batch(features, "waveforms", lengths, self.sample_rate)
        )
        if pitch is None:
            raise ValueError("`pitch` must give each note's MIDI number.")
        numbers, items = pitch_numbers(pitch, len(notes)), item_numbers(ids, len(notes))
        if not (known := torch.isin(numbers, numbers.new_tensor(self.pitches))).all():
            raise ValueError(f"Pitch {numbers[~known][0]} is not among `pitches`: {list(self.pitches)}.")
        if not len(notes):
            return
        if self._network is not None:
            notes, layers, digests = self._pooled(self._network.get(self.device), notes)
        features = layered(notes).to(self._state_device)
        if ids is None:
            sums, counts = by_pitch(features, numbers, self.pitches)
            self._accumulate(features=sums, counts=counts)
        else:
            pitches = list(map(number_of, numbers.tolist()))
            contents = features.numpy(force=True) if self._network is None else digests
            claimed = claims(items, map(number_of, contents, pitches, strict=True), pitches)
            self._accumulate(item_features=features, item_keys=torch.stack([items, numbers], 1), claims=claimed)
        if self._network is not None:
            self.layers = layers

    def _pooled(self, extractor: Extractor, notes: list[NamedClip]) -> tuple[Tensor, tuple[Layer, ...], list[bytes]]:
        """Means over time as (notes, layers, dim), the layers' names, and the notes' digests.

        Narrower layers are padded with zeros, which change no distance.
        """
        wanted, parts, means = extractor.audio_format.or_at(self.sample_rate), [], []
        digests: list[bytes] = []
        with evaluating(self.device):
            for clips in read_clips(zip(notes), wanted, self.device):
                for part, batch in batches(clips, wanted, self.device):
                    layers = extractor.pool(batch)
                    means.append(padded([mean.T for mean in layers.values()]).permute(2, 0, 1))
                    parts.append([len(digests) + index for index in part])
                digests += [clip.digest for clip in clips]
        return in_order(parts, means), tuple(layers), digests

    def _check(self, incoming: Mapping[str, Any]) -> None:
        parts = [
            part for states in (self.metric_state, incoming) for part in (*states["features"], *states["item_features"])
        ]
        for part in parts:
            check_item_shape("features", parts[0], part)

    def _migrate(self, states: dict[str, list[Tensor]]) -> None:
        states.setdefault("claims", unknown_claims(part[:, 0] for part in states.get("item_keys", [])))

    def _sums(self) -> tuple[Tensor, Tensor]:
        parts = [(self._total("features"), self._total("counts"))] if self.metric_state["counts"] else []
        if self.metric_state["item_keys"]:
            items, numbers = self._total("item_keys").unbind(1)
            once = first_of_each(items)
            parts.append(by_pitch(self._total("item_features")[once], numbers[once], self.pitches))
        sums, counts = (reduce(torch.add, totals) for totals in zip(*parts, strict=True))
        return sums, counts

    def _value(self) -> Tensor:
        layers = Layers(*self._sums(), self.pitches)
        if self.score == "octave":
            check_testable(layers.pitches, AROUND_THE_OCTAVE)
            scores = torch.from_numpy(octave_strengths(layers.distances, layers.pitches))
        else:
            scores = fit_layers(layers, self.options).fit.score
        if scores.isnan().all():
            directions = " in three independent directions" if self.score == "fit" else ""
            raise NotEnoughDataError(f"No layer's features vary{directions} over pitch.")
        return scores.nan_to_num(-math.inf).max()

    def summary(self, *, surrogates: int = 199, seed: int = 0) -> HelicalitySummary:
        """Return every layer's structure, helix and tests. Like `compute`, call it on every rank.

        Args:
            surrogates: The number of draws for each layer's p-values. With 0 there are none, and no `structure`.
            seed: Of the draws.

        Raises:
            NotEnoughDataError: With under six distinct pitches, or if no layer varies over pitch.
        """
        with self._summarising():
            sums, counts = self._sums()
            means = sums[counts > 0].div_(counts[counts > 0, None, None]).transpose(0, 1)
            return analyse(Layers(sums, counts, self.pitches), means, self.layers, self.options, surrogates, seed)
