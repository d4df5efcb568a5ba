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
from earmetrics._networks.checkpoints import DTYPES, from_hub, local_weights
from earmetrics._utils.runtime import as_integers, evaluating
from earmetrics.checks import check_choice
from earmetrics.concentration.tokenizers.images import image_format
from earmetrics.concentration.tokenizers.kmeans import PATCHES_IN_A_HALF, patches, quantise
from earmetrics.concentration.tokenizers.titok import TiTok
from earmetrics.extractors.custom import call_safely


class ImageModel(NamedTuple):
    hub_name: str
    length: int
    kept: int
    revision: str | None = None


def _titok(variant: str, length: int, revision: str | None = None) -> ImageModel:
    return ImageModel(f"yucornetto/tokenizer_titok_{variant}_imagenet", length, length, revision)


IMAGE_MODELS = {
    "titok-l32": _titok("l32", 32, "1c9a2084c59112fd415b7ed97d4c200e864a95de"),
    "titok-b64": _titok("b64", 64, "603747b9431d1d903ce6f1c55207f3c3bea4c785"),
    "titok-s128": _titok("s128", 128),
    "titok-bl64-vq8k": _titok("bl64_vq8k", 64),
    "titok-bl128-vq8k": _titok("bl128_vq8k", 128),
    "titok-sl256-vq8k": _titok("sl256_vq8k", 256),
    # One-D-Piece is trained so that any prefix of its tokens describes the image.
    **{f"one-d-piece-{s.lower()}": ImageModel(f"turing-motors/One-D-Piece-{s}-256", 256, 64) for s in "SBL"},
}


def position_names(name: str) -> list[str]:
    count = IMAGE_MODELS[name].kept if name in IMAGE_MODELS else PATCHES_IN_A_HALF
    return [f"{half}_{k + 1}" for half in "LH" for k in range(count)]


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
            return patches(clips, self.sample_rate)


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
    if not callable(source):
        check_choice("tokenizer", source, ("kmeans", *IMAGE_MODELS))
    if (weights is not None or dtype != torch.float32) and (callable(source) or source == "kmeans"):
        raise ValueError("`weights` and `dtype` apply to TiTok and One-D-Piece only.")
    if isinstance(source, str) and top_k > (count := len(position_names(source))):
        raise ValueError(f"`top_k` is {top_k}, but {source} has only {count} positions.")
    if isinstance(source, str) and sample_rate is None:
        raise ValueError(f"`sample_rate` must be given, as {source} has no rate of its own.")
    return TokenizerRecipe(source, sample_rate and int(sample_rate), local_weights(weights), dtype)
