"""How much each metric's memory grows over 1,000 updates, after 100 to settle."""

import argparse
import os
from pathlib import Path

import torch

import earmetrics


def used_mib(device):
    if device == "cuda":
        return torch.cuda.memory_allocated() / 2**20
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    device = parser.parse_args().device
    ids, speech = torch.zeros(8, 512, 4, dtype=torch.long), "facebook/wav2vec2-base-960h"
    for metric, batch in (
        (earmetrics.AudioBERTScore(speech, layer=1, cache_mb=1), lambda: torch.randn(2, 2, 4000).unbind()),
        (earmetrics.Helicality(), lambda: (torch.randn(36, 12, 768), range(48, 84))),
        (earmetrics.TokenConcentration(), lambda: (torch.randint(4096, (8, 128)), torch.arange(8))),
        (earmetrics.EncodingLength(), lambda: (ids,)),
        (earmetrics.EncodingThroughput(), lambda: (ids, 0.1)),
    ):
        metric.to(device)
        for step in range(1100):
            if step == 100:
                before = used_mib(device)
            metric.update(*batch())
        kept = sum(part.nbytes for parts in metric.metric_state.values() for part in parts) / 2**20
        print(f"{type(metric).__name__}: {used_mib(device) - before:+.1f} MiB, with {kept:.2f} MiB of state")


if __name__ == "__main__":
    main()
