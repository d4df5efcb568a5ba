"""A clip's spectrogram before and after an image tokenizer."""

import os
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from earmetrics._audio.batches import Clip, device_of, split_batch
from earmetrics._audio.clips import load_clips
from earmetrics._networks.sharing import SharedNetwork
from earmetrics._utils.plotting import axes
from earmetrics._utils.results import Result
from earmetrics._utils.runtime import evaluating
from earmetrics.checks import check_choice
from earmetrics.concentration.tokenizers.images import spectrogram_images
from earmetrics.concentration.tokenizers.loading import IMAGE_MODELS, TokenizerRecipe, tokenizer_recipe
from earmetrics.concentration.tokenizers.titok import TiTok
from earmetrics.concentration.tokenizers.titok_decoder import TiTokDecoder


@dataclass(frozen=True, eq=False)
class Reconstruction(Result):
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
    """Encode one clip's spectrogram and decode the tokens that the metric uses.

    Options are `TokenConcentration`'s. See Yu et al., "An Image is Worth 32 Tokens for Reconstruction and Generation".

    Raises:
        ValueError: If the tokenizer is not a TiTok or One-D-Piece, or the clip is not valid audio.
        WeightsError: If the weights cannot be downloaded or read.
    """
    check_choice("tokenizer", tokenizer, IMAGE_MODELS)
    device = device_of(clip)
    encoder = SharedNetwork(TokenizerRecipe.load, tokenizer_recipe(tokenizer, sample_rate, weights)).get(device)
    assert isinstance(encoder, TiTok)
    (mono,) = load_clips(split_batch([clip], "clip"), encoder.audio_format, device)
    with evaluating(device):
        original = spectrogram_images(mono, encoder.sample_rate)[:, None].expand(-1, 3, -1, -1)
        decoded = TiTokDecoder(encoder)(encoder.encode(original)[:, : encoder.kept]).clamp(0, 1)
    return Reconstruction(*(halves.flip(0).permute(0, 2, 3, 1).flatten(0, 1).cpu() for halves in (original, decoded)))
