"""What TokenConcentration's function and class take: options, tokens in every form, and labels."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from earmetrics._utils.files import comparable
from earmetrics._utils.runtime import as_integers
from earmetrics.checks import check_choice, check_integer

Encoding = Literal["onehot", "ordinal"]
Evidence = Literal["paper", "held-out"]
EVIDENCE = ("paper", "held-out")
MAX_TIME_BINS = 10_000
PAPER_TOP_K, _PAPER_POSITIONS = 40, 128


@dataclass(frozen=True)
class ConcentrationOptions:
    """Making one checks it."""

    top_k: int | None
    evidence: Evidence
    time_bins: int | None
    codebooks: int | None
    encoding: Encoding
    classifier: Any
    seed: int

    def __post_init__(self) -> None:
        if self.top_k is not None:
            check_integer("top_k", self.top_k, 1)
        check_choice("evidence", self.evidence, EVIDENCE)
        if self.time_bins is not None:
            check_integer("time_bins", self.time_bins, 1, MAX_TIME_BINS)
        if self.codebooks is not None:
            check_integer("codebooks", self.codebooks, 1)
        if self.time_bins and self.codebooks:
            self.top_of(self.time_bins * self.codebooks)
        check_choice("encoding", self.encoding, ("onehot", "ordinal"))
        check_integer("seed", self.seed, 0, 2**32 - 1)
        is_estimator = hasattr(self.classifier, "fit") and hasattr(self.classifier, "get_params")
        if self.classifier is not None and not is_estimator:
            raise ValueError(f"`classifier` must be a scikit-learn estimator, but got {self.classifier!r}.")

    def top_of(self, positions: int) -> int:
        """The given `top_k`, or the paper's, or among too few positions for that, the paper's proportion of them."""
        if self.top_k is None:
            return PAPER_TOP_K if positions >= PAPER_TOP_K else math.ceil(positions * PAPER_TOP_K / _PAPER_POSITIONS)
        if self.top_k > positions:
            raise ValueError(f"`top_k` is {self.top_k}, but there are only {positions} positions.")
        return int(self.top_k)


def token_grids(tokens: Any, lengths: Any, options: ConcentrationOptions) -> Tensor:
    """(clips, codebooks, time), from a batch that may be padded or lack the codebooks, or from a list of clips."""
    if hasattr(tokens, "shape") and getattr(tokens, "dtype", None) != object:  # noqa: E721
        if len(tokens.shape) not in (2, 3):
            hint = " Of EnCodec's `audio_codes`, pass `audio_codes[0]`." if len(tokens.shape) == 4 else ""
            raise ValueError(
                f"`tokens` must be (clips, positions) or (clips, codebooks, time), but is {tuple(tokens.shape)}.{hint}"
            )
        batch = as_integers("tokens", tokens)
        batch = batch[:, None] if batch.ndim == 2 else batch
        if lengths is None or not len(batch):
            return _with_enough_positions(_on_grid("`tokens`", batch, options), options)
        clips = list(batch)
    else:
        clips = [clip_tokens(f"tokens[{index}]", clip) for index, clip in enumerate(tokens)]
    if lengths is not None:
        clips = _unpad(clips, as_integers("lengths", lengths).flatten().tolist())
    if not clips:
        return torch.empty(0, 1, 1, dtype=torch.int64)
    grids = [_on_grid(f"tokens[{index}]", clip, options) for index, clip in enumerate(clips)]
    return _with_enough_positions(_stack(grids), options)


def clip_tokens(name: str, tokens: Any) -> Tensor:
    """One clip's ids as (codebooks, time). Time is the last axis, and all the others count as codebooks."""
    ids = as_integers(name, tokens)
    if ids.ndim == 0:
        raise ValueError(f"{name} must be (time,) or (codebooks, time), but is a single number.")
    return ids[None].flatten(0, -2)


def _unpad(clips: Sequence[Tensor], lengths: Sequence[int]) -> list[Tensor]:
    if len(lengths) != len(clips):
        raise ValueError(f"`tokens` has {len(clips)} clips but {len(lengths)} lengths.")
    for index, (clip, length) in enumerate(zip(clips, lengths, strict=True)):
        if not 1 <= length <= clip.shape[1]:
            raise ValueError(
                f"tokens[{index}] has {clip.shape[1]} steps, but its length is given as {length}. "
                "Without a `tokenizer`, `lengths` counts steps of tokens, not samples."
            )
    return [clip[:, :length] for clip, length in zip(clips, lengths, strict=True)]


def _on_grid(name: str, ids: Tensor, options: ConcentrationOptions) -> Tensor:
    """The wanted codebooks and time bins of (..., codebooks, time) ids."""
    codebooks, steps = ids.shape[-2:]
    if codebooks * steps == 0:
        raise ValueError(f"{name} is empty.")
    if options.codebooks and options.codebooks > codebooks:
        raise ValueError(f"`codebooks` is {options.codebooks}, but {name} has only {codebooks}.")
    ids = ids[..., : options.codebooks, :]
    if options.time_bins is None:
        return ids
    # Each bin takes the token at its middle. A bin's commonest token, or a count of its tokens, would depend on how
    # many it holds, and so give away the clip's duration.
    return ids.index_select(-1, _middles(steps, options.time_bins, ids.device))


@lru_cache(maxsize=1024)
def _middles(steps: int, bins: int, device: torch.device) -> Tensor:
    return (2 * torch.arange(bins, device=device) + 1) * steps // (2 * bins)


def _stack(grids: Sequence[Tensor]) -> Tensor:
    codebooks, steps = (sorted({grid.shape[axis] for grid in grids}) for axis in (0, 1))
    if len(codebooks) > 1:
        raise ValueError(f"Every clip needs as many codebooks, on the axis before time, but they have {codebooks}.")
    if len(steps) > 1:
        raise ValueError(
            f"The clips have from {steps[0]} to {steps[-1]} steps of tokens. They must be of equal length, "
            "unless `time_bins` (--time-bins), such as 32, puts them on one grid."
        )
    return torch.stack([grid.to(grids[0].device) for grid in grids])


def _with_enough_positions(grids: Tensor, options: ConcentrationOptions) -> Tensor:
    options.top_of(grids.shape[1] * grids.shape[2])
    return grids


def checked_labels(labels: Any, count: int) -> np.ndarray:
    """(count,) int64, or an array of `str` objects."""
    labels = _as_array(labels)
    if labels.ndim > 1 or labels.size != count:
        raise ValueError(f"`labels` must have one entry for each of {count} clips, but is {labels.shape}.")
    return labels.reshape(count)


def _as_array(labels: Any) -> np.ndarray:
    if not isinstance(labels, Tensor):
        items = np.array(labels, dtype=object)
        is_text = [isinstance(item, str) for item in items.flat]
        if any(is_text):
            if not all(is_text):
                index = is_text.index(False)
                raise ValueError(
                    f"`labels` must be all strings or all integers, but labels[{index}] is {items.flat[index]!r}."
                )
            return np.array([comparable(str.__str__(item)) for item in items.flat], object).reshape(items.shape)
    return as_integers("labels", labels).numpy(force=True)


def pack_names(names: np.ndarray) -> Tensor:
    """States are tensors, so each name is a line of JSON, and several batches' or ranks' bytes can be joined."""
    return torch.frombuffer(bytearray("".join(f"{json.dumps(name)}\n" for name in names), "ascii"), dtype=torch.uint8)


def unpack_names(packed: Tensor) -> np.ndarray:
    return np.array([json.loads(line) for line in packed.numpy(force=True).tobytes().splitlines()], object)
