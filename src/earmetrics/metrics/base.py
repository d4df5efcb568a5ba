"""The base of every metric: a torchmetrics `Metric` that is safe inside a training module."""

import functools
import hashlib
import json
import threading
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, cast

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from earmetrics import __version__
from earmetrics._networks.sharing import SharedNetwork
from earmetrics._utils.runtime import float64_device, move_and_cast
from earmetrics.checks import NotEnoughDataError
from earmetrics.metrics.items import check_claims
from earmetrics.metrics.settings import comparable_setting

Reduction = Literal["rows", "sum", "max"]


class State(NamedTuple):
    """How a state grows. It is a list of tensors, empty until there is data, so its shape can come from the data."""

    dtype: torch.dtype
    reduction: Reduction
    across_ranks: Reduction | None = None


CLAIMS: dict[str, State] = {"claims": State(torch.int64, "rows"), "outdated": State(torch.int64, "max")}
"""The states of a metric that takes `ids`: the rows of `items.claims`, and a value if the data is `_is_outdated`."""


class _Lock:
    """Guards a metric's states against other threads. A copy of the metric gets a new one."""

    def __init__(self) -> None:
        self.held = threading.RLock()

    def __reduce__(self) -> tuple:
        return _Lock, ()


def _locked[MethodT: Callable](method: MethodT) -> MethodT:
    @functools.wraps(method)
    def alone(self: EarMetric, *args: Any, **kwargs: Any) -> Any:
        with self._lock.held:
            return method(self, *args, **kwargs)

    return cast(MethodT, alone)


class EarMetric[SummaryT](Metric):
    """Shared behaviour. A subclass declares states, adds to them with `_accumulate`, and reads them with `_total`.

    Args:
        states: The states by name.
        settings: All that makes this metric's states differ from those of another of its class.
        network: Of its network, if it has one.
        kwargs: The options of `torchmetrics.Metric`.
    """

    is_differentiable = False
    full_state_update = False
    _released_states: Sequence[str] = ()
    """States that only earlier releases saved, for `_migrate`."""

    def __init__(
        self,
        states: Mapping[str, State],
        settings: Mapping[str, object],
        network: SharedNetwork | None = None,
        **kwargs: Any,
    ) -> None:
        # With a cached result, an idle rank would skip the sync that the other ranks wait in.
        if kwargs.setdefault("compute_with_cache", False):
            raise ValueError("`compute_with_cache` must stay False: a cached result can hang a distributed run.")
        super().__init__(**kwargs)
        self._states, self._lock = dict(states), _Lock()
        for name in states:
            self.add_state(name, [], dist_reduce_fx="cat")
        self._network, self._marker = network, ""
        settings = {"metric": type(self).__name__, **settings}
        self._digest = hashlib.sha256(repr(comparable_setting(settings, portable=False)).encode()).hexdigest()
        self._saved_settings = json.dumps(comparable_setting(settings, portable=True))
        self._mark()

    @_locked
    def _mark(self) -> None:
        """MetricCollection merges metrics whose states have equal names and close values, so one name must differ."""
        marker = f"settings_{self._digest[:16]}_{self._network.copy_id if self._network else 0}"
        if marker != self._marker:
            for table in (self._defaults, self._persistent, self._reductions):
                table.pop(self._marker, None)
            self._marker = marker
            self.add_state(marker, [], dist_reduce_fx="cat")

    @abstractmethod
    def _value(self) -> Tensor:
        """The metric, from states that hold data."""

    def _summary(self) -> SummaryT:
        """The summary, from states that hold data. One with options overrides `summary`, within `_summarising`."""
        raise NotImplementedError

    def compute(self) -> Tensor:
        """Return the metric as a float32 scalar, over all ranks. It is NaN with no data, or with too little."""
        value = torch.tensor(torch.nan, dtype=torch.float32)
        if self._has_data():
            try:
                value = self._value()
            except NotEnoughDataError as error:
                # Lightning's sanity check sees two batches; raising would end the run before it starts.
                warnings.warn(f"{type(self).__name__} is NaN: {error}", stacklevel=3)
        return value.to(self.device, torch.float32)

    def summary(self) -> SummaryT:
        """Return all that the metric knows, as a frozen dataclass. Like `compute`, call it on every rank."""
        with self._summarising():
            return self._summary()

    @contextmanager
    def _summarising(self) -> Iterator[None]:
        with self._synced(self.sync_on_compute):
            if not self._has_data():
                raise NotEnoughDataError(f"{type(self).__name__} has no data to summarise: call `update` first.")
            yield

    def provenance(self) -> dict[str, Any]:
        """What identifies the network, for the record of a result: its dtype and its loaded weights' SHA-256."""
        if self._network is None:
            return {"earmetrics": __version__}
        return self._network.provenance(self.device)

    def plot(self, val: Tensor | Sequence[Tensor] | None = None, ax: Any = None) -> Any:
        """Plot one value or a series of them, by default the current one, and return the figure and axes."""
        figure, ax = self._plot(val, ax)
        return figure or ax.figure, ax

    @_locked
    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """Accumulate a batch and return the metric of that batch alone."""
        if self._is_synced:
            raise TorchMetricsUserError("A synced metric takes no data: call `unsync` first.")
        self._mark()
        self._refuse_outdated(vars(self))
        earlier, kept, count = self.metric_state, self._kept(), self._update_count
        self._assign({name: [] for name in self._states})
        try:
            self.update(*args, **kwargs)
            batch = self.metric_state
            if not any(batch[name] for name in kept):
                self._assign(kept)
            self._to_sync = self.dist_sync_on_step
            value = self.compute()
        finally:
            self._assign(earlier)
            self._to_sync, self._update_count = self.sync_on_compute, count
        self._merge(batch)
        self._update_count += 1
        self._forward_cache = value  # type: ignore[assignment]
        return value

    @_locked
    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the data of another metric with the same settings, or of its `metric_state`."""
        incoming = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        self._mark()
        if self._marker not in incoming:
            raise ValueError(f"Only the state of a {type(self).__name__} with the same settings can be merged.")
        if self._has_data() and bool(incoming.get("outdated")) != bool(vars(self).get("outdated")):
            self._refuse_outdated(incoming if incoming.get("outdated") else vars(self))
        self._merge(incoming, from_other_rank=True)
        self._update_count += getattr(incoming_state, "update_count", 1)

    @_locked
    def reset(self) -> None:
        """Forget the accumulated data. Networks and their caches stay."""
        # torchmetrics empties the lists in place, and members of a compute group share them.
        kept = self._kept()
        self._assign({name: [] for name in self._states})
        super().reset()
        self._assign(kept)

    def _kept(self) -> dict[str, list[Tensor]]:
        """The states that outlast `reset`. They also serve a call whose batch adds nothing to them."""
        return {}

    def persistent(self, mode: bool = False) -> None:
        """Choose whether `state_dict` holds the accumulated data, with the settings that it belongs to."""
        self._persistent.update(dict.fromkeys(self._states, mode))

    @_locked
    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:  # type: ignore[override]
        """The accumulated data, if `persistent` asked for it."""
        return super().state_dict(*args, **kwargs)

    def _save_to_state_dict(self, destination: dict, prefix: str, keep_vars: bool) -> None:
        if any(self._persistent.values()):
            destination[f"{prefix}settings"] = self._saved_settings

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any, **kwargs: Any) -> None:
        # Format 1 recorded no settings.
        saved, own = json.loads(state_dict.pop(f"{prefix}settings", "{}")), json.loads(self._saved_settings)
        if unlike := [name for name in own if saved.get(name, own[name]) != own[name]]:
            details = "; ".join(f"{name}={saved[name]!r}, not {own[name]!r}" for name in unlike)
            raise ValueError(f"This state was saved by a metric with other settings: {details}.")
        names = (*self._states, *self._released_states)
        if states := {name: state_dict.pop(prefix + name) for name in names if prefix + name in state_dict}:
            if "claims" not in states and any(states.values()) and self._is_outdated():
                states["outdated"] = [torch.ones(1, dtype=torch.int64)]
            self._migrate(states)
            self._assign({name: list(states.get(name, [])) for name in self._states})
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _is_outdated(self) -> bool:
        """Whether a state that 0.2.0 or 0.1.0 saved holds numbers that this metric no longer gives."""
        return self._network is not None and self._network.options.source == "cochlea"

    def _refuse_outdated(self, states: Mapping[str, Any]) -> None:
        if states.get("outdated"):
            raise ValueError(
                "This state was saved by earmetrics 0.2.0 or earlier, whose cochlea and matching gave other numbers. "
                "It can be computed and summarised, but new data would mix the two: give that to a new metric."
            )

    def _migrate(self, states: dict[str, list[Tensor]]) -> None:
        """Bring a saved state, of any release, into today's form. States that it lacks start empty."""

    @property
    def _state_device(self) -> torch.device:
        return torch.device("cpu") if self.compute_on_cpu else float64_device(self.device)

    def _has_data(self) -> bool:
        return any(getattr(self, name) for name in self._states)

    def _parts(self, name: str) -> list[Tensor]:
        return getattr(self, name)

    def _total(self, name: str) -> Tensor:
        """A state as one tensor, which must not be written to."""
        parts = [part.to(self._state_device) for part in getattr(self, name)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _accumulate(self, **values: Tensor) -> None:
        """Add to some of the states, all or none. The tensors must not be the caller's own."""
        given = {name: [value.detach()] for name, value in values.items() if value.numel()}
        self._merge({name: given.get(name, []) for name in self._states})

    def _check(self, incoming: Mapping[str, Any]) -> None:
        """Refuse states that do not go with those held."""

    @_locked
    def _merge(self, incoming: Mapping[str, Any], *, from_other_rank: bool = False) -> None:
        self._check(incoming)
        if incoming.get("claims"):
            check_claims(self._parts("claims"), incoming["claims"], from_other_rank=from_other_rank)
        self._assign(
            {
                name: self._combine(name, [*getattr(self, name), *incoming[name]], state.reduction)
                for name, state in self._states.items()
            }
        )

    def _assign(self, states: Mapping[str, Any]) -> None:
        self.__dict__.update(states)

    def _combine(self, name: str, parts: list[Tensor], reduction: Reduction) -> list[Tensor]:
        """Reduce without writing in place, which tensors made in inference mode forbid."""
        merged: list[Tensor] = []
        for part in parts:
            part = move_and_cast(part, self._state_device, self._states[name].dtype)
            if merged:
                check_item_shape(name, merged[-1], part)
            if merged and reduction != "rows":
                part = (torch.add if reduction == "sum" else torch.maximum)(merged.pop(), part)
            # Joining parts of like size keeps the list logarithmic in the number of updates.
            while merged and len(merged[-1]) < 2 * len(part):
                part = torch.cat([merged.pop(), part])
            merged.append(part)
        return merged

    @contextmanager
    def _synced(self, wanted: bool) -> Iterator[None]:
        with self._lock.held:
            was_synced = self._is_synced
            if not was_synced:
                self.sync(dist_sync_fn=self.dist_sync_fn, should_sync=wanted)
            try:
                yield
            finally:
                self.unsync(should_unsync=self._is_synced and not was_synced)

    def _sync_dist(self, dist_sync_fn: Callable = gather_all_tensors, process_group: Any = None) -> None:
        def gather(tensor: Tensor) -> list[Tensor]:
            return dist_sync_fn(tensor.to(float64_device(self.device)), group=process_group or self.process_group)

        # Shapes travel apart from flat data, as a rank with no data does not know them.
        gathered = {}
        for name, state in self._states.items():
            local = self._total(name) if getattr(self, name) else torch.empty(0, dtype=state.dtype)
            shapes, values = gather(torch.tensor(local.shape)), gather(local.flatten())
            gathered[name] = [v.reshape(s.tolist()) for s, v in zip(shapes, values, strict=True) if v.numel()]
        for rank, part in enumerate(gathered.get("claims", [])):
            check_claims(gathered["claims"][:rank], [part], from_other_rank=True)
        self._assign(
            {
                name: self._combine(name, gathered[name], state.across_ranks or state.reduction)
                for name, state in self._states.items()
            }
        )

    @_locked
    def _count_update(self) -> None:
        self.__dict__["_update_count"] += 1

    def _wrap_update(self, update: Callable) -> Callable:
        @functools.wraps(update)
        def counted_if_accepted(*args: Any, **kwargs: Any) -> None:
            self._mark()
            self._refuse_outdated(vars(self))
            update(*args, **kwargs)
            self._count_update()

        return counted_if_accepted

    def _wrap_compute(self, compute: Callable) -> Callable:
        @functools.wraps(compute)
        def synced() -> Tensor:
            with self._synced(self._to_sync):
                return compute()

        return synced

    def _apply(self, fn: Callable, *_: Any, **__: Any) -> EarMetric:
        """Follow the parent module's device, and ignore its casts."""
        self._device = fn(torch.zeros(1, device=self.device)).device
        self._assign({name: [part.to(self._state_device) for part in getattr(self, name)] for name in self._states})
        return self


def check_item_shape(name: str, held: Tensor, new: Tensor) -> None:
    if new.shape[1:] != held.shape[1:]:
        raise ValueError(
            f"Each item's {name} must keep the shape {tuple(held.shape[1:])} "
            f"in every batch and on every rank, but got {tuple(new.shape[1:])}."
        )
