"""The encoder of Whisper, of Radford et al."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._audio.clips import AudioFormat
from earmetrics._networks.checkpoints import Checkpoint, read_config
from earmetrics._networks.transformer import BlockNames, LayerNorm, Linear, Transformer
from earmetrics._utils.ragged import padded
from earmetrics.extractors.base import TransformerExtractor, Window, waveform_windows
from earmetrics.extractors.mel import MelPower

_FFT, _TOKEN_HOP = 400, 2 * MelPower.HOP
_QKV = "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"
_NAMES = BlockNames("self_attn_layer_norm", _QKV, "self_attn.out_proj", "final_layer_norm", "fc1", "fc2")


class Whisper(TransformerExtractor):
    """Runs on 30 s padded with silence, as trained, and keeps the tokens of the real audio."""

    audio_format = AudioFormat(MelPower.RATE, _FFT)
    step_seconds = _TOKEN_HOP / MelPower.RATE

    def __init__(self, path: Path, device: torch.device, dtype: torch.dtype) -> None:
        checkpoint, config = Checkpoint(path, device, {r"^(model\.)?encoder\.": ""}), read_config(path)
        self.device, self.files = device, checkpoint.files
        slaney = {"f_min": 0, "f_max": 8000, "norm": "slaney", "mel_scale": "slaney"}
        self.mel = MelPower(device, fft=_FFT, window=_FFT, n_mels=config["num_mel_bins"], **slaney)
        self.convolutions = [Linear(*checkpoint.affine(name), dtype) for name in ("conv1", "conv2")]
        self.positions = checkpoint["embed_positions.weight"]
        heads = config["encoder_attention_heads"]
        self.transformer = Transformer(checkpoint, "layers", _NAMES, heads=heads, eps=1e-5, dtype=dtype)
        self.final_norm = LayerNorm(checkpoint, "layer_norm", 1e-5)

    def windows(self, clip: Tensor) -> Iterator[Window]:
        size = len(self.positions)
        for window in waveform_windows(clip, size * _TOKEN_HOP, _TOKEN_HOP):
            yield Window(window.data, size, slice(window.keep.start, window.size))

    def front_end(self, windows: Sequence[Window]) -> Tensor:
        # A few tokens into the padding the convolutions' output is constant until the final token,
        # so a short stretch of silence stands for all of it.
        size, waveforms = len(self.positions), [window.data for window in windows]
        tokens = min(size, max(map(len, waveforms)) // _TOKEN_HOP + 8)
        x = (
            self.mel(padded(waveforms, tokens * _TOKEN_HOP), [tokens * _TOKEN_HOP] * len(windows))[:, :-1]
            .clamp(min=1e-10)
            .log10()
        )
        x = (x.maximum(x.amax((1, 2), keepdim=True) - 8) + 4) / 4
        for stride, convolution in enumerate(self.convolutions, 1):
            x = convolution(F.pad(x, (0, 0, 1, 1)).unfold(1, 3, stride).flatten(2), gelu=True)
        return torch.cat([x[:, :-1], x[:, -2:-1].expand(-1, size - tokens, -1), x[:, -1:]], 1) + self.positions
