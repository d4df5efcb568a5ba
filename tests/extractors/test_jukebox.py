"""The four priors at toy size, against jukebox-infer's own forward pass."""

import pytest
import torch
from toys import load, tokens_of

from earmetrics.checks import WeightsError
from earmetrics.extractors.jukebox import PRIORS, import_library

hparams = pytest.importorskip("jukebox_infer.hparams")

VQVAE = {"width": 4, "depth": 1, "emb_width": 8, "l_bins": 64}
PRIOR = {"n_ctx": 128, "prior_width": 32, "prior_depth": 3, "heads": 2, "blocks": 8, "cond_width": 8, "cond_depth": 1}


def tone(hertz, samples):
    return torch.sin(2 * torch.pi * hertz * torch.arange(samples) / 44100)


@pytest.mark.parametrize("name", PRIORS)
@torch.no_grad()
def test_states_match_the_library_and_follow_the_audio(name, tmp_path, monkeypatch):
    from jukebox_infer.make_models import make_prior, make_vqvae

    import_library()
    assert not hasattr(torch.jit, "script")
    preset, file = PRIORS[name]
    lyrics = {"n_tokens": 16, "prior_depth": 48} if "lyrics" in name else {}
    for key, toy in (("vqvae", VQVAE), (preset, {**PRIOR, **lyrics, "init_scale": 1})):
        monkeypatch.setitem(hparams.HPARAMS_REGISTRY, key, hparams.Hyperparams(hparams.HPARAMS_REGISTRY[key] | toy))
    torch.manual_seed(0)
    vqvae = make_vqvae(hparams.setup_hparams("vqvae", {"sample_length": 2**20, "restore_vqvae": ""}), "cpu")
    prior = make_prior(hparams.setup_hparams(preset, {"restore_prior": ""}), vqvae, "cpu")
    samples = int(prior.sample_length)
    for encoder, level in zip(vqvae.encoders, vqvae.bottleneck.level_blocks, strict=True):
        outputs = encoder(torch.cat([tone(hertz, 8192) for hertz in (131, 440, 880)])[None, None])[-1][0].T
        level.k.copy_(outputs[torch.randperm(len(outputs))[:64]])
    for path, module in ((tmp_path / "5b/vqvae.pth.tar", vqvae), (tmp_path / file, prior)):
        with pytest.raises(WeightsError, match="is missing"):
            load(name, tmp_path)
        path.parent.mkdir(exist_ok=True)
        torch.save({"model": {f"module.{key}": value for key, value in module.state_dict().items()}}, path)

    extractor = load(name, tmp_path)
    low, high, short = tokens_of(extractor, [tone(131, samples), tone(440, samples), tone(131, samples // 2)], ())

    expected = []
    for block in prior.prior.transformer._attn_mods:
        block.register_forward_hook(lambda _, __, output: expected.append(output[0, -128:]))
    monkeypatch.setattr(torch.cuda, "LongTensor", torch.LongTensor)  # The library asserts CUDA tensors.
    labels = torch.tensor([[2_734_080, 0, samples, 0, 0] + [-1] * (prior.y_emb.max_bow_genre_size - 1)])
    labels = torch.cat([labels, torch.zeros(1, prior.n_tokens, dtype=torch.long)], 1)
    codes = vqvae.encode(tone(131, samples)[None, :, None])
    prior.z_forward(codes[prior.level], codes[prior.level + 1 :], labels)

    assert len(low) == len(expected) == (48 if lyrics else 3)
    for number, state in enumerate(expected, 1):
        torch.testing.assert_close(low[number], state, atol=1e-4, rtol=1e-4)
        assert (low[number].mean(0) - high[number].mean(0)).abs().max() > 1e-3
        assert len(short[number]) == 64
