"""Helicality as a metric."""

import os
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from earmetrics._audio.batches import Audio, Lengths, load_clips, split_batch
from earmetrics._audio.limits import check_sample_rate
from earmetrics.extractors.base import ExtractorOptions, Layer
from earmetrics.extractors.table import Source, preset_of, shared_extractor
from earmetrics.helix.model import Bounds
from earmetrics.helix.score import Method, Pitches, fit_layers, fit_options, layered, pitch_numbers, semitones_of
from earmetrics.helix.summarising import check_scored, summarise_helices
from earmetrics.helix.summary import HelicalitySummary
from earmetrics.metrics.base import EarMetric, State


class Helicality(EarMetric[HelicalitySummary]):
    """How well a helix describes the way a model represents pitch (Yagi and Takamichi).

    `compute` returns the best layer's score. Smooth features with no octave structure already score 0.9 to 1.5, so
    `summary` also tests each layer for periodicity along pitch, and gives a `verdict`.

    Args:
        extractor: With one, `update` takes audio and reads every layer. It is a MusicGen checkpoint,
            `"jukebox-5b"`, `"jukebox-1b-lyrics"`, `"jukebox-middle"`, `"jukebox-bottom"`, or any extractor of
            `AudioBERTScore`, such as a `Probe` of your own model.
        pitches: The MIDI numbers to accept. Those that never come are gaps.
        bounds: A preset's name, a `HelixBounds`, or a dict of its fields. Default: omega alone is bounded.
        refine_trials: Optuna trials on each layer's best fit. They never make it worse.
        method: `"paper"` replaces the search by the paper's three Optuna runs of `refine_trials` or 1,000 trials.
        sample_rate: Of tensors and arrays. Defaults to the extractor's own.
        weights: A local checkpoint or folder, instead of the download.
        dtype: Of the network.
        empty_prompt: Whether MusicGen gets the empty string as its text, as in SynTheory, or no text at all.
        kwargs: The options of `torchmetrics.Metric`.

    Example:
        >>> pitch = torch.arange(48, 84)
        >>> angle = pitch * torch.pi / 6
        >>> metric = Helicality()
        >>> metric.update(torch.stack([angle.cos(), angle.sin(), pitch / 10], dim=1), pitch)
        >>> round(metric.summary().turns_per_octave.item(), 1)
        1.0
    """

    higher_is_better = True
    plot_lower_bound = 0.0

    def __init__(
        self,
        extractor: Source | None = None,
        *,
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
        options = fit_options(bounds, refine_trials, method)
        check_sample_rate(sample_rate)
        network, settings = None, {"pitches": numbers, **options._asdict(), "sample_rate": sample_rate, "source": None}
        if extractor is not None:
            network = shared_extractor(ExtractorOptions(extractor, weights, dtype, empty_prompt=empty_prompt))
            settings |= network.options._asdict()
        elif (weights, sample_rate, dtype) != (None, None, torch.float32):
            raise ValueError("`weights`, `sample_rate` and `dtype` need an `extractor`.")
        states = {"features": State(torch.float64, "sum"), "counts": State(torch.int64, "sum")}
        super().__init__(states, settings, network, **kwargs)
        self.pitches, self.options, self.sample_rate = tuple(numbers.tolist()), options, sample_rate
        self.layers: tuple[Layer, ...] = tuple(preset_of(network.options).layers) if network else ()

    @property
    def extractor_rate(self) -> int | None:
        """The sample rate that the extractor takes, at which notes need no resampling. It loads the extractor."""
        return self._network.get(self.device).audio_format.sample_rate if self._network else None

    def update(self, features: Audio, pitch: Pitches, lengths: Lengths = None) -> None:
        """Add notes, in any order. Notes of one pitch are averaged.

        Args:
            features: (batch, dim) or (batch, layers, dim). With an extractor, audio in any form of `AudioBERTScore`.
            pitch: Each note's MIDI number.
            lengths: The real number of samples in each clip of a padded batch.
        """
        if self._network is None and lengths is not None:
            raise ValueError("`lengths` is for audio, which needs an `extractor`.")
        notes: Any = (
            features if self._network is None else split_batch(features, "waveforms", lengths, self.sample_rate)
        )
        if pitch is None:
            raise ValueError("`pitch` must give each note's MIDI number.")
        numbers = pitch_numbers(pitch, len(notes)).to(self._state_device)
        members = numbers.new_tensor(self.pitches)[:, None] == numbers
        if not members.any(0).all():
            raise ValueError(f"Pitch {numbers[~members.any(0)][0]} is not among `pitches`: {list(self.pitches)}.")
        if not len(notes):
            return
        if self._network is not None:
            extractor = self._network.get(self.device)
            clips = load_clips(notes, extractor.audio_format.or_at(self.sample_rate), self.device)
            notes, layers = extractor.pool([clip.samples for clip in clips])
        # A product, since `index_add` on a GPU adds in an order that varies from run to run.
        sums = torch.tensordot(members.double(), layered(notes).to(self._state_device), 1)
        self._accumulate(features=sums, counts=members.sum(1))
        if self._network is not None:
            self.layers = layers

    def _means(self) -> tuple[Tensor, Tensor]:
        counts = self._total("counts")
        seen = counts > 0
        means = self._total("features")[seen] / counts[seen, None, None]
        return means.transpose(0, 1), counts.new_tensor(self.pitches)[seen]

    def _value(self) -> Tensor:
        scores = fit_layers(*self._means(), self.options).fit.score
        check_scored(scores)
        return scores.nan_to_num(0).max()

    def summary(self, *, surrogates: int = 199, seed: int = 0) -> HelicalitySummary:
        """Return every layer's helix and its test of periodicity. Like `compute`, call it on every rank.

        Args:
            surrogates: The number of draws for each layer's p-values. With 0 there are none, and no `null_score`.
            seed: Of the draws.
        """
        with self._summarising():
            return summarise_helices(*self._means(), self.layers, self.options, surrogates, seed)
