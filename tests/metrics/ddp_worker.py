"""Run by torchrun on two processes. Every metric must give the one-process result."""

import datetime

import lightning
import pytest
import torch
import torch.distributed as dist
from cases import CASES, fed
from ranks import leave
from seeded import noise
from torch.utils.data import DataLoader, TensorDataset

from earmetrics import EncodingThroughput, Helicality, TokenConcentration

SHARES = {"uneven": ([0, 1, 2], [3]), "second empty": ([0, 1], []), "first empty": ([], [0, 1])}
EXACT = {name: case for name, case in CASES.items() if name != "EncodingThroughput"}


def alone(case, seeds):
    return fed(case, seeds, sync_on_compute=False)


def plain_loops(rank):
    for case in EXACT.values():
        for shares in SHARES.values():
            metric, expected = fed(case, shares[rank]), alone(case, shares[0] + shares[1])
            torch.testing.assert_close(metric.compute(), expected.compute())
            assert repr(metric.summary()) == repr(expected.summary())
            # One rank moves on while the other has nothing new, and must not answer from a cache.
            if rank == 0:
                metric.update(*case.batch(4))
            expected.update(*case.batch(4))
            torch.testing.assert_close(metric.compute(), expected.compute())
        assert case.make().compute().isnan()
        stepwise = case.make(dist_sync_on_step=True)
        torch.testing.assert_close(stepwise(*case.batch(rank)), alone(case, [0, 1]).compute())
        torch.testing.assert_close(stepwise.compute(), alone(case, [0, 1]).compute())


def unlike_ranks(rank):
    metric = CASES["AudioBERTScore"].make()
    metric.update(noise(320, seed=rank), noise(320, seed=9), ids=["repeated"])
    assert metric.summary().pairs == 1
    metric.update(noise(320), noise(320, seed=rank), ids=["clash"])
    with pytest.raises(ValueError, match="one id to different items"):
        metric.compute()

    features, metric = [noise(12, 8, seed=k).to(t) for k, t in enumerate([torch.float16, torch.bfloat16])], Helicality()
    pitches, expected = [torch.arange(48, 60), torch.arange(60, 72)], Helicality(sync_on_compute=False)
    metric.update(features[rank], pitches[rank])
    expected.update(torch.cat([x.float() for x in features]), torch.cat(pitches))
    torch.testing.assert_close(metric.compute(), expected.compute())

    metric = Helicality()
    metric.update(noise(12, 8 + rank), pitches[rank])
    with pytest.raises(ValueError, match="on every rank"):
        metric.compute()

    clips, labels = (
        noise(12, 2000) * torch.linspace(0, 1, 2000) ** (torch.arange(12) % 2)[:, None],
        torch.arange(12) % 2,
    )
    metric, expected = (
        TokenConcentration(tokenizer="kmeans", sample_rate=8000, sync_on_compute=s) for s in (True, False)
    )
    mine = slice(5, None) if rank == 0 else slice(5)
    metric.update(clips[mine], labels[mine])
    expected.update(clips, labels)
    assert metric.summary().tokens.tolist() == expected.summary().tokens.tolist()

    metric = EncodingThroughput()
    for _ in range(2):
        metric.update(torch.zeros(1, 100 * (rank + 1), 4, dtype=torch.long), 1.0 + 2 * rank)
    assert metric.compute() == 600 / 6
    metric.reset()
    if rank:
        metric.update(torch.zeros(1, 100, 4, dtype=torch.long), 2.0)
    assert metric.compute() == 50


class Module(lightning.LightningModule):
    def __init__(self, seeds):
        super().__init__()
        self.weight, self.seeds = torch.nn.Parameter(torch.zeros(1)), seeds
        self.metrics = torch.nn.ModuleDict({name: case.make() for name, case in EXACT.items()})

    def val_dataloader(self):
        # Lightning skips the epoch's end on a rank without batches, so an empty rank gets one with nothing in it.
        return DataLoader(self.seeds or [-1], batch_size=None)

    def validation_step(self, seed, _):
        for name, metric in self.metrics.items():
            if seed >= 0:
                metric.update(*EXACT[name].batch(seed))
            self.log(name, metric, batch_size=1)


def lightning_loops(rank):
    for shares in SHARES.values():
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=2,
            strategy="ddp",
            use_distributed_sampler=False,
            logger=False,
            enable_progress_bar=False,
        )
        (logged,) = trainer.validate(Module(shares[rank]), verbose=False)
        expected = {name: alone(case, shares[0] + shares[1]).compute().item() for name, case in EXACT.items()}
        assert logged == pytest.approx(expected)


class Padded(lightning.LightningModule):
    """Five items on two ranks, so that Lightning's sampler repeats one."""

    def __init__(self):
        super().__init__()
        self.weight, self.metric = torch.nn.Parameter(torch.zeros(1)), CASES["AudioBERTScore"].make()

    def validation_step(self, batch, _):
        preds, target, ids = batch
        self.metric.update(preds, target, ids=ids)
        self.log("score", self.metric)


def repeated_items(_):
    preds, target = CASES["AudioBERTScore"].batch(3)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", logger=False, enable_progress_bar=False)
    (logged,) = trainer.validate(Padded(), DataLoader(TensorDataset(preds, target, torch.arange(5)), 2), verbose=False)
    assert logged["score"] == pytest.approx(alone(CASES["AudioBERTScore"], [3]).compute().item())


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
    for check in (plain_loops, unlike_ranks, lightning_loops, repeated_items):
        check(dist.get_rank())
    print(f"rank {dist.get_rank()} agrees")
    dist.barrier()
    leave()
