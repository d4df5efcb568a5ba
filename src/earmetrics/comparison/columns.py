"""The columns that a user adds to the table: our distances, torchmetrics' audio metrics, and their own."""

import importlib
import inspect
import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torchmetrics import Metric

from earmetrics._audio.clips import Clip, samples_at
from earmetrics._utils.ragged import padded
from earmetrics.metrics.base import EarMetric
from earmetrics.metrics.distances import AudioDistance

Metrics = Mapping[str, str | Callable] | Iterable[str | Callable]

DISTANCES = ("fad", "kad")
# Each one's module in `torchmetrics.audio`, its class and its options. `fs` is the rate that it needs.
_BY_NAME: dict[str, tuple[str, str, dict[str, Any]]] = {
    "SI-SDR": ("sdr", "ScaleInvariantSignalDistortionRatio", {}),
    "SDR": ("sdr", "SignalDistortionRatio", {}),
    "SI-SNR": ("snr", "ScaleInvariantSignalNoiseRatio", {}),
    "SNR": ("snr", "SignalNoiseRatio", {}),
    "PESQ": ("pesq", "PerceptualEvaluationSpeechQuality", {"fs": 16000, "mode": "wb"}),
    "PESQ-NB": ("pesq", "PerceptualEvaluationSpeechQuality", {"fs": 8000, "mode": "nb"}),
    "STOI": ("stoi", "ShortTimeObjectiveIntelligibility", {"fs": 10000}),
    "ESTOI": ("stoi", "ShortTimeObjectiveIntelligibility", {"fs": 10000, "extended": True}),
    "SRMR": ("srmr", "SpeechReverberationModulationEnergyRatio", {"fs": 16000}),
}


class Column(NamedTuple):
    """A column's title and direction, and what measures it: a distance's name, or a callable or `Metric` of a pair."""

    title: str
    higher_is_better: bool | None
    measure: Any = None

    @property
    def is_distance(self) -> bool:
        return isinstance(self.measure, str)

    @property
    def heading(self) -> str:
        return self.title + {True: " ↑", False: " ↓", None: ""}[self.higher_is_better]

    def of_pair(self, generated: Clip, reference: Clip, default_rate: int | None) -> float:
        """The value, from the mono samples of both at one rate. Any error is the measure's own."""
        measure = self.measure
        rate = getattr(measure, "fs", None) or getattr(measure, "sample_rate", None) or default_rate or reference.rate
        device = measure.device if isinstance(measure, Metric) else torch.device("cpu")
        pair: Any = [samples_at(clip, rate, device) for clip in (generated, reference)]
        with torch.no_grad(), warnings.catch_warnings():
            if getattr(measure, "__module__", "").startswith("torchmetrics."):
                pair = padded(pair).unbind()  # They need equal lengths, and cutting would hide what is missing.
                warnings.simplefilter("error", RuntimeWarning)  # STOI warns of too little speech, and returns about 0.
            if isinstance(measure, Metric):
                pair = [(samples, rate) for samples in pair] if isinstance(measure, EarMetric) else pair
                measure.reset()
                measure.update(*pair[: 1 if list(inspect.signature(measure.update).parameters) == ["preds"] else 2])
            value = float(measure.compute() if isinstance(measure, Metric) else measure(*pair))
        if not math.isfinite(value):
            raise ValueError(f"it is {value}")
        return value


def columns_of(metrics: Metrics, reserved: Iterable[str]) -> dict[str, Column]:
    """The columns by their keys in the result."""
    listed = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
    columns: dict[str, Column] = {}
    for key, given in listed.items() if isinstance(listed, Mapping) else ((None, given) for given in listed):
        column = _column(given)
        is_named = isinstance(given, str)
        name = str(key or (column.measure if column.is_distance else given if is_named else column.title))
        if name in reserved or (name in columns and not is_named):
            raise ValueError(
                f"`metrics` cannot have a column named {name!r}, as the table has one: give it another key."
            )
        columns[name] = column if key is None or (is_named and key == given) else column._replace(title=name)
    return columns


def _column(given: Any) -> Column:
    title = getattr(given, "__name__", type(given).__name__)
    if isinstance(given, str) and (plain := re.sub(r"[\W_]", "", given).lower()) in DISTANCES:
        return Column(plain.upper(), False, plain)
    for name, (module, kind, options) in _BY_NAME.items():
        if isinstance(given, str) and plain in (name.replace("-", "").lower(), kind.lower()):
            # Its error says what to install.
            title, given = name, getattr(importlib.import_module(f"torchmetrics.audio.{module}"), kind)(**options)
    if not callable(given) or isinstance(given, type | AudioDistance):
        raise ValueError(
            f"`metrics` must hold the names {', '.join([*DISTANCES, *_BY_NAME])}, or callables or `Metric`s of "
            f"one pair, but got {given!r}."
        )
    if isinstance(given, Metric):
        given = given.clone()
        given._to_sync = given.sync_on_compute = False  # Each rank has pairs of its own.
    return Column(title, getattr(given, "higher_is_better", None), given)
