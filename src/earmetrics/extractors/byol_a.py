"""BYOL-A v2, of Niizumi et al., with the front end that the authors of AudioBERTScore gave it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.fusion import fuse_conv_bn_weights

from earmetrics._audio.clips import AudioFormat, Batch
from earmetrics._networks.checkpoints import Checkpoint
from earmetrics._networks.transformer import Linear
from earmetrics._utils.ragged import is_real, padded, spans, unpadded
from earmetrics.extractors.base import Emit, ExtractorOptions, Layer, Window, WindowedExtractor
from earmetrics.extractors.mel import MelPower

LAYERS: tuple[str, ...] = ("local", "global", "concat")
_FRAMES_PER_TOKEN, _CHUNK_TOKENS = 4, 1024


def check(options: ExtractorOptions) -> None:
    if options.weights is None:
        raise ValueError(
            "BYOL-A's licence is for evaluation only, so it is not downloaded. Get "
            "AudioNTT2022-BYOLA-64x96d2048.pth from github.com/nttcslab/byol-a and pass it as `weights=`."
        )


class ByolA(WindowedExtractor):
    audio_format = AudioFormat(MelPower.RATE, 513)
    layers = LAYERS
    values_per_token = _FRAMES_PER_TOKEN * 64 * 64
    step_seconds = _FRAMES_PER_TOKEN * MelPower.HOP / MelPower.RATE

    def __init__(self, options: ExtractorOptions, device: torch.device) -> None:
        checkpoint, dtype = Checkpoint(Path(options.weights), device), options.dtype
        self.device, self.dtype, self.files = device, dtype, checkpoint.files
        self.mel = MelPower(device, fft=1024, window=400, n_mels=64, f_min=60, f_max=7800)
        self.convolutions = []
        for convolution, norm in (("features.0", "features.1"), ("features.4", "features.5")):
            statistics = checkpoint[f"{norm}.running_mean"], checkpoint[f"{norm}.running_var"]
            weight, bias = fuse_conv_bn_weights(
                *checkpoint.affine(convolution), *statistics, 1e-5, *checkpoint.affine(norm)
            )
            self.convolutions.append((weight.to(dtype=dtype, memory_format=torch.channels_last), bias.to(dtype)))
        self.mlp = [Linear(*checkpoint.affine(name), dtype) for name in ("fc.0", "fc.3")]

    def inputs(self, batch: Batch) -> Sequence[Tensor]:
        mel = ((self.mel(batch.samples.flatten(1), batch.lengths) + 1e-8).log() + 5.49) / 5.03
        return unpadded(mel, [1 + length // MelPower.HOP for length in batch.lengths])

    def windows(self, clip: Tensor) -> Iterator[Window]:
        # A token sees three frames beyond its own, so a margin of one token makes chunking exact.
        for first in range(0, len(clip) // _FRAMES_PER_TOKEN, _CHUNK_TOKENS):
            margin = min(first, 1)
            data = clip[(first - margin) * _FRAMES_PER_TOKEN : (first + _CHUNK_TOKENS + 1) * _FRAMES_PER_TOKEN]
            size = len(data) // _FRAMES_PER_TOKEN
            yield Window(data, size, slice(margin, min(margin + _CHUNK_TOKENS, size)))

    def encode(self, windows: Sequence[Window], layers: Sequence[Layer], emit: Emit) -> None:
        frames = [len(window.data) for window in windows]
        x = padded([window.data for window in windows]).mT[:, None].to(self.dtype)
        for weight, bias in self.convolutions:
            frames = [count // 2 for count in frames]
            x = F.max_pool2d(F.conv2d(x, weight, bias, padding=1), 2).relu()
            x = x * is_real(frames, x.shape[3], self.device)[:, None, None]
        states = {"local": (hidden := x.permute(0, 3, 2, 1).flatten(2).flatten(0, 1))}
        if set(layers) != {"local"}:
            for dense in self.mlp:
                hidden = dense(hidden).relu_()
            states |= {"global": hidden, "concat": torch.cat([states["local"], hidden], 1)}
        for layer in layers:
            emit(layer, spans(states[str(layer)], [x.shape[3]] * len(windows), [window.keep for window in windows]))
