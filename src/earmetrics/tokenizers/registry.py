"""Loads a tokenizer of tensors: a built-in one by its name, or the user's own."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from earmetrics._audio.clips import AudioFormat
from earmetrics._audio.limits import check_sample_rate
from earmetrics.checks import check_choice
from earmetrics.extractors.checkpoints import from_hub, local_weights
from earmetrics.extractors.custom import call_safely
from earmetrics.extractors.registry import DTYPES
from earmetrics.runtime import as_integers, evaluating
from earmetrics.tokenizers.images import image_format
from earmetrics.tokenizers.kmeans import patches, quantise
from earmetrics.tokenizers.names import IMAGE_MODELS, check_tokenizer, position_names
from earmetrics.tokenizers.titok import TiTok


class CallableTokenizer:
    """Calls a function on one clip at a time, so that no clip can affect another."""

    files = ()

    def __init__(self, function: Callable, device: torch.device) -> None:
        self.function, self.device = function, device
        self.audio_format = AudioFormat(getattr(function, "sample_rate", None))

    def rows(self, clips: Sequence[Tensor]) -> Tensor:
        rows = [as_integers("tokens", call_safely(self.function, clip[None])).flatten() for clip in clips]
        if len(counts := {len(row) for row in rows}) > 1:
            raise ValueError(f"The tokenizer must give every clip as many tokens, but gave {sorted(counts)}.")
        return torch.stack(rows).to(self.device)


class PatchTokenizer:
    files = ()

    def __init__(self, sample_rate: int, device: torch.device) -> None:
        self.sample_rate, self.device, self.audio_format = sample_rate, device, image_format(sample_rate)

    def rows(self, clips: Sequence[Tensor]) -> Tensor:
        with evaluating(self.device):
            # NumPy rounds differently from torch, and on the CPU the tokens should be the command's.
            arrays = [clip.numpy(force=True) for clip in clips] if self.device.type == "cpu" else clips
            return torch.as_tensor(patches(arrays, self.sample_rate))


class TokenizerRecipe(NamedTuple):
    """Build one with `tokenizer_recipe`, which checks it.

    A tokenizer turns clips into rows, and `tokens` turns all the rows into ids. They differ for k-means only.
    """

    source: str | Callable
    sample_rate: int | None
    weights: str | None
    dtype: torch.dtype

    @property
    def row_dtype(self) -> torch.dtype:
        return torch.uint8 if self.source == "kmeans" else torch.int64

    @property
    def positions(self) -> list[str]:
        return position_names(self.source) if isinstance(self.source, str) else []

    def tokens(self, rows: np.ndarray) -> np.ndarray:
        return quantise(rows) if self.source == "kmeans" else rows

    def load(self, device: torch.device) -> CallableTokenizer | PatchTokenizer | TiTok:
        if not isinstance(self.source, str):
            return CallableTokenizer(self.source, device)
        assert self.sample_rate is not None
        if self.source == "kmeans":
            return PatchTokenizer(self.sample_rate, device)
        model = IMAGE_MODELS[self.source]
        path = Path(self.weights) if self.weights else from_hub(model.hub_name, model.revision)
        return TiTok(path, model.length, model.kept, self.sample_rate, device, self.dtype)


def tokenizer_recipe(
    source: str | Callable,
    sample_rate: int | None,
    weights: str | os.PathLike | None = None,
    dtype: torch.dtype = torch.float32,
    top_k: int = 1,
) -> TokenizerRecipe:
    """Check a tokenizer's options without loading anything."""
    check_choice("dtype", dtype, DTYPES)
    check_sample_rate(sample_rate)
    check_tokenizer(source, top_k, weights is not None or dtype != torch.float32)
    if isinstance(source, str) and sample_rate is None:
        raise ValueError(f"`sample_rate` must be given, as {source} has no rate of its own.")
    return TokenizerRecipe(source, sample_rate and int(sample_rate), local_weights(weights), dtype)
