import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import timed_training
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from timed_training import BACKWARD, BATCHES, FORWARD, LOADING, NOTES, OPTIMISER, Delayed, FakeClock, trainer_with

from earmetrics import midi
from earmetrics.checks import NotEnoughDataError
from earmetrics.lightning import ThroughputCallback

pytestmark = pytest.mark.filterwarnings("ignore")
STEP = LOADING + FORWARD + BACKWARD + OPTIMISER


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr("earmetrics.lightning.time", clock)
    return clock


def test_the_rate_is_within_five_percent_of_the_clock_of_the_same_run():
    marks = []

    class Clocked(Delayed):
        def val_dataloader(self):
            return []

        def on_train_epoch_start(self):
            marks.append(time.perf_counter())

        def on_train_batch_end(self, *_):
            marks.append(time.perf_counter())

    callback = ThroughputCallback(warmup=0)
    real_clock = SimpleNamespace(sleep=lambda units: time.sleep(units / 60))
    trainer_with(callback, max_epochs=1, limit_val_batches=0).fit(Clocked(real_clock))
    assert callback.summary().notes_per_second == pytest.approx(BATCHES * NOTES / (marks[-1] - marks[0]), rel=0.05)


@pytest.mark.parametrize("accumulate", [1, 3])
@pytest.mark.parametrize("validation", [1.0, 5, 1], ids=["after an epoch", "within it", "after each batch"])
@pytest.mark.parametrize("warmup", [0, 3])
def test_the_whole_step_counts_and_validation_does_not(clock, accumulate, validation, warmup):
    callback = ThroughputCallback(warmup=warmup)
    trainer = trainer_with(callback, accumulate_grad_batches=accumulate, val_check_interval=validation)
    trainer.fit(Delayed(clock))
    seconds = (LOADING + FORWARD + BACKWARD + OPTIMISER / accumulate) * clock.pace
    summary = callback.summary()
    assert summary.seconds == pytest.approx((2 * BATCHES - warmup) * seconds)
    assert (summary.notes_per_second, summary.padding_share) == pytest.approx((NOTES / seconds, 1 - NOTES / 32))
    assert trainer.callback_metrics["notes_per_second"] == pytest.approx(NOTES / seconds)


def test_two_processes_give_all_notes_over_the_slower_clock(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "MASTER_ADDR": "127.0.0.1"}
    environment["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    command = [sys.executable, timed_training.__file__, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment, cwd=tmp_path)
    assert done.returncode == 0, done.stderr[-4000:]
    rates = [rate for rank in range(2) for rate in json.loads((tmp_path / f"{rank}.json").read_text())]
    assert rates == pytest.approx([2 * NOTES / (2 * (LOADING + FORWARD + BACKWARD + OPTIMISER / 3))] * 5)


@pytest.mark.parametrize(
    ("wrap", "count"),
    [
        (lambda ids: (ids, torch.zeros(2)), None),
        (lambda ids: midi.Windows(ids, ids[..., 0] == 0, torch.arange(2)), None),
        (lambda ids: {"input_ids": ids[..., 2], "attention_mask": (ids[..., 0] == 0).long()}, None),
        (lambda ids: {"notes": torch.tensor([NOTES - 1, 1])}, lambda batch: batch["notes"].sum()),
    ],
    ids=["tuple", "windows", "dict", "count"],
)
def test_batches_as_loaders_give_them(clock, wrap, count):
    callback = ThroughputCallback(count=count, name=None)
    trainer = trainer_with(callback, max_steps=4)
    trainer.fit(Delayed(clock, wrap))
    assert callback.summary().notes_per_second == pytest.approx(NOTES / (STEP * clock.pace))
    assert not trainer.callback_metrics


@pytest.mark.parametrize("index", [7, torch.tensor(7)])
def test_an_unbatched_items_index_is_not_its_number_of_notes(clock, index):
    module = Delayed(clock, lambda ids: (index, ids[..., 0] == 0))
    with pytest.raises(ValueError, match=r"may be an index .*count="):
        trainer_with(ThroughputCallback()).fit(module)


def test_another_encoding_is_refused_on_the_first_batch(clock):
    trainer = trainer_with(ThroughputCallback())
    with pytest.raises(ValueError, match="not CP or Measure"):
        trainer.fit(Delayed(clock, lambda ids: ids + 4))
    assert trainer.global_step <= 1


def test_the_device_is_not_waited_for_at_each_batch(clock, monkeypatch):
    waits, clock.pace = [], 1e-3
    monkeypatch.setattr("earmetrics.lightning.wait_for", waits.append)
    trainer_with(ThroughputCallback(), max_epochs=1, limit_val_batches=0).fit(Delayed(clock))
    assert len(waits) == 4 < BATCHES  # The starts of training and of the epoch, and the ends of warm-up and the epoch.


def test_a_resumed_run_starts_its_own_clock(clock, tmp_path):
    callback, saver = ThroughputCallback(warmup=0), ModelCheckpoint(tmp_path, "last", every_n_train_steps=5)
    trainer_with(callback, saver, max_steps=5, enable_checkpointing=True).fit(Delayed(clock))
    clock.sleep(10**6)
    trainer_with(callback, max_epochs=1).fit(Delayed(clock), ckpt_path=tmp_path / "last.ckpt")
    assert callback.summary().seconds == pytest.approx((BATCHES - 5) * STEP * clock.pace)


def test_a_run_that_is_all_warm_up_has_no_rate(clock):
    callback = ThroughputCallback()
    trainer_with(callback, max_steps=1).fit(Delayed(clock))
    with pytest.raises(NotEnoughDataError, match="warm-up"):
        callback.summary()


def test_a_step_that_fetches_its_own_batches_is_refused(clock):
    class Fetching(Delayed):
        def training_step(self, dataloader_iter):
            pytest.fail("The step ran.")

    with pytest.raises(ValueError, match="dataloader_iter"):
        trainer_with(ThroughputCallback()).fit(Fetching(clock))


@pytest.mark.parametrize("options", [{"count": 3}, {"warmup": -1}, {"name": 3}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must"):
        ThroughputCallback(**options)


def test_lightning_is_optional():
    program = (
        "import sys; sys.modules['lightning'] = None; import earmetrics; "
        "print(earmetrics.EncodingThroughput()(6, 2.0).item()); import earmetrics.lightning"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr.splitlines()[-1][-21:]) == ("3.0", "pip install lightning")


def test_the_callback_counts_the_notes_of_its_encoding(clock):
    ids = midi.encode(midi.decode([[0, 0, 38, 7], [1, 4, 42, 7], [1, 4, 45, 7]]), "cp-remi")
    callback = ThroughputCallback("cp-remi")
    trainer_with(callback).fit(Delayed(clock, lambda _: midi.windows(ids, "cp-remi", length=4).ids))
    seconds = (LOADING + FORWARD + BACKWARD + OPTIMISER) * clock.pace
    assert callback.summary().notes_per_second == pytest.approx(3 / seconds)
