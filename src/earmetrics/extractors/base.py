"""What every extractor shares: covering clips with windows, batching those, and collecting their tokens."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from earmetrics._audio.clips import AudioFormat
from earmetrics._networks.transformer import LayerNorm, Transformer
from earmetrics._utils.runtime import evaluating

Layer = int | str
Emit = Callable[[Layer, Sequence[Tensor]], None]

_CPU_BATCH_TOKENS, _ACCELERATOR_BATCH_TOKENS = 2048, 32768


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


class Window(NamedTuple):
    """A piece of a clip: the network's input, the number of tokens that it runs, and the ones that count."""

    data: Tensor
    size: int
    keep: slice = slice(None)


class Extractor(ABC):
    """A loaded network. It is not a `Module`, so no parent can save, train or cast it."""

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
    one_at_a_time = False
    is_differentiable = True

    @abstractmethod
    def windows(self, clip: Tensor) -> Iterator[Window]:
        """Cover a clip so that the kept tokens follow each other in time."""

    @abstractmethod
    def encode(self, windows: Sequence[Window], layers: Sequence[Layer], emit: Emit) -> None:
        """Run only as deep as `layers` need, and emit each one's kept (tokens, dim) for every window."""

    @property
    def band(self) -> tuple[float, float] | None:
        """The lowest and highest frequency that it hears, in hertz, if known."""
        return (0, self.audio_format.sample_rate / 2) if self.audio_format.sample_rate else None

    def importance(self, tokens: Tensor) -> Tensor | None:
        """The weight of each of (tokens, dim) in the mean over a clip, whatever their scale. None if all are equal."""
        return None

    def step_at(self, layer: Layer) -> float | None:
        """The seconds between a layer's steps, if they are known."""
        return self.step_seconds

    def embed(self, clips: Sequence[Tensor], layers: Sequence[Layer]) -> list[dict[Layer, Tensor]]:
        """Each clip's float32 (tokens, dim) by layer. No layers means all."""
        return [
            {layer: torch.cat(parts) for layer, parts in clip.items()}
            for clip in self._collect(clips, layers, lambda tokens: tokens.float())
        ]

    def pool(self, clips: Sequence[Tensor]) -> tuple[Tensor, tuple[Layer, ...]]:
        """Means over time as (clips, layers, dim), pooled as the layers are produced, and the layers' names.

        Narrower layers are padded with zeros, which change no distance.
        """

        def mean(parts: list[tuple[Tensor, int]]) -> Tensor:
            return torch.stack([total for total, _ in parts]).sum(0) / sum(count for _, count in parts)

        collected = self._collect(clips, (), lambda tokens: (tokens.float().sum(0), len(tokens)))
        means = [pad_sequence(list(map(mean, clip.values())), batch_first=True) for clip in collected]
        return torch.stack(means), tuple(collected[0])

    def _collect(self, clips: Sequence[Tensor], layers: Sequence[Layer], reduce: Callable) -> list[dict[Layer, list]]:
        for layer in layers:
            check_layer(layer, self.layers)
        collected: list[dict[Layer, list]] = [defaultdict(list) for _ in clips]
        with evaluating(self.device, any(clip.requires_grad for clip in clips)):
            for owners, windows in self._batches(clips):

                def emit(layer: Layer, states: Sequence[Tensor], owners: list[int] = owners) -> None:
                    for owner, tokens in zip(owners, states, strict=True):
                        collected[owner][layer].append(reduce(tokens))

                self.encode(windows, layers or self.layers, emit)
        return collected

    def _batches(self, clips: Sequence[Tensor]) -> Iterator[tuple[list[int], list[Window]]]:
        budget = 0 if self.one_at_a_time else batch_tokens(self.device)
        owners: list[int] = []
        windows: list[Window] = []
        for owner, clip in enumerate(clips):
            for window in self.windows(clip):
                if windows and sum(other.size for other in windows) + window.size > budget:
                    yield owners, windows
                    owners, windows = [], []
                owners.append(owner)
                windows.append(window)
        if windows:
            yield owners, windows


class TransformerExtractor(Extractor):
    """An extractor on the shared encoder. Layer k is block k's output; a final norm adds one more layer."""

    transformer: Transformer
    final_norm: LayerNorm | None = None

    @property
    def layers(self) -> Sequence[Layer]:  # type: ignore[override]
        return range(1, self.transformer.depth + 1 + (self.final_norm is not None))

    @abstractmethod
    def front_end(self, windows: Sequence[Window]) -> Sequence[Tensor]:
        """The first block's (tokens, width) input for each window."""

    def encode(self, windows: Sequence[Window], layers: Sequence[Layer], emit: Emit) -> None:
        depth = min(max(map(int, layers)), self.transformer.depth)
        outputs = self.transformer.run(self.front_end(windows), [window.keep for window in windows], depth)
        for number, states in enumerate(outputs, 1):
            if number in layers:
                emit(number, states)
        if self.final_norm is not None and depth + 1 in layers:
            emit(depth + 1, [self.final_norm(tokens) for tokens in states])


def batch_tokens(device: torch.device) -> int:
    """How many tokens run at once: few enough for a CPU's cache, or enough to fill a GPU."""
    return _CPU_BATCH_TOKENS if device.type == "cpu" else _ACCELERATOR_BATCH_TOKENS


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
        data = clip[start : start + size]
        yield Window(data, math.ceil(len(data) / hop), slice(None) if new is None else slice(-new, None))
