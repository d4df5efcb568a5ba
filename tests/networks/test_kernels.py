"""oneDNN's private operators against torch's public ones."""

import math

import pytest
import torch
from seeded import noise
from toys import load, tokens_of

from earmetrics import clear_cache
from earmetrics._networks import kernels


@pytest.fixture(autouse=True)
def _probe_afresh(monkeypatch):
    """The kernels are right on any x86 processor, although they win only on some."""
    monkeypatch.setattr(kernels, "_onednn_wins", lambda: torch.backends.cpu.get_cpu_capability().startswith("AVX"))
    kernels._onednn_has.cache_clear()
    yield
    kernels._onednn_has.cache_clear()
    clear_cache()


@pytest.mark.parametrize(("is_amd", "capability"), [(True, "AVX2"), (False, "AVX512")])
def test_the_kernels_run_only_where_they_win(monkeypatch, is_amd, capability):
    monkeypatch.undo()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"sse4a": is_amd})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    assert not kernels.pack_weight(noise(8, 8)).is_mkldnn


def removed(*_):
    raise AttributeError("'_OpNamespace' 'mkldnn' object has no attribute")


@pytest.mark.parametrize("change", [removed, lambda x, *_: x[:, :4]], ids=["removed", "wrong"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.2)])
def test_the_public_operators_take_over_and_agree(toy_ast, monkeypatch, change, dtype, tolerance):
    if not kernels._onednn_has(dtype):
        pytest.skip("this processor has only the public path")
    clips = [noise(80000), noise(4000, seed=1)]
    private = tokens_of(load(toy_ast, dtype=dtype), clips, ())
    clear_cache()
    kernels._onednn_has.cache_clear()
    monkeypatch.setattr(kernels, "_onednn_linear", change)
    assert not kernels._onednn_has(dtype)
    torch.testing.assert_close(tokens_of(load(toy_ast, dtype=dtype), clips, ()), private, atol=tolerance, rtol=0)


@pytest.mark.parametrize("shift", [0, 80, -80, 126, -130, 3000, -3000])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 0.01)])
def test_attention_is_softmax_however_far_the_scores_lie_from_zero(shift, dtype, tolerance):
    """wav2vec 2.0's last layer has scores of -25,000."""
    query, key, value = (5 * noise(2, 1300, 3, 8, seed=seed).to(dtype) for seed in range(3))
    key[..., 0], query[1, 7, 1, 0] = 1, shift
    scores = torch.einsum("bqhd,bkhd->bhqk", query.double(), key.double()) * math.log(2)
    scores[1, ..., 900:] = -math.inf
    weights = torch.softmax(scores, -1)
    expected = torch.einsum("bhqk,bkhd->bqhd", weights, value.double())
    torch.testing.assert_close(
        kernels.attention(query, key, value, [1300, 900]).double(), expected, atol=tolerance, rtol=0
    )
