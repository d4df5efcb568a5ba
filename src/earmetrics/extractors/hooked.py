"""Reads layers out of transformers' own models, for architectures that the shared encoder does not cover."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from earmetrics.audio import AudioFormat
from earmetrics.checks import WeightsError
from earmetrics.extractors.base import Emit, Extractor, Layer, Window, waveform_windows
from earmetrics.extractors.checkpoints import read_config, weight_files
from earmetrics.extractors.wav2vec2 import WINDOW_SECONDS, receptive_field
from earmetrics.kernels import linear
from earmetrics.runtime import own_randomness


class _DeepEnough(Exception):
    """Ends a forward pass once the last wanted layer is out."""


def load_pretrained(model_class: Any, path: Path, device: torch.device) -> Any:
    """A float32 model in evaluation mode. transformers would fill missing weights at random; here they are an error."""
    if not path.is_dir():
        raise WeightsError(f"This model loads from a folder, but `weights=` is the file {path}.")
    model, report = model_class.from_pretrained(path, dtype=torch.float32, weights_only=True, output_loading_info=True)
    # That embedding only masks frames in training, and many checkpoints leave it out.
    if missing := sorted(key for key in report["missing_keys"] if not key.endswith("masked_spec_embed")):
        raise WeightsError(f"{path} lacks {len(missing)} tensors, such as {missing[0]!r}. Check `weights=`.")
    for module in model.modules():
        if type(module) is nn.Linear:
            module.forward = partial(_fast_forward, module)  # type: ignore[method-assign]
    return model.to(device).eval().requires_grad_(False)


def _fast_forward(module: nn.Linear, x: Tensor) -> Tensor:
    return linear(x, module.weight, module.bias)


class HookedExtractor(Extractor):
    """Layer k is the output of `blocks[k - 1]`, and the layer after the last block is the model's own output."""

    blocks: Sequence[nn.Module]
    hop: int
    one_at_a_time = True

    def windows(self, clip: Tensor) -> Iterator[Window]:
        return waveform_windows(clip, WINDOW_SECONDS * (self.audio_format.sample_rate or 0), self.hop)

    def _run(self, forward: Callable[[], Any], window: Window, layers: Sequence[Layer], emit: Emit) -> None:
        def read(number: int, _module: nn.Module, _inputs: Any, output: Any) -> None:
            emit(number, [(output[0] if isinstance(output, tuple) else output)[0, window.keep]])
            if number == max(layers):
                raise _DeepEnough

        # Several models draw a random number for layer drop even in evaluation mode.
        with ExitStack() as hooks, own_randomness(self.device), suppress(_DeepEnough):
            for number, block in enumerate(self.blocks, 1):
                if number in layers:
                    hooks.enter_context(block.register_forward_hook(partial(read, number)))
            emit(len(self.blocks) + 1, [forward().last_hidden_state[0, window.keep]])


class TransformersEncoder(HookedExtractor):
    """Any audio encoder of transformers, such as WavLM, data2vec or w2v-BERT."""

    def __init__(self, path: Path, device: torch.device, dtype: torch.dtype) -> None:
        from transformers import AutoFeatureExtractor, AutoModel

        kind = read_config(path).get("model_type")
        rate = read_config(path, "preprocessor_config.json").get("sampling_rate")
        if rate is None:
            raise WeightsError(f"{path} ({kind}) has no preprocessor_config.json with a sampling_rate for audio.")
        self.device, self.dtype, self.files = device, dtype, weight_files(path)
        self.preprocess = AutoFeatureExtractor.from_pretrained(path, trust_remote_code=False)
        model = load_pretrained(AutoModel, path, device).to(dtype)
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model
        config = self.model.config
        depth = getattr(config, "encoder_num_hidden_layers", None) or getattr(config, "num_hidden_layers", None)
        stacks = [
            module
            for name, module in self.model.named_modules()
            if isinstance(module, nn.ModuleList) and len(module) == depth and name.split(".")[-1] in ("layers", "layer")
        ]
        if not stacks:
            raise ValueError(f"A {kind} model has no single stack of encoder blocks. Name its layers in a `Probe`.")
        self.blocks = list(stacks[0])
        self.layers = range(1, len(self.blocks) + 1 + getattr(config, "do_stable_layer_norm", True))
        strides = getattr(config, "conv_stride", None)
        shortest = receptive_field(config.conv_kernel, strides) if strides else rate // 10
        self.audio_format = AudioFormat(rate, shortest)
        # Configurations name the frame rate in many ways, or not at all; a second more of audio shows it.
        self.hop = rate
        short, long = (len(self.embed([torch.zeros(k * rate, device=device)], [1])[0][1]) for k in (1, 2))
        if long == short:
            raise ValueError(f"A {kind} model pads its input to a fixed length. Wrap it in a callable of your own.")
        self.hop = math.ceil(rate / (long - short))
        self.step_seconds = 1 / (long - short)

    def encode(self, windows: Sequence[Window], layers: Sequence[Layer], emit: Emit) -> None:
        (window,) = windows
        rate = self.audio_format.sample_rate
        inputs = self.preprocess(window.data.cpu().numpy(), sampling_rate=rate, return_tensors="pt")
        self._run(partial(self.model, **inputs.to(device=self.device, dtype=self.dtype)), window, layers, emit)
