"""Keeps networks out of the module tree, loads them late, and shares them."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import torch
from torch import nn

from earmetrics._audio.resampling import load_torchaudio
from earmetrics._utils.runtime import evaluating

CACHES: WeakSet = WeakSet()
"""Everything that holds networks or embeddings for reuse. Each has a `clear` method."""
_LOADED: WeakValueDictionary[tuple, Any] = WeakValueDictionary()


def clear_cache() -> None:
    """Release every loaded network and cached embedding. Metrics keep their data, and load again when updated."""
    for cache in list(CACHES):
        cache.clear()


class SharedNetwork[NetworkT]:
    """Equal options share one network, and a pickle holds only the options.

    A copy shares the network too, unless that is a user's model and the same `deepcopy` copies it as well.

    Args:
        load: Makes the network from the options and a device.
        options: A named tuple with `source`, which is a name or a user's callable, `weights` and `dtype`.
        copy_id: Tells one that went over to a copy of the user's model from the original.
    """

    def __init__(self, load: Callable[[Any, torch.device], NetworkT], options: Any, copy_id: int = 0) -> None:
        self._load, self._options, self._copy_id = load, options, copy_id
        self._networks: dict[torch.device, NetworkT] = {}
        self._memo: dict | None = None
        CACHES.add(self)

    @property
    def options(self) -> Any:
        self._follow_copy()
        return self._options

    @property
    def copy_id(self) -> int:
        self._follow_copy()
        return self._copy_id

    def _follow_copy(self) -> None:
        """The model may have been copied after its metric, so the copies are looked up only at first use."""
        memo, self._memo = self._memo, None
        if memo and any(id(module) in memo for module in _modules_of(self._options.source)):
            self._options = self._options._replace(source=copy.deepcopy(self._options.source, memo))
            self._copy_id = id(self._options.source)

    def get(self, device: torch.device) -> NetworkT:
        if device not in self._networks:
            is_users = callable(self.options.source)
            self._networks = {device: self._load(self.options, device) if is_users else self._shared(device)}
        return self._networks[device]

    def _shared(self, device: torch.device) -> NetworkT:
        key = (self.options, device, _modified(Path(self.options.weights or self.options.source)))
        network = _LOADED.get(key)
        if network is None:
            load_torchaudio()  # Its failure would otherwise come after the download, or from inside transformers.
            with evaluating(device):
                network = _LOADED[key] = self._load(self.options, device)
        return network

    def clear(self) -> None:
        self._networks = {}

    def __deepcopy__(self, memo: dict) -> SharedNetwork[NetworkT]:
        if not callable(self.options.source):
            return self
        twin = SharedNetwork(self._load, self.options, self.copy_id)
        twin._memo = memo
        return twin

    def __reduce__(self) -> tuple:
        return type(self), (self._load, self.options, self.copy_id)


def _modules_of(source: Any) -> Iterator[nn.Module]:
    """The modules that a user's callable runs, as far as they can be seen."""
    if isinstance(source, partial):
        for part in (source.func, *source.args, *source.keywords.values()):
            yield from _modules_of(part)
    owner = getattr(source, "__self__", source)
    for part in (owner, *getattr(owner, "__dict__", {}).values()):
        if isinstance(part, nn.Module):
            yield from part.modules()


def _modified(path: Path) -> tuple[int, ...]:
    """Tells a checkpoint from the one that was saved to the same place before it."""
    return tuple(file.stat().st_mtime_ns for file in (path, *sorted(path.glob("*"))) if file.exists())
