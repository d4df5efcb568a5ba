"""What every extractor shares: a padded batch goes in, and padded tokens with weights come out."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from earmetrics._audio.clips import AudioFormat, Batch
from earmetrics._networks.transformer import LayerNorm, Transformer
from earmetrics._utils.ragged import is_real, on_device, padded, slices

Layer = int | str
Emit = Callable[[Layer, Sequence[Tensor]], None]


class ExtractorOptions(NamedTuple):
    """All that decides which tokens a clip becomes. `source` is a name, a folder or a user's callable."""

    source: Any
    weights: Any = None
    dtype: torch.dtype = torch.float32
    score_padding: bool | None = False
    empty_prompt: bool = True


class Preset(NamedTuple):
    """An extractor's defaults, and its layers if known before it loads. Without a layer, the last is scored."""

    layers: Sequence[Layer] = ()
    layer: Layer | None = None
    p: float = 106.0
    lam: float = 1.0
    contrast: float = 1.0
    """Precision and recall are raised to this power, for tokens whose cosines all lie near 1."""
    matching: Literal["ordered", "any"] = "any"


class Tokens(NamedTuple):
    """Float32 (clips, tokens, dim), each token's weight in the mean over its clip, and each clip's number of tokens.

    A weight of 0 is padding.
    """

    values: Tensor
    weights: Tensor
    counts: Sequence[int]

    @classmethod
    def of(cls, values: Sequence[Tensor], weights: Sequence[Tensor] = ()) -> Tokens:
        """From each clip's (tokens, dim) and (tokens,). By default the weights are equal."""
        check_widths(values)
        counts = [rows.shape[0] for rows in values]
        weighted = padded(weights) if weights else is_real(counts, max(counts), values[0].device).float()
        return cls(padded(values).float(), weighted, counts)

    def means(self) -> Tensor:
        """Each clip's mean token, (clips, dim)."""
        real = (self.weights > 0)[..., None]
        return self.values.where(real, 0).sum(1) / real.sum(1)


class Extractor(ABC):
    """A loaded network. It is not a `Module`, so no parent can save, train or cast it. Call it within `evaluating`."""

    audio_format: AudioFormat
    device: torch.device
    layers: Sequence[Layer]
    """All layers, from the shallowest. Empty if they are only known once the network has run."""
    files: Sequence[Path] = ()
    preset = Preset()
    step_seconds: float | None = None
    tokens_per_step: int = 1
    lead_steps: int = 0
    """How many steps come before the clip's start."""
    stride: int = 1
    """Where tokens overlap, only every so many need to look for a match among the other clip's."""
    is_differentiable = True

    @abstractmethod
    def __call__(self, batch: Batch, layers: Sequence[Layer]) -> dict[Layer, Tokens]:
        """The tokens of some layers. None means all."""

    def pool(self, batch: Batch) -> dict[Layer, Tensor]:
        """Each layer's (clips, dim) means over time."""
        return {layer: tokens.means() for layer, tokens in self(batch, ()).items()}

    @property
    def band(self) -> tuple[float, float] | None:
        """The lowest and highest frequency that it hears, in hertz, if known."""
        return (0, self.audio_format.sample_rate / 2) if self.audio_format.sample_rate else None

    def step_at(self, layer: Layer) -> float | None:
        """The seconds between a layer's steps, if they are known."""
        return self.step_seconds


class Window(NamedTuple):
    """A piece of a clip: the network's input, the number of tokens that it runs, and the ones that count."""

    data: Tensor
    size: int
    keep: slice = slice(None)


class WindowedExtractor(Extractor):
    """A network that takes a limited length. A clip's windows are rows with an owner."""

    values_per_token: float = math.inf
    """In its largest tensor. By default it takes one window at a time, as foreign code must."""

    @abstractmethod
    def windows(self, clip: Tensor) -> Iterator[Window]:
        """Cover a clip so that the kept tokens follow each other in time."""

    @abstractmethod
    def encode(self, windows: Sequence[Window], layers: Sequence[Layer], emit: Emit) -> None:
        """Run only as deep as `layers` need, and emit each one's kept (tokens, dim) for every window."""

    def inputs(self, batch: Batch) -> Sequence[Tensor]:
        """What `windows` covers of each clip."""
        return batch.mono()

    def __call__(self, batch: Batch, layers: Sequence[Layer]) -> dict[Layer, Tokens]:
        return {
            layer: Tokens.of([rows[0] if len(rows) == 1 else torch.cat(rows) for rows in clips])
            for layer, clips in self._collect(batch, layers, lambda states: states).items()
        }

    def pool(self, batch: Batch) -> dict[Layer, Tensor]:
        """A window's tokens are summed as each layer is produced, so that the layers are never held together."""

        def totals(states: Sequence[Tensor]) -> Sequence[Tensor]:
            counts = on_device([[rows.shape[0]] for rows in states], self.device, torch.float32)
            return torch.cat([padded(states).float().sum(1), counts], 1).split(1)

        collected = self._collect(batch, (), totals)
        sums = {
            layer: padded([rows[0] if len(rows) == 1 else torch.cat(rows) for rows in clips]).sum(1)
            for layer, clips in collected.items()
        }
        return {layer: total[:, :-1] / total[:, -1:] for layer, total in sums.items()}

    def _collect(self, batch: Batch, layers: Sequence[Layer], reduce: Callable) -> dict[Layer, list[list[Tensor]]]:
        """For each layer and clip, what `reduce` makes of its windows' tokens."""
        for layer in layers:
            check_layer(layer, self.layers)
        owned = [(owner, window) for owner, clip in enumerate(self.inputs(batch)) for window in self.windows(clip)]
        found: dict[Layer, dict[int, Tensor]] = defaultdict(dict)
        for rows in slices([window.size * self.values_per_token for _, window in owned], self.device):

            def emit(layer: Layer, states: Sequence[Tensor], rows: list[int] = rows) -> None:
                found[layer].update(zip(rows, reduce(states), strict=True))

            self.encode([owned[row][1] for row in rows], layers or self.layers, emit)
        collected: dict[Layer, list[list[Tensor]]] = {layer: [[] for _ in batch.lengths] for layer in found}
        for layer, states in found.items():
            for row, (owner, _) in enumerate(owned):
                collected[layer][owner].append(states[row])
        return collected


class TransformerExtractor(WindowedExtractor):
    """An extractor on the shared encoder. Layer k is block k's output; a final norm adds one more layer."""

    transformer: Transformer
    final_norm: LayerNorm | None = None
    every_norm: LayerNorm | None = None
    """Every layer is read through it."""

    @property
    def layers(self) -> Sequence[Layer]:  # type: ignore[override]
        return range(1, self.transformer.depth + 1 + (self.final_norm is not None))

    @property
    def values_per_token(self) -> float:  # type: ignore[override]
        return self.transformer.values_per_token

    @abstractmethod
    def front_end(self, windows: Sequence[Window]) -> Tensor:
        """The first block's (windows, tokens, width) input. Each window has `size` tokens, and then any padding."""

    def encode(self, windows: Sequence[Window], layers: Sequence[Layer], emit: Emit) -> None:
        def normed(states: Sequence[Tensor], norm: LayerNorm | None) -> Sequence[Tensor]:
            return norm(torch.cat(list(states))).split([rows.shape[0] for rows in states]) if norm else states

        depth = min(max(map(int, layers)), self.transformer.depth)
        sizes, keep = [window.size for window in windows], [window.keep for window in windows]
        for number, states in enumerate(self.transformer.run(self.front_end(windows), sizes, keep, depth), 1):
            if number in layers:
                emit(number, normed(states, self.every_norm))
        if depth + 1 in layers:
            emit(depth + 1, normed(states, self.final_norm))


def check_widths(parts: Iterable[Tensor]) -> None:
    if len(widths := {rows.shape[1] for rows in parts}) > 1:
        raise ValueError(
            f"The extractor must give every clip's tokens one size, but gave {min(widths)} and {max(widths)}."
        )


def check_layer(layer: Layer, layers: Sequence[Layer]) -> None:
    if layers and layer not in layers:
        known = f"from 1 to {len(layers)}" if isinstance(layers, range) else f"one of {list(layers)}"
        raise ValueError(f"`layer` must be {known} for this extractor, but got {layer!r}.")


def window_starts(length: int, size: int, stride: int, hop: int) -> Iterator[tuple[int, int | None]]:
    """Cover `length` with whole windows, the last aligned to the end.

    Yields each window's start, and how many of its final steps of `hop` are new; None where all are.
    """
    starts = range(0, max(length - size, 0) + 1, stride)
    yield from ((start, None) for start in starts)
    if (rest := length - size - starts[-1]) > 0:
        yield length - size, math.ceil(rest / hop)


def waveform_windows(clip: Tensor, size: int, hop: int) -> Iterator[Window]:
    """Windows for a network that takes up to `size` samples and makes a token every `hop`."""
    for start, new in window_starts(len(clip), size, size, hop):
        data = clip[start : start + size] if len(clip) > size else clip
        yield Window(data, math.ceil(len(data) / hop), slice(None) if new is None else slice(-new, None))
