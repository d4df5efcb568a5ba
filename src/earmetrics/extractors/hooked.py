"""Reads layers out of transformers' own models, for architectures that the shared encoder does not cover."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from earmetrics._audio.clips import AudioFormat, Batch
from earmetrics._networks.checkpoints import read_config, read_preprocessing, weight_files
from earmetrics._networks.kernels import linear
from earmetrics._utils.runtime import MODEL_LOCK, own_randomness
from earmetrics.checks import WeightsError
from earmetrics.extractors.base import Emit, Layer, Window, WindowedExtractor, waveform_windows
from earmetrics.extractors.wav2vec2 import WINDOW_SECONDS, receptive_field


class _DeepEnough(Exception):
    """Ends a forward pass once the last wanted layer is out."""


def load_pretrained(model_class: Any, path: Path, device: torch.device) -> Any:
    """A float32 model in evaluation mode. transformers would fill missing weights at random; here they are an error."""
    if not path.is_dir():
        raise WeightsError(f"This model loads from a folder, but `weights=` is the file {path}.")
    with own_randomness(device):
        model, report = model_class.from_pretrained(
            path, dtype=torch.float32, weights_only=True, trust_remote_code=False, output_loading_info=True
        )
    # That embedding only masks frames in training, and many checkpoints leave it out.
    if missing := sorted(key for key in report["missing_keys"] if not key.endswith("masked_spec_embed")):
        raise WeightsError(f"{path} lacks {len(missing)} tensors, such as {missing[0]!r}. Check `weights=`.")
    for module in model.modules():
        if type(module) is nn.Linear:
            module.forward = partial(_fast_forward, module)  # type: ignore[method-assign]
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.to(device, copy=True)  # It may map a file that the user later overwrites.
    return model.eval().requires_grad_(False)


def _fast_forward(module: nn.Linear, x: Tensor) -> Tensor:
    return linear(x, module.weight, module.bias)


def _kept(window: Window, tokens: Tensor) -> Tensor:
    """The tokens that count, in a layer whose frame rate may not be the window's, as after an adapter."""
    if window.keep.start is None:
        return tokens
    pace = Fraction(len(tokens), window.size).limit_denominator(32)
    return tokens[math.floor(window.keep.start * pace) :]


class HookedExtractor(WindowedExtractor):
    """Layer k is the output of `blocks[k - 1]`, and the layer after the last block is the model's own output."""

    blocks: Sequence[nn.Module]
    hop: int
    is_differentiable = False  # They prepare audio in NumPy, or turn it into codes.

    def windows(self, clip: Tensor) -> Iterator[Window]:
        return waveform_windows(clip, WINDOW_SECONDS * (self.audio_format.sample_rate or 0), self.hop)

    def _run(self, forward: Callable[[], Any], window: Window, layers: Sequence[Layer], emit: Emit) -> None:
        def read(number: int, _module: nn.Module, _inputs: Any, output: Any) -> None:
            emit(number, [_kept(window, (output[0] if isinstance(output, tuple) else output)[0])])
            if number == max(layers):
                raise _DeepEnough

        # Several models draw a random number for layer drop even in evaluation mode.
        with MODEL_LOCK, ExitStack() as hooks, own_randomness(self.device), suppress(_DeepEnough):
            for number, block in enumerate(self.blocks, 1):
                if number in layers:
                    hooks.enter_context(block.register_forward_hook(partial(read, number)))
            emit(len(self.blocks) + 1, [_kept(window, forward().last_hidden_state[0])])


class TransformersEncoder(HookedExtractor):
    """Any audio encoder of transformers, such as WavLM, data2vec or w2v-BERT."""

    def __init__(self, path: Path, device: torch.device, dtype: torch.dtype) -> None:
        config, preprocessing = read_config(path), read_preprocessing(path)
        if "sampling_rate" not in preprocessing:
            raise WeightsError(
                f"{path} ({config['model_type']}) has no sampling_rate for audio in a preprocessor_config.json or "
                "processor_config.json. Save its feature extractor beside it."
            )
        self.device, self.dtype, self.files = device, dtype, weight_files(path)
        try:
            self._load(path, config, preprocessing)
            self._measure_frame_rates(preprocessing["sampling_rate"])
        except torch.OutOfMemoryError:
            raise
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:  # They fail in many ways.
            raise WeightsError(
                f"The architecture {config['model_type']!r} of {path} is not supported: an extractor must be an "
                "encoder of transformers' own, with one stack of blocks, for audio of any length. "
                "Load the model yourself, and pass a callable or a `Probe`."
            ) from error

    def _load(self, path: Path, settings: dict[str, Any], preprocessing: dict[str, Any]) -> None:
        import transformers

        if settings["model_type"] not in transformers.CONFIG_MAPPING:
            raise ValueError("The model needs code from its repository, which is never run.")
        self.preprocess = getattr(transformers, preprocessing["feature_extractor_type"]).from_dict(preprocessing)
        model = load_pretrained(transformers.AutoModel, path, self.device).to(self.dtype)
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model
        config = self.model.config
        depth = getattr(config, "encoder_num_hidden_layers", None) or getattr(config, "num_hidden_layers", None)
        stacks = [
            module
            for name, module in self.model.named_modules()
            if isinstance(module, nn.ModuleList) and len(module) == depth and name.split(".")[-1] in ("layers", "layer")
        ]
        self.blocks = list(stacks[0])
        self.layers = range(1, len(self.blocks) + 1 + getattr(config, "do_stable_layer_norm", True))
        rate, strides = preprocessing["sampling_rate"], getattr(config, "conv_stride", None)
        self.audio_format = AudioFormat(rate, receptive_field(config.conv_kernel, strides) if strides else rate // 10)

    def _measure_frame_rates(self, rate: int) -> None:
        """Configurations name the frame rate in many ways, or not at all; a second more of audio shows it."""
        self.hop = rate
        silence = Batch(torch.zeros(2, 1, 2 * rate, device=self.device), [rate, 2 * rate], ["1 s", "2 s"])
        self.frame_rates = {layer: tokens.counts[1] - tokens.counts[0] for layer, tokens in self(silence, ()).items()}
        if not all(self.frame_rates.values()):
            raise ValueError("The model pads its input to a fixed length.")
        self.hop = math.ceil(rate / self.frame_rates[1])

    def step_at(self, layer: Layer) -> float:
        return 1 / self.frame_rates[layer]

    def encode(self, windows: Sequence[Window], layers: Sequence[Layer], emit: Emit) -> None:
        (window,) = windows
        rate = self.audio_format.sample_rate
        inputs = self.preprocess(window.data.cpu().numpy(), sampling_rate=rate, return_tensors="pt")
        self._run(partial(self.model, **inputs.to(device=self.device, dtype=self.dtype)), window, layers, emit)
