"""Run by torchrun on two processes, which see different string labels."""

import datetime

import pytest
import torch
import torch.distributed as dist
from cases import integers
from ranks import leave

from earmetrics import TokenConcentration

NAMES = ["zebra", "éléphant", "猫", 'a "b"\n']


def check(rank):
    numbers = torch.arange(80) // 20
    tokens, labels = integers(9, 80, 2, 3, seed=0), [NAMES[k] for k in numbers]
    tokens[:, 1, 2] = numbers
    options = {"top_k": 1, "evidence": "held-out"}
    alone = TokenConcentration(sync_on_compute=False, **options)
    alone.update(tokens, labels)
    for split in (30, 80, 0):
        metric, mine = TokenConcentration(**options), slice(split) if rank else slice(split, None)
        metric.update(tokens[mine], labels[mine])
        summary = metric.summary()
        assert summary.top_positions == dict.fromkeys(NAMES, "C2_3")
        assert (repr(summary), metric.compute()) == (repr(alone.summary()), alone.compute())
        assert torch.equal(summary.grid, alone.summary().grid)

    metric = TokenConcentration(**options)
    metric.update(tokens, labels if rank else numbers)
    with pytest.raises(ValueError, match="on every rank"):
        metric.compute()


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
    check(dist.get_rank())
    print(f"rank {dist.get_rank()} agrees")
    dist.barrier()
    leave()
