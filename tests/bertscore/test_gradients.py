"""`1 - f1` as a loss."""

import loss as example
import pytest
import torch
from seeded import frames, noise
from torch import nn
from toys import save_speech_model

from earmetrics import AudioBERTScore, Probe, embed
from earmetrics.functional import audio_bert_score


def convolution():
    torch.manual_seed(0)
    return nn.Sequential(nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 8, 64, 32), nn.Tanh())


@pytest.mark.parametrize("name", ["cochlea", "toy_ast", "openai/whisper-tiny", "toy_speech", "stable", "probe"])
def test_gradients_match_finite_differences(request, name, tmp_path):
    extractor = request.getfixturevalue(name) if name.startswith("toy") else name
    if name == "stable":
        extractor = save_speech_model(tmp_path, "Wav2Vec2", do_stable_layer_norm=True, feat_extract_norm="layer")
    if name == "probe":
        extractor = Probe(convolution(), ["2"], feature_axis=1)
    reference = noise(6000, seed=1) * torch.linspace(0.2, 2, 6000)

    def score(stereo):
        return audio_bert_score([stereo], reference, extractor=extractor, sample_rate=22050).f1.double().sum()

    generated = (reference + noise(2, 6000, seed=2)).requires_grad_()
    (gradient,) = torch.autograd.grad(score(generated), generated)
    with torch.no_grad():
        assert score(generated) == pytest.approx(score(generated.detach()).item())
        for direction in (gradient, gradient * (noise(6000, seed=3) > 0)):
            step = 2e-3 * direction / direction.norm()
            slope = (score(generated + step) - score(generated - step)) / 2
            assert slope.item() == pytest.approx((gradient * step).sum().item(), rel=0.05)


def test_equal_clips_each_get_their_gradient_and_so_does_a_reference(toy_speech):
    preds, target = noise(1, 2000).repeat(2, 1).requires_grad_(), noise(2, 2000, seed=1).requires_grad_()
    audio_bert_score(preds.detach(), target.detach(), extractor=toy_speech)  # Fills the caches.
    for _ in range(2):
        audio_bert_score(preds, target, extractor=toy_speech).f1.sum().backward()
    assert (torch.cat([preds.grad, target.grad]).norm(dim=1) > 0).all()


def test_the_users_network_stays_frozen_wherever_it_is_kept():
    model, preds = convolution(), noise(2000).requires_grad_()
    for extractor in (Probe(model, ["2"], feature_axis=1), lambda x: model(x).mT):
        audio_bert_score(preds, noise(2000, seed=1), extractor=extractor).f1.backward()
    assert preds.grad.norm() > 0
    assert [(weight.grad, weight.requires_grad) for weight in model.parameters()] == [(None, True)] * 2


def test_silence_has_a_finite_gradient():
    preds = torch.stack([torch.zeros(4000), noise(4000) * (torch.arange(4000) < 1000)]).requires_grad_()
    audio_bert_score(preds, noise(2, 4000, seed=1), extractor="cochlea", sample_rate=16000).f1.sum().backward()
    assert preds.grad.isfinite().all()


def test_what_cannot_pass_a_gradient_raises(tmp_path):
    preds, target = noise(2000).requires_grad_(), noise(2000, seed=1)
    for options in (
        {"extractor": save_speech_model(tmp_path, "WavLM")},
        {"extractor": lambda x: frames(x.detach())},
        {"extractor": frames, "arithmetic": "reference", "lam": 0},
    ):
        with pytest.raises(ValueError, match="No gradient"):
            audio_bert_score(preds, target, **options)
        with torch.no_grad():
            assert AudioBERTScore(**options)(preds, target) == audio_bert_score(preds, target, **options).f1
        assert not AudioBERTScore(**options)(preds, target).requires_grad


def test_equal_clips_get_tokens_of_their_own():
    first, second = embed(noise(1, 160).repeat(2, 1), frames)
    assert not torch.equal(first.add_(1), second)


def test_embed_passes_gradients():
    audio = noise(160).requires_grad_()
    embed(audio, frames)[0].sum().backward()
    assert torch.equal(audio.grad, torch.ones(160))


def test_the_example_raises_the_score():
    scores = example.main(steps=40)
    assert scores[0] < 0.9 < 0.97 < scores[-1]
