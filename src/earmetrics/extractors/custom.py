"""The user's own networks: any callable, and named layers of a live model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from earmetrics._audio.clips import AudioFormat
from earmetrics._audio.limits import check_sample_rate
from earmetrics._utils.precision import with_cudnn_flag
from earmetrics._utils.runtime import MODEL_LOCK, evaluating, move_and_cast, own_randomness
from earmetrics.checks import check_integer
from earmetrics.extractors.base import Emit, Layer, Window, WindowedExtractor, check_layer

_NO_GRADIENT = "No gradient passes through your extractor: it detaches its input. Mend that, or detach the audio."


class Probe:
    """An extractor that reads named layers of a model, which may be in training.

    The model runs in evaluation mode, its weights get no gradient, and it is left as it was found.

    Args:
        model: Takes (1, time) waveforms.
        layers: Names as in `model.named_modules()`.
        feature_axis: The axis of their outputs that holds features: 1 for convolutions, -1 for transformers. Several
            are flattened together, as `(1, 2)` for a convolution's channels and frequencies. The others count as time.
            A dict gives each layer its own, as `{"conv": 1, "blocks.0": -1}`.
        sample_rate: The rate that the model takes. Without it, audio reaches the model as given.

    Raises:
        ValueError: For a layer that the model lacks, or a `feature_axis` that does not fit the layers.

    Examples:
        >>> model = nn.Sequential(nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 8, 100, 100), nn.ReLU())
        >>> Probe(model, ["1", "2"], feature_axis=1)(torch.zeros(1, 400))["2"].shape
        torch.Size([1, 4, 8])
    """

    def __init__(
        self,
        model: nn.Module,
        layers: Sequence[str],
        *,
        feature_axis: int | Sequence[int] | Mapping[str, int | Sequence[int]],
        sample_rate: int | None = None,
    ) -> None:
        self.layers = [layers] if isinstance(layers, str) else list(layers)
        names = [name for name, _ in model.named_modules(remove_duplicate=False) if name]
        if not self.layers or not set(self.layers) <= set(names):
            raise ValueError(f"`layers` must be among the model's modules {names}, but got {self.layers}.")
        given = feature_axis if isinstance(feature_axis, Mapping) else dict.fromkeys(self.layers, feature_axis)
        if set(given) != set(self.layers):
            raise ValueError(f"`feature_axis` must have the keys {self.layers}, but has {list(given)}.")
        self.feature_axes = {name: tuple(x) if isinstance(x, Sequence) else (x,) for name, x in given.items()}
        for axes in self.feature_axes.values():
            for axis in axes or [None]:
                check_integer("feature_axis", axis, -8, 8)
        check_sample_rate(sample_rate)
        self.model, self.sample_rate = model, sample_rate

    def __call__(self, waveforms: Tensor) -> dict[str, Tensor]:
        outputs: dict[str, Tensor] = {}

        def read(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
            if name in outputs:
                raise ValueError(f"The layer {name!r} runs twice in one pass, so its output is ambiguous.")
            output, axes = output[0] if isinstance(output, tuple) else output, self.feature_axes[name]
            if len({axis % output.ndim for axis in axes if -output.ndim <= axis < output.ndim}) < len(axes):
                raise ValueError(
                    f"`feature_axis` must name distinct axes of the layer {name!r}, which gives "
                    f"{tuple(output.shape)}, but is {axes}."
                )
            features = output.movedim(axes, tuple(range(-len(axes), 0))).flatten(-len(axes))
            # A copy, since the next module may work in place.
            outputs[name] = features.reshape(len(waveforms), -1, features.shape[-1]).clone()

        with MODEL_LOCK, ExitStack() as hooks:
            hooks.enter_context(self.model.register_forward_pre_hook(lambda *_: outputs.clear()))
            for name in self.layers:
                hooks.enter_context(self.model.get_submodule(name).register_forward_hook(partial(read, name)))
            call_safely(self.model, waveforms)
        if silent := [name for name in self.layers if name not in outputs]:
            raise ValueError(f"The layers {silent} did not run in the model's forward pass.")
        return {name: outputs[name] for name in self.layers}


def call_safely(function: Callable, waveforms: Tensor) -> Any:
    """Call the user's code without changing their modules' modes, their input or the random stream."""
    owner = getattr(function, "__self__", function)
    modules = list(owner.modules()) if isinstance(owner, nn.Module) else []
    like = next((x for root in modules[:1] for x in root.parameters() if x.is_floating_point()), waveforms)
    with ExitStack() as undo:
        if modules:
            undo.enter_context(MODEL_LOCK)
        for part in modules:
            undo.callback(setattr, part, "training", part.training)
            part.training = False
        with evaluating(like.device, waveforms.requires_grad), own_randomness(like.device):
            return with_cudnn_flag(lambda: function(move_and_cast(waveforms, like.device, like.dtype).clone()))


class CallableExtractor(WindowedExtractor):
    """Calls a function on one whole clip at a time, so that no clip can affect another."""

    def __init__(self, function: Callable, device: torch.device) -> None:
        self.function, self.device = function, device
        self.layers = function.layers if isinstance(function, Probe) else ()
        self.audio_format = AudioFormat(getattr(function, "sample_rate", None))

    def windows(self, clip: Tensor) -> Iterator[Window]:
        yield Window(clip, 1)

    def encode(self, windows: Sequence[Window], layers: Sequence[Layer], emit: Emit) -> None:
        clip = windows[0].data[None]
        start = clip.detach().requires_grad_(clip.requires_grad)
        output = call_safely(self.function, start)
        if not isinstance(output, Mapping):
            output = dict(enumerate(output if isinstance(output, list | tuple) else [output], 1))
        for layer in layers or output:
            check_layer(layer, list(output))
            tokens = output[layer]
            if not isinstance(tokens, Tensor) or tokens.ndim != 3 or len(tokens) != 1 or tokens.numel() == 0:
                got = tuple(tokens.shape) if isinstance(tokens, Tensor) else type(tokens).__name__
                raise ValueError(f"An extractor must turn (1, time) into (1, tokens, dim), but returned {got}.")
            if clip.requires_grad:
                if not tokens.requires_grad:
                    raise ValueError(_NO_GRADIENT)
                tokens = _ToInputOnly.apply(clip, (start, tokens))
            emit(layer, [tokens[0].to(self.device)])


class _ToInputOnly(torch.autograd.Function):
    """Joins a separate graph to its input alone, so that the weights in it get no gradient, wherever they are kept."""

    @staticmethod
    def forward(ctx: Any, _clip: Tensor, graph: tuple[Tensor, Tensor]) -> Tensor:
        ctx.start, ctx.end = graph
        return ctx.end.detach()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (result,) = torch.autograd.grad(ctx.end, ctx.start, gradient, retain_graph=True, allow_unused=True)
        if result is None:
            raise ValueError(_NO_GRADIENT)
        return result, None
