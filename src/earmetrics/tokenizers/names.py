"""The built-in tokenizers, and their positions."""

from typing import NamedTuple

from earmetrics.checks import check_choice
from earmetrics.tokenizers.kmeans import PATCHES_IN_A_HALF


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


def check_tokenizer(source: object, top_k: int, network_options_given: bool) -> None:
    """Check a name or a user's callable against the options that come with it."""
    if not callable(source):
        check_choice("tokenizer", source, ("kmeans", *IMAGE_MODELS))
    if network_options_given and (callable(source) or source == "kmeans"):
        raise ValueError("`weights` and `dtype` apply to TiTok and One-D-Piece only.")
    if isinstance(source, str) and top_k > (count := len(position_names(source))):
        raise ValueError(f"`top_k` is {top_k}, but {source} has only {count} positions.")
