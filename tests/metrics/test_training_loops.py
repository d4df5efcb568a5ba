"""The examples, and what a Lightning run must be able to count on."""

import demo
import lightning
import lightning_loop
import plain_loop
import pytest
import torch
from autoencoder import tones
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

from earmetrics import AudioBERTScore, Helicality, Probe, TokenConcentration

pytestmark = pytest.mark.filterwarnings("ignore:.*(many workers|is NaN|LeafSpec|not empty)")
PITCHES = range(60, 70)


class WithoutMetrics(lightning_loop.Codec):
    def __init__(self):
        lightning.LightningModule.__init__(self)
        self.model = lightning_loop.Autoencoder()

    def validation_step(self, *_):
        pass


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    return lightning.Trainer(**quiet, **{"max_epochs": 2, "enable_checkpointing": "callbacks" in options, **options})


def loaders():
    return DataLoader(tones(pitches=PITCHES), 5, shuffle=True), DataLoader(tones((2, 5), PITCHES), 3)


def by_hand(model, data, extractor, dtype=torch.float32):
    clips, pitch, timbre = data.tensors
    clips = clips.to(dtype)
    with torch.no_grad():
        generated = torch.cat([model.eval()(batch) for batch in clips.split(3)])
    return {
        "f1": AudioBERTScore(extractor)(generated, clips).item(),
        "helicality": Helicality(Probe(model, ["encoder.1", "encoder.4"], feature_axis=1))(clips, pitch).item(),
        "concentration": TokenConcentration(top_k=8, tokenizer=model.codes)(clips, timbre).item(),
    }


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "bf16-true"])
def test_logged_values_are_those_of_the_last_epoch_alone(toy_speech, precision):
    lightning.seed_everything(0)
    module, run, (training, validation) = lightning_loop.Codec(toy_speech), trainer(precision=precision), loaders()
    run.fit(module, training, validation)
    logged = {name: value.item() for name, value in run.callback_metrics.items()}
    assert run.validate(module, validation, verbose=False)[0] == pytest.approx(logged)
    with torch.autocast("cpu", enabled=precision == "bf16-mixed"):
        expected = by_hand(module.model, validation.dataset, toy_speech, next(module.parameters()).dtype)
    # Lightning keeps logged values in the default dtype.
    assert {name: logged[name] for name in expected} == pytest.approx(
        expected, rel=1e-2 if "true" in precision[4:] else 1e-4
    )


def test_metrics_change_neither_the_checkpoint_nor_the_training(toy_speech):
    states = []
    for make in (WithoutMetrics, lambda: lightning_loop.Codec(toy_speech)):
        lightning.seed_everything(0)
        module = make()
        trainer().fit(module, *loaders())
        states.append((module.state_dict(), torch.rand(4)))
    torch.testing.assert_close(*states, atol=0, rtol=0)


def test_several_dataloaders_stay_apart_and_three_scores_cost_one_pass(toy_speech, embedded):
    lightning.seed_everything(1)
    module, sets = lightning_loop.Codec(toy_speech, loaders=2), [tones((2, 5), PITCHES), tones((3, 4), range(70, 80))]
    logged = trainer().validate(module, [DataLoader(data, 3) for data in sets], verbose=False)
    assert len(embedded) == 40 * (2 + 1)  # Both sides of each pair, and the probe.
    for k, data in enumerate(sets):
        for name, value in by_hand(module.model, data, toy_speech).items():
            assert logged[k][f"{name}/dataloader_idx_{k}"] == pytest.approx(value, rel=1e-4)


def test_resuming(toy_speech, tmp_path):
    best = ModelCheckpoint(tmp_path, monitor="helicality", mode="max", save_last=True)
    trainer(callbacks=best, max_epochs=1).fit(lightning_loop.Codec(toy_speech), *loaders())
    module, run = lightning_loop.Codec(toy_speech), trainer()
    run.fit(module, *loaders(), ckpt_path=best.last_model_path)
    assert run.global_step == 8
    assert run.callback_metrics["f1"] == pytest.approx(
        by_hand(module.model, loaders()[1].dataset, toy_speech)["f1"], rel=1e-4
    )


def test_the_lightning_example(toy_speech, tmp_path):
    best = lightning_loop.main(2, toy_speech, tmp_path)
    assert 0 < best.best_model_score < 1
    assert all(key.startswith("model.") for key in torch.load(best.best_model_path, weights_only=True)["state_dict"])


def test_the_plain_example(toy_speech):
    first, second = plain_loop.main(2, toy_speech)
    assert second["AudioBERTScore"] > first["AudioBERTScore"]
    assert second["Helicality"] != first["Helicality"]


def test_the_demo(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("It downloaded."))
    demo.main(["--picture", str(tmp_path / "demo.png")])
    scores = [float(line.split()[0]) for line in capsys.readouterr().out.splitlines()[1:6]]
    assert scores[0] == 1 >= scores[1] > 0.99 > scores[2] > scores[4]
    assert (tmp_path / "demo.png").exists()
