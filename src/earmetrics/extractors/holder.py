"""Keeps networks out of the module tree, loads them late, and shares them."""

import copy
import operator
from functools import partial
from pathlib import Path
from types import MethodType
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

import torch

from earmetrics._audio.resampling import load_torchaudio
from earmetrics.extractors.custom import Probe
from earmetrics.runtime import evaluating

NetworkT_co = TypeVar("NetworkT_co", covariant=True)

_LOADED: WeakValueDictionary[tuple, Any] = WeakValueDictionary()


class Recipe(Protocol[NetworkT_co]):
    """A named tuple of options that says how to load a network."""

    @property
    def source(self) -> Any: ...

    @property
    def weights(self) -> str | None: ...

    def load(self, device: torch.device) -> NetworkT_co: ...


class Holder(Generic[NetworkT_co]):
    """Equal recipes share a network, and a pickle holds only the recipe.

    A copy shares the network too, unless that is a user's model and the same `deepcopy` copies it as well.
    """

    def __init__(self, recipe: Recipe[NetworkT_co], copies: int = 0) -> None:
        self._recipe: Any = recipe
        self._copies = copies
        self._networks: dict[torch.device, NetworkT_co] = {}
        self._memo: dict | None = None

    @property
    def recipe(self) -> Any:
        # The model may have been copied after its metric, so the copies are looked up only now.
        if self._memo is not None:
            source, self._memo = _copy_in(self._memo, self._recipe.source), None
            if source is not self._recipe.source:
                self._recipe, self._copies = self._recipe._replace(source=source), id(source)
        return self._recipe

    @property
    def copy_id(self) -> int:
        """Tells a holder that went over to a copy of the user's model from the original, for which it is 0."""
        return self.recipe and self._copies

    def get(self, device: torch.device) -> NetworkT_co:
        if device not in self._networks:
            self._networks = {device: self._load(device)}
        return self._networks[device]

    def _load(self, device: torch.device) -> NetworkT_co:
        if not isinstance(self.recipe.source, str):
            return self.recipe.load(device)
        key = (self.recipe, device, _modified(Path(self.recipe.weights or self.recipe.source)))
        network = _LOADED.get(key)
        if network is None:
            load_torchaudio()  # Its failure would otherwise come after the download, or from inside transformers.
            with evaluating(device):
                network = _LOADED[key] = self.recipe.load(device)
        return network

    def __deepcopy__(self, memo: dict) -> "Holder[NetworkT_co]":
        if isinstance(self.recipe.source, str):
            return self
        twin: Holder[NetworkT_co] = Holder(self.recipe, self._copies)
        twin._memo = memo
        return twin

    def __reduce__(self) -> tuple:
        return type(self), (self.recipe, self._copies)


def _copy_in(memo: dict, source: Any) -> Any:
    """A user's callable on the copies that one `deepcopy` made, or the callable itself if it made none."""
    if id(source) in memo:
        return memo[id(source)]
    if isinstance(source, MethodType) and id(source.__self__) in memo:
        return MethodType(source.__func__, memo[id(source.__self__)])
    if isinstance(source, Probe) and id(source.model) in memo:
        probe = copy.copy(source)
        probe.model = memo[id(source.model)]
        return probe
    if isinstance(source, partial):
        parts = [source.func, *source.args, *source.keywords.values()]
        copies = [_copy_in(memo, part) for part in parts]
        if any(map(operator.is_not, parts, copies)):
            end = 1 + len(source.args)
            bound = partial(copies[0], *copies[1:end], **dict(zip(source.keywords, copies[end:], strict=True)))
            vars(bound).update(vars(source))
            return bound
    return source


def _modified(path: Path) -> tuple[int, ...]:
    """Tells a checkpoint from the one that was saved to the same place before it."""
    return tuple(file.stat().st_mtime_ns for file in (path, *sorted(path.glob("*"))) if file.exists())
