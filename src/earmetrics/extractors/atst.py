"""ATST-Frame base, of Li, Shao and Li."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from earmetrics._audio.clips import AudioFormat, Batch
from earmetrics._networks.checkpoints import Checkpoint, from_url
from earmetrics._networks.transformer import BlockNames, LayerNorm, Linear, Transformer
from earmetrics._utils.ragged import is_real, padded, unpadded
from earmetrics.extractors.base import ExtractorOptions, TransformerExtractor, Window
from earmetrics.extractors.mel import MelPower

_URL = "https://drive.usercontent.google.com/download?id=1bGJSZWlAIIJ6GL5Id5dW0PTB72DL-QDQ&export=download&confirm=t"
_SHA256 = "9f812544983add849f45ef03c4ce10184729adee082c0bdd347764f4835bb3da"

_CHUNK, _PATCH = 1001, 4
_LOWEST_DB, _HIGHEST_DB = -79.6482, 50.6842


def load(options: ExtractorOptions, device: torch.device) -> ATSTFrame:
    return ATSTFrame(Path(options.weights or from_url(_URL, "atstframe_base.ckpt", _SHA256)), device, options.dtype)


class ATSTFrame(TransformerExtractor):
    """The teacher network. Every layer is read through the one final norm, as its authors do."""

    audio_format = AudioFormat(MelPower.RATE, 513)
    step_seconds = _PATCH * MelPower.HOP / MelPower.RATE

    def __init__(self, path: Path, device: torch.device, dtype: torch.dtype) -> None:
        checkpoint = Checkpoint(path, device, {r"^model\.teacher\.encoder\.": ""})
        self.device, self.files = device, checkpoint.files
        self.mel = MelPower(device, fft=1024, window=1024, n_mels=64, f_min=60, f_max=7800)
        self.patch = Linear(*checkpoint.affine("patch_embed.patch_embed"))
        self.positions = checkpoint["pos_embed"][0, 1:]
        heads = self.positions.shape[1] // 64
        self.transformer = Transformer(checkpoint, "blocks", BlockNames(), heads=heads, eps=1e-6, dtype=dtype)
        self.every_norm = LayerNorm(checkpoint, "norm_frame", 1e-6)

    def inputs(self, batch: Batch) -> Sequence[Tensor]:
        frames = [1 + length // MelPower.HOP for length in batch.lengths]
        power = self.mel(batch.samples.flatten(1), batch.lengths)
        decibels = 10 * (power * is_real(frames, max(frames), self.device)[..., None]).clamp(min=1e-10).log10()
        decibels = decibels.maximum(decibels.amax((1, 2), keepdim=True) - 80)
        return unpadded((decibels - _LOWEST_DB) / (_HIGHEST_DB - _LOWEST_DB) * 2 - 1, frames)

    def windows(self, clip: Tensor) -> Iterator[Window]:
        chunks = clip.split(_CHUNK) if len(clip) > _CHUNK else [clip]
        return (Window(chunk, len(chunk) // _PATCH) for chunk in chunks if len(chunk) >= _PATCH)

    def front_end(self, windows: Sequence[Window]) -> Tensor:
        patches = padded([window.data for window in windows]).unfold(1, _PATCH, _PATCH).flatten(2)
        return self.patch(patches) + self.positions[: patches.shape[1]]
