"""On a GPU, each read of a tensor's values waits for the device. The same calls can be counted on a CPU."""

import pytest
import torch
from seeded import noise
from torch.overrides import TorchFunctionMode

import earmetrics

READS = {"item", "tolist", "numpy", "cpu", "nonzero", "unique", "__bool__", "__int__", "__float__", "__index__"}


class Reads(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, _, arguments=(), options=None):
        self.count += function.__name__ in READS
        return function(*arguments, **options or {})


def paired(kind):
    return lambda network: kind(network).update


def with_numbers(metric):
    return lambda clips, _: metric.update(clips, torch.arange(len(clips)) + 48)


CALLS = {
    "AudioBERTScore": paired(earmetrics.AudioBERTScore),
    "FAD": paired(earmetrics.FrechetAudioDistance),
    "KAD": paired(earmetrics.KernelAudioDistance),
    "embed": lambda network: lambda clips, _: earmetrics.embed(clips, network),
    "Helicality": lambda network: with_numbers(earmetrics.Helicality(network)),
    "k-means": lambda _: with_numbers(earmetrics.TokenConcentration(tokenizer="kmeans", sample_rate=16000)),
}


@pytest.mark.parametrize("make", CALLS.values(), ids=CALLS)
def test_an_update_waits_as_often_for_many_clips_as_for_one(make, toy_ast):
    call, counts = make(toy_ast), []
    for seed, clips in enumerate((1, 1, 12)):  # The first call loads the network.
        preds, target = noise(2, clips, 2, 8000, seed=seed)
        preds[..., 7000:], target[..., 6000:] = 0, 0
        with Reads() as reads:
            call(preds, target)
        counts.append(reads.count)
    assert 0 < counts[1] == counts[2] <= 12
