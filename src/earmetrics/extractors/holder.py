"""Keeps networks out of the module tree, loads them late, and shares them."""

from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

import torch

from earmetrics.runtime import evaluating, own_randomness

NetworkT_co = TypeVar("NetworkT_co", covariant=True)

_LOADED: WeakValueDictionary[tuple, Any] = WeakValueDictionary()


class Recipe(Protocol[NetworkT_co]):
    """A tuple of options that says how to load a network."""

    @property
    def source(self) -> Any: ...

    @property
    def weights(self) -> str | None: ...

    def load(self, device: torch.device) -> NetworkT_co: ...


class Holder(Generic[NetworkT_co]):
    """Copies of a holder are the holder itself, a pickle holds only the recipe, and equal recipes share a network."""

    def __init__(self, recipe: Recipe[NetworkT_co]) -> None:
        self.recipe = recipe
        self._networks: dict[torch.device, NetworkT_co] = {}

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
            with evaluating(device), own_randomness(device):
                network = _LOADED[key] = self.recipe.load(device)
        return network

    def __deepcopy__(self, memo: dict) -> "Holder[NetworkT_co]":
        return self

    def __reduce__(self) -> tuple:
        return type(self), (self.recipe,)


def _modified(path: Path) -> tuple[int, ...]:
    """Tells a checkpoint from the one that was saved to the same place before it."""
    return tuple(file.stat().st_mtime_ns for file in (path, *sorted(path.glob("*"))) if file.exists())
