"""wav2vec 2.0, of Baevski et al., and HuBERT, of Hsu et al., which has the same network."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._audio.clips import AudioFormat
from earmetrics._networks.checkpoints import Checkpoint, read_config, read_preprocessing
from earmetrics._networks.transformer import BlockNames, LayerNorm, Linear, Transformer
from earmetrics.extractors.base import TransformerExtractor, Window, waveform_windows

WINDOW_SECONDS = 30
_CPU_TOKENS = 128
_RENAMES = {
    r"^(wav2vec2|hubert)\.": "",
    r"parametrizations\.weight\.original0": "weight_g",
    r"parametrizations\.weight\.original1": "weight_v",
}
_NAMES = BlockNames(
    norm1="layer_norm",
    qkv=("attention.q_proj", "attention.k_proj", "attention.v_proj"),
    projection="attention.out_proj",
    norm2="final_layer_norm",
    expand="feed_forward.intermediate_dense",
    contract="feed_forward.output_dense",
)


def is_plain(config: dict[str, Any]) -> bool:
    """Whether a model has only the parts that `Wav2Vec2` implements."""
    activations = {config.get("hidden_act", "gelu"), config.get("feat_extract_activation", "gelu")}
    extras = (config.get(name) for name in ("adapter_attn_dim", "add_adapter", "conv_pos_batch_norm"))
    return activations == {"gelu"} and not any(extras)


def receptive_field(kernels: Sequence[int], strides: Sequence[int]) -> int:
    return 1 + sum((kernel - 1) * math.prod(strides[:k]) for k, kernel in enumerate(kernels))


class Wav2Vec2(TransformerExtractor):
    def __init__(self, path: Path, device: torch.device, dtype: torch.dtype) -> None:
        checkpoint, config = Checkpoint(path, device, _RENAMES), read_config(path)
        preprocessing = read_preprocessing(path)
        self.device, self.dtype, self.files = device, dtype, checkpoint.files
        self.standardise = preprocessing.get("do_normalize", True)
        self.rate, self.strides = preprocessing.get("sampling_rate", 16000), config["conv_stride"]
        self.audio_format = AudioFormat(self.rate, receptive_field(config["conv_kernel"], self.strides))
        self.step_seconds = math.prod(self.strides) / self.rate

        prefixes = [f"feature_extractor.conv_layers.{k}" for k in range(len(self.strides))]
        self.first = checkpoint.affine(f"{prefixes[0]}.conv")
        self.convolutions = [self._convolution(*checkpoint.affine(f"{prefix}.conv")) for prefix in prefixes[1:]]
        self.norm_over_time = config["feat_extract_norm"] == "group"
        normed = prefixes[:1] if self.norm_over_time else prefixes
        self.norms = [LayerNorm(checkpoint, f"{prefix}.layer_norm", 1e-5) for prefix in normed]

        eps, pre_norm = config["layer_norm_eps"], config["do_stable_layer_norm"]
        has_norm = config.get("feat_proj_layer_norm", True)
        self.projection_norm = LayerNorm(checkpoint, "feature_projection.layer_norm", eps) if has_norm else None
        self.projection = Linear(*checkpoint.affine("feature_projection.projection"), dtype)
        gain, direction, bias = (
            checkpoint[f"encoder.pos_conv_embed.conv.{n}"] for n in ("weight_g", "weight_v", "bias")
        )
        self.position = self._convolution(gain * direction / direction.norm(dim=(0, 1), keepdim=True), bias)
        self.position_groups = config["num_conv_pos_embedding_groups"]
        norm = LayerNorm(checkpoint, "encoder.layer_norm", eps)
        self.input_norm = None if pre_norm else norm
        self.final_norm = norm if pre_norm else None
        heads = config["num_attention_heads"]
        self.transformer = Transformer(
            checkpoint, "encoder.layers", _NAMES, heads=heads, eps=eps, dtype=dtype, pre_norm=pre_norm
        )

    def _convolution(self, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
        weight = weight[:, :, None].to(dtype=self.dtype, memory_format=torch.channels_last)
        return weight, None if bias is None else bias.to(self.dtype)

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None, **options: Any) -> Tensor:
        """Convolve (time, channels) as it lies in memory, which spares two transposes a layer."""
        image = x.to(self.dtype)[None, None].permute(0, 3, 1, 2)
        return F.conv2d(image, weight, bias, **options)[0, :, 0].T

    def windows(self, clip: Tensor) -> Iterator[Window]:
        return waveform_windows(clip, WINDOW_SECONDS * self.rate, math.prod(self.strides))

    def front_end(self, windows: Sequence[Window]) -> Sequence[Tensor]:
        return [self._embed(window.data) for window in windows]

    def _first_layer(self, frames: Tensor) -> Callable[[Tensor], Tensor]:
        """The first convolution, norm and GELU, for any stretch of these (time, kernel) frames."""
        weight, bias, norm = self.first[0].flatten(1), self.first[1], self.norms[0]
        if not self.norm_over_time:
            return lambda part: F.gelu(norm(F.linear(part, weight, bias)))
        # A channel's variance over time follows from the covariance of the frames. That folds the norm into the
        # weights, so the largest tensor in the network never has to exist whole.
        mean = frames.mean(0)
        centred = (frames - mean).to(torch.float32 if frames.is_mps else torch.float64)
        filters = weight.to(centred)
        variance = ((filters @ (centred.T @ centred / len(frames))) * filters).sum(1).float()
        folded = Linear(weight * (norm.weight * (variance + norm.eps).rsqrt())[:, None], norm.bias)
        return lambda part: folded(part - mean, gelu=True)

    def _features(self, waveform: Tensor) -> Tensor:
        """All the convolutions, on a CPU a stretch at a time so that their outputs stay in the cache."""
        frames = waveform.unfold(0, self.first[0].shape[2], self.strides[0])
        first_layer, hop = self._first_layer(frames), math.prod(self.strides[1:])
        field = (self.audio_format.min_samples - frames.shape[1]) // self.strides[0] + 1
        step, parts = _CPU_TOKENS * hop if frames.is_cpu else len(frames), []
        for start in range(0, len(frames) - field + 1, step):
            x = first_layer(frames[start : start + step + field - 1])
            for number, (weight, bias) in enumerate(self.convolutions, 1):
                x = self._convolve(x, weight, bias, stride=(1, self.strides[number]))
                x = torch.ops.aten.gelu_(x if self.norm_over_time else self.norms[number](x))
            parts.append(x)
        return torch.cat(parts)

    def _embed(self, waveform: Tensor) -> Tensor:
        x = self._features(F.layer_norm(waveform, waveform.shape, eps=1e-7) if self.standardise else waveform)
        x = self.projection(self.projection_norm(x) if self.projection_norm else x).float()
        padding = (0, self.position[0].shape[-1] // 2)
        x = x + F.gelu(self._convolve(x, *self.position, padding=padding, groups=self.position_groups)[: len(x)])
        return self.input_norm(x) if self.input_norm else x
