"""oneDNN's private operators against torch's public ones."""

import pytest
import torch
from seeded import noise
from toys import load

from earmetrics import clear_cache
from earmetrics._networks import kernels


@pytest.fixture(autouse=True)
def _probe_afresh():
    kernels._onednn_has.cache_clear()
    yield
    kernels._onednn_has.cache_clear()
    clear_cache()


def removed(*_):
    raise AttributeError("'_OpNamespace' 'mkldnn' object has no attribute")


@pytest.mark.parametrize("change", [removed, lambda x, *_: x[:, :4]], ids=["removed", "wrong"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.2)])
def test_the_public_operators_take_over_and_agree(toy_ast, monkeypatch, change, dtype, tolerance):
    if not kernels._onednn_has(dtype):
        pytest.skip("this processor has only the public path")
    clips = [noise(80000), noise(4000, seed=1)]
    private = load(toy_ast, dtype=dtype).embed(clips, ())
    clear_cache()
    kernels._onednn_has.cache_clear()
    monkeypatch.setattr(kernels, "_onednn_linear", change)
    assert not kernels._onednn_has(dtype)
    torch.testing.assert_close(load(toy_ast, dtype=dtype).embed(clips, ()), private, atol=tolerance, rtol=0)
