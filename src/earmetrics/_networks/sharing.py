"""Keeps networks out of the module tree, loads them late, and shares them through one registry.

Equal options on one device share one network, with the tokens that are cached for it, for as long as a metric that
has used it lives, or until a function is called with another.
"""

import copy
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import nn

from earmetrics import __version__
from earmetrics._audio.resampling import load_torchaudio
from earmetrics._networks.checkpoints import file_sha256
from earmetrics._utils.runtime import evaluating
from earmetrics.checks import WeightsError


@dataclass
class Loaded:
    """A network, the SHA-256 of its weights as they were read, and the caches of its tokens."""

    network: Any
    sha256: str | None = None
    caches: dict[Any, Any] = field(default_factory=dict)


class _Registry(WeakValueDictionary[tuple, Loaded]):
    lock = threading.RLock()
    of_latest_call: Loaded | None = None


_REGISTRY = _Registry()


def clear_cache() -> None:
    """Release every loaded network and cached embedding. Metrics keep their data, and load again when updated."""
    with _REGISTRY.lock:
        for loaded in list(_REGISTRY.values()):
            loaded.network, loaded.caches = None, {}
        _REGISTRY.clear()


class SharedNetwork[NetworkT]:
    """Stands for a network by its options, which are all that a pickle holds.

    A copy shares the network, unless that is a user's model and the same `deepcopy` copies it as well.

    Args:
        load: Makes the network from the options and a device.
        options: A named tuple with `source`, which is a name or a user's callable, `weights` and `dtype`.
        copy_id: Tells one that went over to a copy of the user's model from the original.
    """

    def __init__(self, load: Callable[[Any, torch.device], NetworkT], options: Any, copy_id: int = 0) -> None:
        self._load, self._options, self._copy_id = load, options, copy_id
        self._loaded: dict[torch.device, Loaded] = {}
        self._memo: dict | None = None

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
        return self.loaded(device).network

    def loaded(self, device: torch.device) -> Loaded:
        loaded = self._loaded.get(device)
        if loaded is None or loaded.network is None:
            loaded = Loaded(self._load(self.options, device)) if callable(self.options.source) else self._shared(device)
            if any(earlier.sha256 != loaded.sha256 for earlier in self._loaded.values()):
                raise WeightsError("The weights on disk have changed since this metric loaded them. Make a new metric.")
            self._loaded = {device: loaded}
        return loaded

    def keep_for_next_call(self, device: torch.device) -> None:
        """A function has no metric to hold its network."""
        if not callable(self.options.source):
            _REGISTRY.of_latest_call = self.loaded(device)

    def provenance(self, device: torch.device) -> dict[str, str | None]:
        """What identifies the network in a saved result."""
        loaded = next(iter(self._loaded.values()), None) or self.loaded(device)
        dtype = str(self.options.dtype).removeprefix("torch.")
        return {"dtype": dtype, "weights_sha256": loaded.sha256, "earmetrics": __version__}

    def _shared(self, device: torch.device) -> Loaded:
        path = Path(self.options.weights or self.options.source)
        before = _modified(path)
        key = self.options, device, *before.items()
        with _REGISTRY.lock:
            if (loaded := _REGISTRY.get(key)) is None:
                load_torchaudio()  # Its failure would otherwise come after the download, or from inside transformers.
                with evaluating(device):
                    network: Any = self._load(self.options, device)
                loaded = Loaded(network, file_sha256(network.files) if network.files else None)
                after = _modified(path)
                if any(before.get(file) != after.get(file) for file in network.files):
                    raise WeightsError(f"{path} was written to while it was loaded. Try again when it is whole.")
                _REGISTRY[key] = loaded
        return loaded

    def __deepcopy__(self, memo: dict) -> SharedNetwork[NetworkT]:
        twin = SharedNetwork(self._load, self.options, self.copy_id)
        if callable(self.options.source):
            twin._memo = memo
        else:
            twin._loaded = self._loaded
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


def _modified(path: Path) -> dict[Path, int]:
    """Tells a checkpoint from the one that was saved to the same place before it. Jukebox's lie in sub-folders."""
    files = (path, *sorted(path.glob("*")), *sorted(path.glob("*/*.pth.tar"))) if path.is_absolute() else ()
    return {file: file.stat().st_mtime_ns for file in files if file.is_file()}
