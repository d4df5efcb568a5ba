"""Every form in which users bring tokens, as one (clips, codebooks, time) tensor."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from earmetrics._utils.runtime import as_integers
from earmetrics.concentration.options import ConcentrationOptions


def token_grids(tokens: Any, lengths: Any, options: ConcentrationOptions) -> Tensor:
    """From a (clips, time) or (clips, codebooks, time) batch, which may be padded, or from a list of clips."""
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
