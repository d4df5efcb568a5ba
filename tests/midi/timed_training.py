"""A Lightning run with known delays. As a script, it trains in two processes and prints what each one measured."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import lightning
import torch
from ranks import leave
from torch.utils.data import DataLoader

import earmetrics.lightning
from earmetrics import midi

LOADING, FORWARD, BACKWARD, OPTIMISER, VALIDATION = 3, 1, 5, 2, 1000
BATCHES, NOTES = 12, 20


class FakeClock:
    def __init__(self, pace=0.125):
        self.now, self.pace = 0.0, pace

    def perf_counter(self):
        return self.now

    def sleep(self, units):
        self.now += units * self.pace


class Delayed(lightning.LightningModule):
    def __init__(self, clock, wrap=lambda ids: ids):
        super().__init__()
        self.clock, self.wrap, self.weight = clock, wrap, torch.nn.Parameter(torch.ones(1))

    def loader(self, delay, batches):
        def load(_):
            self.clock.sleep(delay)
            ids = torch.zeros(2, 16, 4, dtype=torch.long)
            ids[:, NOTES // 2 :] = torch.tensor(midi.PAD)
            self.ids = ids
            return self.wrap(ids)

        return DataLoader(range(batches), collate_fn=load)

    def train_dataloader(self):
        return self.loader(LOADING, BATCHES)

    def val_dataloader(self):
        self.clock.sleep(VALIDATION)
        return self.loader(VALIDATION, 2)

    def on_validation_model_eval(self):
        self.clock.sleep(VALIDATION)  # Before any callback hears of validation, as is the start of its workers.

    def training_step(self, batch, _):
        self.ids.zero_()  # In place, this turns padding into notes.
        self.clock.sleep(FORWARD)
        loss = self.weight.square().sum()
        loss.register_hook(lambda _: self.clock.sleep(BACKWARD))
        return loss

    def on_before_optimizer_step(self, _):
        self.clock.sleep(OPTIMISER)

    def validation_step(self, *_):
        self.clock.sleep(VALIDATION)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def trainer_with(*callbacks, **options):
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"), False)
    return lightning.Trainer(accelerator="cpu", callbacks=list(callbacks), **{"max_epochs": 2, **quiet, **options})


if __name__ == "__main__":
    rank = int(os.environ.get("LOCAL_RANK", 0))
    clock = FakeClock(pace=1 + rank)
    earmetrics.lightning.time = SimpleNamespace(perf_counter=clock.perf_counter)
    callback = earmetrics.lightning.ThroughputCallback(warmup=0)
    options = {"accumulate_grad_batches": 3, "val_check_interval": 5, "use_distributed_sampler": False}
    trainer = trainer_with(callback, strategy="ddp", devices=2, **options)
    trainer.fit(Delayed(clock))
    rates = [trainer.callback_metrics["notes_per_second"].item(), callback.metric.compute().item()]
    if rank == 0:
        rates.append(callback.summary().notes_per_second)
    Path(sys.argv[1], f"{rank}.json").write_text(json.dumps(rates))
    trainer.strategy.barrier()
    leave()
