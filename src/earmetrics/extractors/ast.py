"""The Audio Spectrogram Transformer of Gong, Chung and Glass."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._audio.clips import AudioFormat
from earmetrics._networks.checkpoints import Checkpoint, from_hub, read_config, read_preprocessing
from earmetrics._networks.kernels import linear, power_of
from earmetrics._networks.transformer import BlockNames, LayerNorm, Linear, Transformer
from earmetrics._utils.ragged import is_real, padded
from earmetrics.checks import WeightsError
from earmetrics.extractors.base import ExtractorOptions, TransformerExtractor, Window, window_starts

HUB_NAME = "MIT/ast-finetuned-audioset-10-10-0.4593"
KIND = "audio-spectrogram-transformer"
_REVISION = "f826b80d28226b62986cc218e5cec390b1096902"
_SHA256 = "ae0c1e2ad4e1381d851fa9bf298ba13ebc9c5a914cdee2dbe427a6583869924d"

_FRAME_MS, _HOP_MS, _PATCH = 25, 10, 16
_SPECIAL_TOKENS = 2
_EPS = 1e-6  # As trained. The hub's config.json says 1e-12.

# From the hub file's names, and those of transformers 5's modules, to the authors'.
_RENAMES = {
    r"^(v|audio_spectrogram_transformer)\.": "",
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.distillation_token": "dist_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^(encoder\.layer|layers)\.": "blocks.",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.(?:attention\.)?([qkv])(?:uery|ey|alue|_proj)": r"attn.\1",
    r"attention\.(output\.dense|o_proj)": "attn.proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"^layernorm\.": "norm.",
}


def download() -> Path:
    return from_hub(HUB_NAME, _REVISION, _SHA256)


def load(options: ExtractorOptions, device: torch.device) -> AST:
    return AST(Path(options.weights or download()), device, options)


class AST(TransformerExtractor):
    """Tokens are the patches, in order of time and then of frequency."""

    def __init__(self, path: Path, device: torch.device, options: ExtractorOptions) -> None:
        from torchaudio.compliance.kaldi import get_mel_banks

        checkpoint = Checkpoint(path, device, _RENAMES)
        # The authors' file has no settings; any JSON beside it belongs to something else.
        original = "blocks.0.attn.qkv.weight" in checkpoint
        config = {} if original else read_config(path) | read_preprocessing(path)
        self.device, self.files, self.score_padding = device, checkpoint.files, options.score_padding
        for name, supported in (("hidden_act", "gelu"), ("patch_size", _PATCH)):
            if config.get(name, supported) != supported:
                raise WeightsError(
                    f"{path} is an AST with {name}={config[name]!r}, but only {supported!r} is supported."
                )
        rate = config.get("sampling_rate", 16000)
        self.frame, self.hop = rate * _FRAME_MS // 1000, rate * _HOP_MS // 1000
        self.fft = 2 ** (self.frame - 1).bit_length()
        self.audio_format = AudioFormat(rate, self.frame)
        self.mean, self.scale = 0.0, 1.0
        if config.get("do_normalize", True):
            self.mean, self.scale = config.get("mean", -4.2677393), 2 * config.get("std", 4.5689974)
        self.frames, bands = config.get("max_length", 1024), config.get("num_mel_bins", 128)
        self.time_stride, self.band_stride = config.get("time_stride", 10), config.get("frequency_stride", 10)
        self.tokens_per_step = (bands - _PATCH) // self.band_stride + 1
        self.steps = self._steps(self.frames)
        self.step_seconds = self.time_stride * self.hop / rate

        positions = checkpoint["pos_embed"][0]
        if len(positions) != _SPECIAL_TOKENS + self.tokens_per_step * self.steps:
            raise WeightsError(f"{path} is not an AST for {bands} bands and {self.frames} frames. Check `weights=`.")
        self.special = torch.cat([checkpoint["cls_token"][0], checkpoint["dist_token"][0]]) + positions[:2]
        self.positions = positions[2:].unflatten(0, (self.tokens_per_step, -1)).transpose(0, 1).flatten(0, 1)
        self.patch = Linear(*checkpoint.affine("patch_embed.proj"))
        names = BlockNames() if original else BlockNames(qkv=("attn.q", "attn.k", "attn.v"))
        heads = config.get("num_attention_heads", positions.shape[1] // 64)
        self.transformer = Transformer(checkpoint, "blocks", names, heads=heads, eps=_EPS, dtype=options.dtype)
        self.final_norm = LayerNorm(checkpoint, "norm", _EPS)
        self.taper = torch.hann_window(self.frame, periodic=False, device=device)
        self.mel = F.pad(get_mel_banks(bands, self.fft, rate, 20, 0, 100, -500, 1)[0], (0, 1)).to(device)

    def _steps(self, frames: int) -> int:
        return max(frames - _PATCH, 0) // self.time_stride + 1

    def _span(self, steps: int) -> int:
        return (steps - 1) * self.time_stride + _PATCH

    def windows(self, clip: Tensor) -> Iterator[Window]:
        frames = 1 + (len(clip) - self.frame) // self.hop
        steps = self.steps if self.score_padding else min(self.steps, self._steps(frames))
        # The patches reach 1,016 of a window's 1,024 frames. Laying windows by that span leaves no frame out.
        span, size = self._span(steps), _SPECIAL_TOKENS + steps * self.tokens_per_step
        length = frames if frames > self.frames else span
        for start, new in window_starts(length, span, steps * self.time_stride, self.time_stride):
            data = clip[start * self.hop : (start + span - 1) * self.hop + self.frame] if length > span else clip
            yield Window(data, size, slice(size - (new or steps) * self.tokens_per_step, None))

    def log_mels(self, waveforms: Tensor) -> Tensor:
        """Kaldi's filter bank, as (clips, frames, bands)."""
        frames = waveforms.unfold(1, self.frame, self.hop)
        frames = frames - frames.mean(2, keepdim=True)
        frames = frames - 0.97 * torch.cat([frames[..., :1], frames[..., :-1]], 2)
        energies = linear(power_of(torch.fft.rfft(frames * self.taper, self.fft)), self.mel)
        return energies.clamp(min=torch.finfo(torch.float32).eps).log()

    def front_end(self, windows: Sequence[Window]) -> Tensor:
        mel = self.log_mels(padded([window.data for window in windows]))
        frames = [1 + (len(window.data) - self.frame) // self.hop for window in windows]
        mel = mel * is_real(frames, mel.shape[1], self.device)[..., None]
        span = self._span((max(window.size for window in windows) - _SPECIAL_TOKENS) // self.tokens_per_step)
        # The published metric pads before it normalises, so padding is not silence.
        mel = (F.pad(mel, (0, 0, 0, span - mel.shape[1])) - self.mean) / self.scale
        grid = mel.unfold(2, _PATCH, self.band_stride).unfold(1, _PATCH, self.time_stride)
        patches = self.patch(grid.reshape(len(windows), -1, _PATCH * _PATCH))
        return torch.cat([self.special.expand(len(windows), -1, -1), patches + self.positions[: patches.shape[1]]], 1)
