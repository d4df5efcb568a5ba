import math

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from seeded import draw, known, noise

from earmetrics.functional import bert_score

KNOWN = known("audio-extractors")


def known_tokens(name):
    case = KNOWN["scoring"][name]
    reference, generated = draw(f"{name}.ref", case["reference_shape"]), draw(f"{name}.gen", case["generated_shape"])
    rows = np.arange(len(generated))
    generated += np.array(case["mix"])[rows % len(case["mix"]), None] * reference[rows % len(reference)]
    pair = generated + case["generated_offset"], reference + case["reference_offset"]
    return [torch.from_numpy(tokens).float() for tokens in pair]


def formula(preds, target, p, lam):
    """The paper's formula in float64."""
    a, b = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (preds.double().numpy(), target.double().numpy()))
    sides = []
    for cosines in (a @ b.T, b @ a.T):
        norm = best = cosines.max(1)
        if p < math.inf:
            norm = np.exp((logsumexp(p * np.log(cosines.clip(1e-300)), axis=1) - np.log(cosines.shape[1])) / p)
        sides.append((lam * best + (1 - lam) * norm).mean())
    return *sides, 2 * sides[0] * sides[1] / sum(sides)


@pytest.mark.parametrize("setting", KNOWN["settings"])
@pytest.mark.parametrize("name", [name for name in KNOWN["scoring"] if name != "all_negative"])
def test_default_gives_the_authors_float64_result(name, setting):
    expected = KNOWN["scoring"][name]["scores"][setting]["float64"]
    assert bert_score(*known_tokens(name), **KNOWN["settings"][setting]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("flush", [False, True])
@pytest.mark.parametrize("setting", KNOWN["settings"])
@pytest.mark.parametrize("name", KNOWN["scoring"])
def test_reference_gives_the_authors_float32_result_however_subnormals_are_treated(name, setting, flush):
    torch.set_flush_denormal(flush)
    try:
        scores = bert_score(*known_tokens(name), **KNOWN["settings"][setting], arithmetic="reference")
    finally:
        torch.set_flush_denormal(False)
    assert scores == pytest.approx(KNOWN["scoring"][name]["scores"][setting]["float32"], abs=1e-5)


@pytest.mark.parametrize("p", [1, 1.5, 2, 17, 106, 1e3, 1e5, 1e8, 1e12, 1e300, math.inf])
@pytest.mark.parametrize("lam", [-3.5, 0, 0.4, 1])
def test_agrees_with_the_formula_for_any_p(p, lam):
    preds, target = noise(70, 24, seed=1) + 0.03, noise(90, 24, seed=2) + 0.03
    precision, recall, f1 = formula(preds, target, p, lam)
    expected = precision, recall, f1 if min(precision, recall) > 0 else 0
    assert bert_score(preds, target, p=p, lam=lam) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("lam", "precision"), [(-3.5, 0), (0, 0), (1, -0.744764)])
def test_opposed_tokens_score_zero(lam, precision):
    scores = bert_score(*known_tokens("all_negative"), lam=lam)
    assert (scores.precision, scores.f1) == pytest.approx((precision, 0), abs=1e-6)


@pytest.mark.parametrize("arithmetic", ["exact", "reference"])
def test_tiling_and_batching_change_nothing(monkeypatch, arithmetic):
    preds, target = noise(5, 45, 8, seed=1), noise(5, 37, 8, seed=2)
    whole = torch.stack(bert_score(preds, target, arithmetic=arithmetic), 1)
    monkeypatch.setattr("earmetrics.bertscore.maths.budget", lambda _: 4 * 16**2)
    for k in range(5):
        assert bert_score(preds[k], target[k], arithmetic=arithmetic) == pytest.approx(whole[k].tolist(), abs=1e-5)
    torch.testing.assert_close(torch.stack(bert_score(preds, target, arithmetic=arithmetic), 1), whole)


@pytest.mark.parametrize("seed", range(5))
def test_symmetry_and_invariance_to_order_and_scale(seed):
    preds, target = noise(20, 8, seed=seed), noise(30, 8, seed=seed + 10)
    precision, recall, f1 = map(float, bert_score(preds, target))
    assert bert_score(1e30 * target.flip(0), 1e-30 * preds) == pytest.approx((recall, precision, f1), abs=1e-5)


def test_gradients_are_right_and_finite():
    preds, target = noise(4, 5, seed=1).double().requires_grad_(), noise(6, 5, seed=2).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda a, b: bert_score(a, b, p=7.0, lam=-0.5).f1, (preds, target))
    for generated, reference in map(known_tokens, ["large_low", "all_negative"]):
        generated[0] = 0
        bert_score(generated.requires_grad_(), reference).f1.backward()
        assert generated.grad.isfinite().all()


def test_half_precision_tokens_are_scored_in_float32():
    preds, target = noise(20, 8, seed=1).bfloat16(), noise(30, 8, seed=2).bfloat16()
    with torch.autocast("cpu"):
        assert bert_score(preds, target) == pytest.approx(formula(preds, target, 106, -3.5), abs=1e-5)


@pytest.mark.parametrize(
    ("preds", "target", "options", "message"),
    [
        (torch.ones(2, 3), torch.ones(2, 4), {}, "same batch and dim"),
        (torch.ones(2, 2, 3), torch.ones(3, 2, 3), {}, "same batch and dim"),
        (torch.ones(0, 3), torch.ones(2, 3), {}, "empty"),
        (torch.ones(2, 3), torch.full((2, 3), math.nan), {}, "`target_tokens` has a NaN"),
        (torch.ones(2, 3), torch.ones(2, 3), {"p": 0.5}, "`p` must"),
        (torch.ones(2, 3), torch.ones(2, 3), {"lam": math.nan}, "`lam` must"),
    ],
)
def test_bad_input(preds, target, options, message):
    with pytest.raises(ValueError, match=message):
        bert_score(preds, target, **options)
