"""The scoring of AudioBERTScore, on tokens."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._networks.kernels import linear
from earmetrics._utils.precision import full_precision
from earmetrics._utils.runtime import as_tensor, check_finite, float64_device
from earmetrics.checks import check_choice, check_number

Arithmetic = Literal["exact", "reference"]

_CPU_TILE, _ACCELERATOR_TILE = 1280, 8192
_INFINITE_P = 1e9  # From here on the p-norm is the maximum to float32's last digit.
_SMALLEST_COSINE = 1e-30


class Scores(NamedTuple):
    """Precision, recall and F1, each with one value per pair."""

    precision: Tensor
    recall: Tensor
    f1: Tensor


class Matches(NamedTuple):
    """For each token of one side: its best cosine (..., tokens), and its p-norms (..., powers, tokens)."""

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
    """Score pairs of token sequences as Kishi et al. do. Exact arithmetic is differentiable.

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
        if preds.ndim == 2:
            terms = score_terms(unit_length(preds), unit_length(target), powers, arithmetic)
        else:
            step = max(1, _tile(preds.device) ** 2 // (4 * preds.shape[1] * target.shape[1]))
            chunks = zip(preds.split(step), target.split(step), strict=True)
            terms = torch.cat([score_terms(unit_length(a), unit_length(b), powers, arithmetic) for a, b in chunks])
        return mix_terms(terms[..., 0, :], lam, arithmetic)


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


def score_terms(
    preds: Tensor,
    target: Tensor,
    powers: Sequence[float],
    arithmetic: Arithmetic,
    importance: Callable[[Tensor], Tensor | None] = lambda _: None,
) -> Tensor:
    """The means that give the scores of unit-length tokens for any `lam`, as (..., side, power, term).

    The sides are generated and reference. The terms are the best cosine and the p-norm. `importance` may weight the
    tokens, as inverse document frequency does in BERTScore.
    """
    sides = []
    for tokens, (best, norms) in zip((preds, target), match_tokens(preds, target, powers, arithmetic), strict=True):
        terms = torch.stack(torch.broadcast_tensors(best.unsqueeze(-2), norms), -2)
        weights = importance(tokens)
        sides.append(terms.mean(-1) if weights is None else (terms * weights).sum(-1) / weights.sum())
    return torch.stack(sides, -3)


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
    preds: Tensor, target: Tensor, powers: Sequence[float], arithmetic: Arithmetic
) -> tuple[Matches, Matches]:
    """Match unit-length tokens both ways, holding one tile of the cosine matrix at a time."""
    finite = [p for p in powers if p < _INFINITE_P]
    norm = _ReferenceNorm if arithmetic == "reference" else _ExactNorm
    # For each side and each block of its tokens: the best cosines so far, then a sum of powers for each p.
    totals: list[dict[int, list[Tensor]]] = [{}, {}]
    merges = [torch.maximum, *[norm.add] * len(finite)]
    for row, rows in enumerate(preds.split(_tile(preds.device), -2)):
        for column, columns in enumerate(target.split(_tile(preds.device), -2)):
            cosines = _cosines(rows, columns)
            logs = norm.prepare(cosines) if finite else cosines
            sums = [norm.sums(logs, p) for p in finite]
            for side, block in enumerate((row, column)):
                found = [cosines.amax(-1 - side), *(both[side] for both in sums)]
                if earlier := totals[side].get(block):
                    found = [merge(new, old) for merge, new, old in zip(merges, found, earlier, strict=True)]
                totals[side][block] = found

    def finish(side: int, others: int) -> Matches:
        best, *sums = (torch.cat(blocks, -1) for blocks in zip(*totals[side].values(), strict=True))
        norms = {p: norm.root(total, others, p).to(best) for p, total in zip(finite, sums, strict=True)}
        stacked = torch.stack([norms.get(p, best) for p in powers], -2)
        return Matches(best, stacked * (best > 0).unsqueeze(-2))

    return finish(0, target.shape[-2]), finish(1, preds.shape[-2])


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
    def root(total: Tensor, count: int, p: float) -> Tensor:
        return ((total - math.log(count)) / p).exp()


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
    def root(total: Tensor, count: int, p: float) -> Tensor:
        return ((total / count).round() * 2.0**-149) ** (1 / p)


def _cosines(rows: Tensor, columns: Tensor) -> Tensor:
    if columns.shape[:-2].numel() == 1:
        return linear(rows, columns.reshape(columns.shape[-2:]))
    return rows @ columns.mT


def _tile(device: torch.device) -> int:
    return _CPU_TILE if device.type == "cpu" else _ACCELERATOR_TILE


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
