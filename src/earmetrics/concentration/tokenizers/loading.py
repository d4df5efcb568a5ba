"""Loads a tokenizer of tensors: a built-in one by its name, or the user's own."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from earmetrics._audio.clips import AudioFormat
from earmetrics._audio.limits import check_sample_rate
from earmetrics._networks.checkpoints import DTYPES, from_hub, local_weights
from earmetrics._utils.runtime import evaluating
from earmetrics.checks import check_choice
from earmetrics.concentration.inputs import clip_tokens
from earmetrics.concentration.layout import Layout, halves_layout, spectrogram_layout
from earmetrics.concentration.tokenizers.codec import CodecTokenizer, is_codec, load_codec
from earmetrics.concentration.tokenizers.images import image_format
from earmetrics.concentration.tokenizers.kmeans import (
    PATCHES_IN_A_HALF,
    mean_spectrogram,
    patch_cells,
    patches,
    quantise,
)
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
IMAGE_TOKENIZERS = ("kmeans", *IMAGE_MODELS)


def position_names(name: str) -> list[str]:
    count = IMAGE_MODELS[name].kept if name in IMAGE_MODELS else PATCHES_IN_A_HALF
    return [f"{half}_{k + 1}" for half in "LH" for k in range(count)]


class CallableTokenizer:
    """Calls a function on one clip at a time, so that no clip can affect another."""

    files = ()

    def __init__(self, function: Callable, device: torch.device) -> None:
        self.function, self.device = function, device
        self.audio_format = AudioFormat(getattr(function, "sample_rate", None))

    def rows(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """Each clip's (codebooks, time) ids."""
        return [clip_tokens("tokens", call_safely(self.function, clip[None])) for clip in clips]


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
    codebooks: int | None

    @property
    def row_dtype(self) -> torch.dtype:
        return torch.uint8 if self.source == "kmeans" else torch.int64

    @property
    def is_of_images(self) -> bool:
        """Such a tokenizer gives every clip the same positions. Codecs and callables give (codebooks, time)."""
        return self.source in IMAGE_TOKENIZERS

    def tokens(self, rows: np.ndarray, seed: int) -> np.ndarray:
        return quantise(rows, seed) if self.source == "kmeans" else rows

    def image_layout(self, rows: np.ndarray) -> Layout:
        assert isinstance(self.source, str)
        assert self.sample_rate is not None
        if self.source == "kmeans":
            names = position_names(self.source)
            return spectrogram_layout(names, patch_cells(), mean_spectrogram(rows), self.sample_rate)
        return halves_layout(position_names(self.source))

    def load(self, device: torch.device) -> CallableTokenizer | CodecTokenizer | PatchTokenizer | TiTok:
        is_encode = getattr(self.source, "__name__", None) == "encode"
        if is_codec(model := getattr(self.source, "__self__", None) if is_encode else self.source):
            return CodecTokenizer(model, self.sample_rate, self.codebooks, device)
        if not isinstance(self.source, str):
            return CallableTokenizer(self.source, device)
        if not self.is_of_images:
            is_local = self.weights or os.path.isabs(self.source)
            path = Path(self.weights or self.source) if is_local else from_hub(self.source)
            return load_codec(path, self.sample_rate, self.codebooks, device)
        assert self.sample_rate is not None
        if self.source == "kmeans":
            return PatchTokenizer(self.sample_rate, device)
        known = IMAGE_MODELS[self.source]
        path = Path(self.weights) if self.weights else from_hub(known.hub_name, known.revision)
        return TiTok(path, known.length, known.kept, self.sample_rate, device, self.dtype)


def tokenizer_recipe(
    source: str | os.PathLike | Callable,
    sample_rate: int | None,
    weights: str | os.PathLike | None = None,
    dtype: torch.dtype = torch.float32,
    top_k: int = 1,
    codebooks: int | None = None,
) -> TokenizerRecipe:
    """Check a tokenizer's options without loading anything."""
    check_choice("dtype", dtype, DTYPES)
    check_sample_rate(sample_rate)
    checked = source if callable(source) else _checked_name(source)
    if dtype != torch.float32 and checked not in tuple(IMAGE_MODELS):
        raise ValueError("`dtype` applies to TiTok and One-D-Piece only.")
    if weights is not None and (callable(checked) or checked == "kmeans"):
        raise ValueError("`weights` applies to TiTok, One-D-Piece and a codec's hub name only.")
    if isinstance(checked, str) and checked in IMAGE_TOKENIZERS:
        if top_k > (count := len(position_names(checked))):
            raise ValueError(f"`top_k` is {top_k}, but {checked} has only {count} positions.")
        if sample_rate is None:
            raise ValueError(f"`sample_rate` must be given, as {checked} has no rate of its own.")
    return TokenizerRecipe(checked, sample_rate and int(sample_rate), local_weights(weights), dtype, codebooks)


def _checked_name(source: object) -> str:
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if name and name not in IMAGE_TOKENIZERS and (folder := Path(name).expanduser()).is_dir():
        return str(folder.absolute())
    if name in IMAGE_TOKENIZERS or re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        return name
    raise ValueError(
        f"`tokenizer` must be one of {', '.join(map(repr, IMAGE_TOKENIZERS))}, a callable, or a transformers codec, "
        f"its folder or its hub name, such as 'facebook/encodec_24khz', but got {source!r}."
    )
