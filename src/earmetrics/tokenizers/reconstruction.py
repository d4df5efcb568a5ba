"""A clip's spectrogram before and after an image tokenizer."""

import os
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from earmetrics._audio.batches import Clip, device_of, load_clips, split_batch
from earmetrics.checks import check_choice
from earmetrics.extractors.holder import Holder
from earmetrics.runtime import evaluating
from earmetrics.summaries.plotting import axes
from earmetrics.tokenizers.images import spectrogram_images
from earmetrics.tokenizers.names import IMAGE_MODELS
from earmetrics.tokenizers.registry import tokenizer_recipe
from earmetrics.tokenizers.titok import TiTok
from earmetrics.tokenizers.titok_decoder import TiTokDecoder


@dataclass(frozen=True)
class Reconstruction:
    """Two (512, 256, 3) images in 0..1, with the high half above the low."""

    original: Tensor
    decoded: Tensor

    def plot(self, ax: Any = None) -> tuple[Any, Any]:
        """Draw them side by side, as the paper's Figure 5 does."""
        figure, ax = axes(ax, size=(5.4, 5.4))
        height, width = self.original.shape[:2]
        ax.imshow(torch.cat([self.original, self.decoded], 1).numpy())
        ax.set_xticks([width / 2, 3 * width / 2], ["original", "decoded"])
        ax.set_yticks([height / 4, 3 * height / 4], ["high", "low"])
        return figure, ax


def reconstruct(
    clip: Clip, *, tokenizer: str, sample_rate: int, weights: str | os.PathLike | None = None
) -> Reconstruction:
    """Encode one clip's spectrogram and decode the tokens that the metric uses. Options are `TokenConcentration`'s."""
    check_choice("tokenizer", tokenizer, IMAGE_MODELS)
    device = device_of(clip)
    encoder = Holder(tokenizer_recipe(tokenizer, sample_rate, weights)).get(device)
    assert isinstance(encoder, TiTok)
    return round_trip(encoder, load_clips(split_batch([clip], "clip"), encoder.audio_format, device)[0].samples)


def round_trip(encoder: TiTok, clip: Tensor) -> Reconstruction:
    with evaluating(clip.device):
        original = spectrogram_images(clip, encoder.sample_rate)[:, None].expand(-1, 3, -1, -1)
        decoded = TiTokDecoder(encoder)(encoder.encode(original)[:, : encoder.kept]).clamp(0, 1)
    return Reconstruction(*(halves.flip(0).permute(0, 2, 3, 1).flatten(0, 1).cpu() for halves in (original, decoded)))
