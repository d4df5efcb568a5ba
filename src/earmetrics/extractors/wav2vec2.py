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
from earmetrics._utils.ragged import budget, is_real, on_device, padded
from earmetrics.extractors.base import TransformerExtractor, Window, waveform_windows

WINDOW_SECONDS = 30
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
        """Convolve (clips, time, channels) as it lies in memory, which spares two transposes a layer."""
        return F.conv2d(x.to(self.dtype)[:, None].permute(0, 3, 1, 2), weight, bias, **options)[:, :, 0].mT

    def windows(self, clip: Tensor) -> Iterator[Window]:
        hop = math.prod(self.strides)
        for data, _, keep in waveform_windows(clip, WINDOW_SECONDS * self.rate, hop):
            yield Window(data, (len(data) - self.audio_format.min_samples) // hop + 1, keep)

    def _first_layer(self, frames: Tensor, counts: Sequence[int]) -> Callable[[Tensor], Tensor]:
        """The first convolution, norm and GELU, for any stretch of these padded (clips, time, kernel) frames."""
        weight, bias, norm = self.first[0].flatten(1), self.first[1], self.norms[0]
        if not self.norm_over_time:
            return lambda part: F.gelu(norm(F.linear(part, weight, bias)))
        # A channel's variance over time follows from the covariance of the frames. That folds the norm into the
        # weights, so the largest tensor in the network never has to exist whole.
        shares = _shares(counts, frames.shape[1], self.device)[..., None]
        mean = (frames * shares).sum(1, keepdim=True)
        centred = (frames - mean).to(torch.float32 if frames.is_mps else torch.float64)
        filters = weight.to(centred)
        variance = ((filters @ (centred.mT @ (centred * shares))) * filters).sum(2).float()
        folded = weight.T * (norm.weight * (variance + norm.eps).rsqrt())[:, None]
        shift = weight.new_zeros(()) if norm.bias is None else norm.bias
        return lambda part: torch.ops.aten.gelu_(torch.baddbmm(shift, part - mean, folded))

    def _features(self, waveforms: Tensor, lengths: Sequence[int]) -> Tensor:
        """All the convolutions, a stretch at a time so that on a CPU their outputs stay in the cache."""
        channels, _, kernel = self.first[0].shape
        frames = waveforms.unfold(1, kernel, self.strides[0])
        first_layer = self._first_layer(frames, [(length - kernel) // self.strides[0] + 1 for length in lengths])
        hop, field = math.prod(self.strides[1:]), (self.audio_format.min_samples - kernel) // self.strides[0] + 1
        step, parts = hop * max(1, budget(self.device) // (2 * len(lengths) * hop * channels)), []
        for start in range(0, frames.shape[1] - field + 1, step):
            x = first_layer(frames[:, start : start + step + field - 1])
            for number, (weight, bias) in enumerate(self.convolutions, 1):
                x = self._convolve(x, weight, bias, stride=(1, self.strides[number]))
                x = torch.ops.aten.gelu_(x if self.norm_over_time else self.norms[number](x))
            parts.append(x)
        return torch.cat(parts, 1)

    def front_end(self, windows: Sequence[Window]) -> Tensor:
        x, lengths = padded([window.data for window in windows]), [len(window.data) for window in windows]
        if self.standardise:
            shares = _shares(lengths, x.shape[1], self.device)
            x = x - (x * shares).sum(1, keepdim=True)
            x = x * ((x.square() * shares).sum(1, keepdim=True) + 1e-7).rsqrt() * (shares > 0)
        x = self._features(x, lengths)
        x = self.projection(self.projection_norm(x) if self.projection_norm else x).float()
        x = x * is_real([window.size for window in windows], x.shape[1], self.device)[..., None]
        padding = (0, self.position[0].shape[-1] // 2)
        x = x + F.gelu(self._convolve(x, *self.position, padding=padding, groups=self.position_groups)[:, : x.shape[1]])
        return self.input_norm(x) if self.input_norm else x


def _shares(lengths: Sequence[int], length: int, device: torch.device) -> Tensor:
    """(clips, length) weights that give each clip's mean."""
    return is_real(lengths, length, device) / on_device([[count] for count in lengths], device)
