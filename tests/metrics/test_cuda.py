"""Every metric gives on a GPU what it gives on the CPU."""

import lightning
import pytest
import torch
from cases import CASES, fed
from seeded import noise
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MetricCollection

from earmetrics import (
    AudioBERTScore,
    EncodingThroughput,
    FrechetAudioDistance,
    Helicality,
    KernelAudioDistance,
    TokenConcentration,
    midi,
    notes,
)
from earmetrics.functional import audio_bert_score, bert_score, helicality, helicality_p_value

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("name", CASES)
def test_each_metric(name):
    case = CASES[name]
    metric = fed(case, [0]).cuda()
    metric.update(*(x.cuda() if isinstance(x, torch.Tensor) else x for x in case.batch(1)))
    assert all(part.is_cuda for parts in metric.metric_state.values() for part in parts)
    torch.testing.assert_close(metric.compute(), fed(case, [0, 1]).compute().cuda(), atol=1e-4, rtol=1e-4)
    assert type(metric.summary()) is type(fed(case, [0]).summary())


@pytest.mark.parametrize("name", ["toy_ast", "toy_speech", "toy_whisper"])
def test_networks_even_with_tf32_on(request, name):
    extractor = request.getfixturevalue(name)
    preds, target = [noise(9000), noise(170000, seed=1)], noise(2, 12000, seed=2)
    expected = audio_bert_score(preds, target, extractor=extractor).f1.mean().cuda()
    torch.set_float32_matmul_precision("high")
    try:
        for dtype, tolerance in ((torch.float32, 1e-4), (torch.bfloat16, 1e-2), (torch.float16, 1e-2)):
            value = AudioBERTScore(extractor, dtype=dtype).cuda()([x.cuda() for x in preds], target.cuda())
            torch.testing.assert_close(value, expected, atol=tolerance, rtol=0)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_cochlea_and_its_gradient():
    preds, target = noise(2, 9000).requires_grad_(), noise(2, 12000, seed=2)
    results = []
    for device in ("cpu", "cuda"):
        f1 = audio_bert_score(preds.to(device), target.to(device), extractor="cochlea", sample_rate=16000).f1
        results.append((f1.cpu(), *torch.autograd.grad(f1.sum(), preds)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-2)


def test_reference_arithmetic():
    tokens = noise(300, 48, seed=1), noise(280, 48, seed=2)
    expected = bert_score(*tokens, arithmetic="reference").precision.item()
    assert bert_score(*(x.cuda() for x in tokens), arithmetic="reference").precision.item() == pytest.approx(
        expected, abs=1e-3
    )


def test_helicality_of_audio_and_its_p_value(toy_speech):
    audio, walk = notes.additive(sample_rate=16000), noise(36, 3, 64).cumsum(0)
    expected = Helicality(toy_speech)(audio, range(48, 84)).item()
    assert Helicality(toy_speech).cuda()(audio.cuda(), range(48, 84)).item() == pytest.approx(expected, rel=1e-2)
    torch.testing.assert_close(
        helicality(walk.cuda(), bounds="jukebox-5b").cpu(), helicality(walk, bounds="jukebox-5b")
    )
    torch.testing.assert_close(helicality_p_value(walk.cuda()).cpu(), helicality_p_value(walk), atol=0.1, rtol=0)


def test_kmeans():
    labels = torch.arange(100) % 2
    metric = TokenConcentration(tokenizer="kmeans", sample_rate=8000).cuda()
    metric.update(torch.where(labels[:, None] == 1, noise(100, 2000).cumsum(1), noise(100, 2000)).cuda(), labels.cuda())
    assert metric.summary().accuracy == 1


def test_throughput_reports_the_gpu():
    model, ids = midi.MaskedNoteModel(midi.MidiBert("small")).cuda(), torch.zeros(8, 512, 4, dtype=torch.long).cuda()
    metric = EncodingThroughput().cuda()
    for _ in range(3):
        with metric.timing(ids):
            model(ids).loss.backward()
    assert 0 <= metric.summary().gpu_utilisation <= 1
    assert metric.summary().peak_memory_bytes == torch.cuda.max_memory_allocated()


class Trained(lightning.LightningModule):
    """Learns a filter through the loss, and logs the metrics of its output."""

    def __init__(self, extractor):
        super().__init__()
        self.filter, self.options = torch.nn.Linear(16, 16), {"extractor": extractor, "sample_rate": 16000}
        kinds = AudioBERTScore, FrechetAudioDistance, KernelAudioDistance
        self.metrics, self.heard = MetricCollection([kind(**self.options) for kind in kinds]), []

    def forward(self, clips):
        return self.filter(clips.unflatten(1, (-1, 16))).flatten(1)

    def training_step(self, batch, _):
        return (1 - audio_bert_score(self(batch[0]), batch[0], **self.options).f1).mean()

    def validation_step(self, batch, _):
        clips, ids = batch
        self.heard.append((self(clips).float().cpu(), clips.float().cpu()))
        self.metrics.update(self(clips), clips, ids=ids)
        self.log_dict(self.metrics)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


@pytest.mark.parametrize("name", ["cochlea", "toy_ast", "toy_whisper", "toy_speech"])
@pytest.mark.parametrize(
    "options",
    [
        {"precision": "16-mixed"},
        {"precision": "bf16-true"},
        {"deterministic": True},
        {"strategy": "ddp"},
        {"strategy": "fsdp"},
    ],
    ids=str,
)
def test_lightning_trains_on_the_loss_and_logs_the_values_of_the_cpu(request, name, options):
    module = Trained(request.getfixturevalue(name) if "toy" in name else name)
    before = module.filter.weight.detach().clone()
    clips = DataLoader(TensorDataset(noise(12, 8000).cumsum(1) / 20, torch.arange(12)), 4)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    trainer = lightning.Trainer(
        accelerator="cuda", devices=1, max_epochs=4, check_val_every_n_epoch=4, **quiet, **options
    )
    try:
        trainer.fit(module, clips, clips)
        assert "strategy" not in options or torch.distributed.get_backend() == "nccl"
        weight = trainer.strategy.lightning_module_state_dict()["filter.weight"]
    finally:
        torch.use_deterministic_algorithms(False)
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
    assert 0.01 < (weight.float().cpu() - before).abs().max() < 1
    expected = Trained(module.options["extractor"]).metrics(*map(torch.cat, zip(*module.heard, strict=True)))
    tolerance = 1e-2 if options.get("precision") == "bf16-true" else 1e-3  # Lightning rounds what it logs.
    logged = {key: value.item() for key, value in trainer.callback_metrics.items()}
    assert logged == pytest.approx({k: v.item() for k, v in expected.items()}, rel=tolerance, abs=1e-3)
