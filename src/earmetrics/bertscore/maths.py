"""The scoring of AudioBERTScore, on tokens."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._networks.kernels import linear
from earmetrics._utils.precision import full_precision
from earmetrics._utils.ragged import budget
from earmetrics._utils.runtime import as_tensor, check_finite, float64_device
from earmetrics.checks import check_choice, check_number
from earmetrics.extractors.base import Tokens

Arithmetic = Literal["exact", "reference"]

_COPIES = 4  # Of a tile of cosines, which a p-norm holds at once.
_PADDING = -4.0  # Added to the cosines of padding, which then never match.
_INFINITE_P = 1e9  # From here on the p-norm is the maximum to float32's last digit.
_SMALLEST_COSINE = 1e-30


class Scores(NamedTuple):
    """Precision, recall and F1, each with one value per pair."""

    precision: Tensor
    recall: Tensor
    f1: Tensor


class Matches(NamedTuple):
    """For each token of one side: its best cosine (pairs, tokens), and its p-norms (pairs, powers, tokens)."""

    best: Tensor
    norms: Tensor


def bert_score(
    preds_tokens: Tensor,
    target_tokens: Tensor,
    *,
    p: float = 106.0,
    lam: float = -3.5,
    arithmetic: Arithmetic = "exact",
) -> Scores:
    """Score pairs of token sequences as in Kishi et al., "AudioBERTScore". Exact arithmetic is differentiable.

    Each token gets `lam * max + (1 - lam) * p-norm` of its cosines with the other side's tokens. Precision is the
    mean over generated tokens and recall the mean over reference tokens.

    Args:
        preds_tokens: Generated tokens, (tokens, dim) or (batch, tokens, dim).
        target_tokens: Reference tokens, likewise. Their number may differ.
        p: The power of the p-norm, from 1 to infinity.
        lam: The weight of the maximum.
        arithmetic: `"reference"` gives the authors' float32 result, underflow included.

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
    check_scoring(p, lam, arithmetic)
    preds, target = _checked_tokens(as_tensor(preds_tokens), as_tensor(target_tokens))
    powers = needed_powers(p, lam)
    with full_precision(preds.device):
        step = max(1, budget(preds.device) // (_COPIES * preds.shape[-2] * target.shape[-2]))
        sides = (x.reshape(-1, *x.shape[-2:]).split(step) for x in (preds, target))
        pairs = ([Tokens(x, x.new_ones(x.shape[:2]), [x.shape[1]]) for x in pair] for pair in zip(*sides, strict=True))
        terms = torch.cat([score_terms(a, b, powers, arithmetic) for a, b in pairs])
        return mix_terms(terms[:, :, 0].view(*preds.shape[:-2], 2, 2), lam, arithmetic)


def check_scoring(p: float, lam: float, arithmetic: str) -> None:
    check_number("p", p, 1, math.inf)
    check_number("lam", lam, -100, 100)
    check_choice("arithmetic", arithmetic, ("exact", "reference"))


def needed_powers(p: float, lam: float) -> list[float]:
    """With all the weight on the maximum, the p-norm need not be computed."""
    return [math.inf if lam == 1 else p]


def unit_length(tokens: Tensor) -> Tensor:
    """Scale each token to length one. A zero token stays zero, so its cosines are 0."""
    # Dividing by the largest entry first keeps the squares within float32's range.
    largest = tokens.detach().abs().amax(-1, keepdim=True)
    return F.normalize(tokens / largest.masked_fill(largest == 0, 1), dim=-1, eps=0.5)


def pair_size(tokens: int, dim: int) -> int:
    """The values that scoring holds for a pair whose longer clip has so many tokens."""
    return tokens * max(_COPIES * tokens, dim)


def score_terms(preds: Tokens, target: Tokens, powers: Sequence[float], arithmetic: Arithmetic) -> Tensor:
    """The weighted means that give the scores for any `lam`, as (pairs, side, power, term).

    The sides are generated and reference. The terms are the best cosine and the p-norm.
    """
    sides = []
    for tokens, (best, norms) in zip((preds, target), match_tokens(preds, target, powers, arithmetic), strict=True):
        terms, weights = torch.stack([best[:, None].expand_as(norms), norms], 2), tokens.weights[:, None, None]
        sides.append((terms * weights).sum(3) / weights.sum(3))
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


def match_tokens(preds: Tokens, target: Tokens, powers: Sequence[float], arithmetic: Arithmetic) -> list[Matches]:
    """Match tokens both ways, holding one tile of the cosine matrices at a time."""
    finite = [p for p in powers if p < _INFINITE_P]
    norm = _ReferenceNorm if arithmetic == "reference" else _ExactNorm
    # For each side and each block of its tokens: the best cosines so far, then a sum of powers for each p.
    totals: list[dict[int, list[Tensor]]] = [{}, {}]
    merges = [torch.maximum, *[norm.add] * len(finite)]
    for blocks, cosines in cosine_tiles(preds, target):
        logs = norm.prepare(cosines) if finite else cosines
        sums = [norm.sums(logs, p) for p in finite]
        for side, block in enumerate(blocks):
            found = [cosines.amax(-1 - side), *(both[side] for both in sums)]
            if earlier := totals[side].get(block):
                found = [merge(new, old) for merge, new, old in zip(merges, found, earlier, strict=True)]
            totals[side][block] = found

    def finish(side: int, others: Tokens) -> Matches:
        best, *sums = (torch.cat(blocks, 1) for blocks in zip(*totals[side].values(), strict=True))
        norms = {
            p: norm.root(total, (others.weights != 0).sum(1, keepdim=True).to(total), p).to(best)
            for p, total in zip(finite, sums, strict=True)
        }
        return Matches(best, torch.stack([norms.get(p, best) for p in powers], 1) * (best > 0)[:, None])

    return [finish(0, target), finish(1, preds)]


def cosine_tiles(preds: Tokens, target: Tokens) -> Iterator[tuple[tuple[int, int], Tensor]]:
    """Each tile's row and column among the tiles, and its (pairs, rows, columns) cosines."""
    size = math.isqrt(budget(preds.values.device) // _COPIES)
    sides = []
    for values, weights, counts in (preds, target):
        blocks = unit_length(values).split(size, 1)
        has_padding = min(counts) < values.shape[1]
        marks = ((weights == 0) * _PADDING).split(size, 1) if has_padding else [None] * len(blocks)
        sides.append(list(enumerate(zip(blocks, marks, strict=True))))
    for (row, (rows, row_marks)), (column, (columns, column_marks)) in product(*sides):
        cosines = linear(rows, columns[0]) if len(columns) == 1 else rows @ columns.mT
        if row_marks is not None:
            cosines += row_marks[:, :, None]
        if column_marks is not None:
            cosines += column_marks[:, None]
        yield (row, column), cosines


class _ExactNorm:
    """Sums of powers kept as logarithms, which cannot underflow."""

    add = staticmethod(torch.logaddexp)

    @staticmethod
    def prepare(cosines: Tensor) -> Tensor:
        return cosines.clamp(_SMALLEST_COSINE, 1).log_()

    @staticmethod
    def sums(logs: Tensor, p: float) -> list[Tensor]:
        sums = []
        for axis in (-1, -2):
            peak = logs.detach().amax(axis, keepdim=True)
            # The floor is far below float32's resolution, and keeps `exp2` off slow subnormal numbers.
            powers = (logs - peak).mul_(p / math.log(2)).clamp_(min=-86).exp2_()
            sums.append(powers.sum(axis).log() + p * peak.squeeze(axis))
        return sums

    @staticmethod
    def root(total: Tensor, count: Tensor, p: float) -> Tensor:
        return ((total - count.log()) / p).exp()


class _ReferenceNorm:
    """Float32's underflow, played out in float64 so that it does not depend on how hardware treats subnormals."""

    add = staticmethod(torch.add)

    @staticmethod
    def prepare(cosines: Tensor) -> Tensor:
        return cosines.detach().to(float64_device(cosines.device)).double().clamp(0, 1).log_()

    @staticmethod
    def sums(logs: Tensor, p: float) -> list[Tensor]:
        # Counted in float32's smallest step, 2 ** -149, underflow is rounding to an integer.
        steps = (logs * p).clamp_(min=-120).exp_().mul_(2.0**149).round_()
        return [steps.sum(-1), steps.sum(-2)]

    @staticmethod
    def root(total: Tensor, count: Tensor, p: float) -> Tensor:
        return ((total / count).round() * 2.0**-149) ** (1 / p)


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
