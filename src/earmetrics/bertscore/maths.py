"""The scoring of AudioBERTScore, on tokens."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._networks.kernels import linear
from earmetrics._utils.precision import full_precision
from earmetrics._utils.ragged import budget
from earmetrics._utils.runtime import as_tensor, check_finite, float64_device
from earmetrics.bertscore.ordering import NO_MATCH, Grid, Matching, charge, shortfalls_in_order, window_costs
from earmetrics.checks import check_choice, check_number
from earmetrics.extractors.base import Tokens

Arithmetic = Literal["exact", "reference"]

_COPIES = 4  # Of the cosines, which a p-norm holds at once.
_LEAST_ROWS = 128  # With fewer, a product waits for memory.
_INFINITE_P = 1e9  # From here on the p-norm is the maximum to float32's last digit.
_SMALLEST_COSINE = 1e-30


class Scores(NamedTuple):
    """Precision, recall and F1, each with one value per pair."""

    precision: Tensor
    recall: Tensor
    f1: Tensor


class Matches(NamedTuple):
    """What one side's tokens found among the other's.

    Attributes:
        best: Each one's best cosine, (pairs, tokens).
        norms: Its p-norms, (pairs, powers, tokens).
        weights: Its weight.
        shortfalls: Under ordered matching, the weighted cosine that each block of tokens loses by keeping to the order.
    """

    best: Tensor
    norms: Tensor
    weights: Tensor
    shortfalls: Tensor | None


def bert_score(
    preds_tokens: Tensor,
    target_tokens: Tensor,
    *,
    p: float = 106.0,
    lam: float = -3.5,
    arithmetic: Arithmetic = "exact",
    matching: Matching | None = None,
) -> Scores:
    """Score pairs of token sequences as Kishi et al. do: see `AudioBERTScore`. Exact arithmetic is differentiable.

    Each token gets `lam * max + (1 - lam) * p-norm` of its cosines with the other side's tokens. Precision is the
    mean over generated tokens and recall the mean over reference tokens.

    Args:
        preds_tokens: Generated tokens, (tokens, dim) or (batch, tokens, dim).
        target_tokens: Reference tokens, likewise. Their number may differ.
        p: The power of the p-norm, from 1 to infinity.
        lam: The weight of the maximum.
        arithmetic: `"reference"` gives the authors' float32 result, underflow included.
        matching: `"ordered"` charges for repeats, omissions and rearrangement. The default is the paper's, `"any"`.

    Returns:
        Scalars for one pair, or (batch,) tensors. They are float32, or float64 for float64 tokens.

    Raises:
        ValueError: For an option out of range, or tokens that are misshapen, empty or not finite.

    Examples:
        >>> import torch
        >>> scores = bert_score(torch.eye(2)[:1], torch.eye(2), lam=1.0)
        >>> scores.precision, scores.recall
        (tensor(1.), tensor(0.5000))
    """
    check_scoring(p, lam, arithmetic, matching)
    preds, target = _checked_tokens(as_tensor(preds_tokens), as_tensor(target_tokens))
    powers = needed_powers(p, lam)
    with full_precision(preds.device):
        step = max(1, budget(preds.device) // (_COPIES * preds.shape[-2] * target.shape[-2]))
        sides = (x.reshape(-1, *x.shape[-2:]).split(step) for x in (preds, target))
        pairs = ([Tokens(x, x.new_ones(x.shape[:2]), [x.shape[1]]) for x in pair] for pair in zip(*sides, strict=True))
        terms = torch.cat([score_terms(a, b, powers, arithmetic, Grid(matching == "ordered")) for a, b in pairs])
        return mix_terms(terms[:, :, 0].view(*preds.shape[:-2], 2, 2), lam, arithmetic)


def check_scoring(p: float, lam: float, arithmetic: str, matching: str | None = None) -> None:
    check_choice("matching", matching, ("ordered", "any", None))
    check_number("p", p, 1, math.inf)
    check_number("lam", lam, -100, 100)
    check_choice("arithmetic", arithmetic, ("exact", "reference"))


def needed_powers(p: float, lam: float) -> list[float]:
    """With all the weight on the maximum, the p-norm need not be computed."""
    return [math.inf if lam == 1 else p]


def unit_length(tokens: Tensor) -> Tensor:
    """Scale each token to length one. A zero token stays zero, so its cosines are 0."""
    # Dividing by the largest entry first keeps the squares within float32's range.
    largest = tokens.detach().amax(-1, keepdim=True).maximum(-tokens.detach().amin(-1, keepdim=True))
    return F.normalize(tokens / largest.masked_fill(largest == 0, 1), dim=-1, eps=0.5)


def pair_size(tokens: int, dim: int, grid: Grid) -> float:
    """The values that scoring holds, by the longer clip's tokens. A pair with a grid of its own is alone."""
    return tokens * max(_COPIES * tokens / grid.stride, 2 * dim) if grid.for_length(tokens) == grid else math.inf


def score_terms(preds: Tokens, target: Tokens, powers: Sequence[float], arithmetic: Arithmetic, grid: Grid) -> Tensor:
    """The weighted means that give the scores for any `lam`, as (pairs, side, power, term).

    The sides are generated and reference. The terms are the best cosine and the p-norm, each less any charge for order.
    """
    sides = []
    for best, norms, weights, shortfalls in match_tokens(preds, target, powers, arithmetic, grid):
        shares = weights / weights.sum(1, keepdim=True)
        means = (torch.cat([best[:, None], norms], 1) * shares[:, None]).sum(2)
        if shortfalls is not None:
            means = means - charge(shortfalls.sum(1) / weights.sum(1), means[:, 0])[:, None]
        sides.append(torch.stack([means[:, :1].expand(-1, len(powers)), means[:, 1:]], 2))
    return torch.stack(sides, 1)


def mix_terms(terms: Tensor, lam: float, arithmetic: Arithmetic, contrast: float = 1) -> Scores:
    """Scores from the (..., side, term) means of one power."""
    best, norm = terms.unbind(-1)
    if lam < 0 and arithmetic == "exact":
        best = best.clamp(min=0)  # Or a clip would gain by opposing the whole other side.
    mixed = lam * best + (1 - lam) * norm
    precision, recall = (mixed if contrast == 1 else mixed.clamp(min=0) ** contrast).unbind(-1)
    if arithmetic == "reference":
        return Scores(precision, recall, 2 * precision * recall / (precision + recall + 1e-8))
    undefined = (precision <= 0) | (recall <= 0)
    f1 = 2 * precision * recall / (precision + recall).masked_fill(undefined, 1)
    return Scores(precision, recall, f1.masked_fill(undefined, 0))


def match_tokens(
    preds: Tokens, target: Tokens, powers: Sequence[float], arithmetic: Arithmetic, grid: Grid
) -> Iterator[Matches]:
    """The matches of the generated tokens, and then of the reference's. Few rows of cosines are held at a time."""
    grid = grid.for_length(max(*preds.counts, *target.counts))
    sides = [side._replace(values=unit_length(side.values)) for side in (preds, target)]
    norm = _reference_norms if arithmetic == "reference" else _exact_norms
    for own, other in (sides, sides[::-1]):
        values, weights = own.values[:, :: grid.stride], own.weights[:, :: grid.stride]
        is_real = other.weights[:, None] != 0
        rows = max(_LEAST_ROWS, budget(values.device) // (_COPIES * other.weights.numel()))
        rows = math.ceil(rows / grid.block) * grid.block
        parts = []
        for queries, own_weights in zip(values.split(rows, 1), weights.split(rows, 1), strict=True):
            cosines = linear(queries, other.values[0]) if len(queries) == 1 else queries @ other.values.mT
            if min(other.counts) < cosines.shape[2]:
                cosines += ~is_real * NO_MATCH
            best = cosines.amax(2)
            costs = window_costs(cosines, best, own_weights, grid) if grid.is_ordered else best
            best = _peaks(cosines) if grid.overlap else best
            finite = norm(cosines, [p for p in powers if p < _INFINITE_P], is_real)
            norms = torch.stack([next(finite).to(best) if p < _INFINITE_P else best for p in powers], 1)
            parts.append((best, norms * (best > 0)[:, None], costs))
        best, norms, costs = (
            torch.cat(part, axis) for part, axis in zip(zip(*parts, strict=True), (1, 2, 1), strict=True)
        )
        yield Matches(best, norms, weights, shortfalls_in_order(costs, weights, grid) if grid.is_ordered else None)


def _peaks(cosines: Tensor) -> Tensor:
    """The top of a parabola through each row's best cosine and its neighbours, as a delay may fall between tokens."""
    places = cosines.max(2, keepdim=True).indices + torch.arange(-1, 2, device=cosines.device)
    before, best, after = cosines.gather(2, places.clamp(0, cosines.shape[2] - 1)).unbind(2)
    is_inside = (places[..., 2] < cosines.shape[2]) & (places[..., 0] >= 0) & (after > -2)
    return (best + is_inside * (after - before).square() / (8 * (2 * best - before - after) + 1e-6)).clamp(max=1)


def _exact_norms(cosines: Tensor, powers: Sequence[float], is_real: Tensor) -> Iterator[Tensor]:
    """Each row's p-norms, relative to its peak so that nothing underflows."""
    logs = cosines.clamp(_SMALLEST_COSINE, 1).log_()
    peak = logs.detach().amax(2, keepdim=True)
    for p in powers:
        # The floor is far below float32's resolution, and keeps `exp2` off slow subnormal numbers.
        total = (logs - peak).mul_(p / math.log(2)).clamp_(min=-86).exp2_().sum(2)
        yield ((total / is_real.sum(2)).log() / p + peak[..., 0]).exp()


def _reference_norms(cosines: Tensor, powers: Sequence[float], is_real: Tensor) -> Iterator[Tensor]:
    """Float32's underflow, played out in float64 so that it does not depend on how hardware treats subnormals."""
    logs = cosines.detach().to(float64_device(cosines.device)).double().clamp(0, 1).log_()
    for p in powers:
        # Counted in float32's smallest step, 2 ** -149, underflow is rounding to an integer.
        steps = (logs * p).clamp_(min=-120).exp_().mul_(2.0**149).round_().sum(2)
        yield ((steps / is_real.sum(2).to(steps.device)).round() * 2.0**-149) ** (1 / p)


def _checked_tokens(preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    same_layout = preds.ndim == target.ndim and preds.shape[:-2] == target.shape[:-2]
    if preds.ndim not in (2, 3) or not same_layout or preds.shape[-1] != target.shape[-1]:
        raise ValueError(
            "Tokens must be (tokens, dim) or (batch, tokens, dim), with the same batch and dim on both sides, "
            f"but got {tuple(preds.shape)} and {tuple(target.shape)}."
        )
    dtype = torch.float64 if torch.float64 in (preds.dtype, target.dtype) else torch.float32
    preds, target = preds.to(dtype), target.to(dtype)
    check_finite("preds_tokens", preds)
    check_finite("target_tokens", target)
    return preds, target
