"""A metric leaves the program around it as it found it."""

import copy
import functools
import random
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import CASES, fed
from seeded import frames, noise
from torch import nn
from torch.overrides import TorchFunctionMode
from torchmetrics import MetricCollection, MetricTracker

from earmetrics import AudioBERTScore, Helicality, Probe, TokenConcentration


@pytest.mark.skipif(sys.platform != "linux", reason="forks, as torch's starting state cannot be set again")
def test_precision_settings_are_restored_with_what_they_inherit():
    script = Path(__file__).with_name("precision_worker.py")
    result = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert result.stdout.split() == ["same"] * 61, result.stderr


class Gate:
    """An extractor that waits, in a thread of its own, until it is let go."""

    def __init__(self):
        self.entered, self.released, self.seen = threading.Event(), threading.Event(), []
        self.thread = threading.Thread(target=AudioBERTScore(self).update, args=(noise(64), noise(64)))
        self.thread.start()
        assert self.entered.wait(30)

    def __call__(self, waveforms):
        self.entered.set()
        self.released.wait(30)
        self.seen.append(torch.backends.cuda.matmul.fp32_precision)
        return frames(waveforms)

    def finish(self):
        self.released.set()
        self.thread.join()


def test_two_threads_that_overlap():
    torch.set_float32_matmul_precision("high")
    try:
        first, second = Gate(), Gate()
        first.finish()
        second.finish()
        assert first.seen == second.seen == ["ieee"]
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")


def draw():
    return torch.rand(()).item(), np.random.rand(), random.random()


def test_a_background_metric_does_not_rewind_the_random_streams():
    gate = Gate()
    during = draw()
    gate.finish()
    assert not set(during) & set(draw())


def test_a_metric_does_not_rewind_a_background_threads_stream():
    drawn, asked = [], threading.Event()
    worker = threading.Thread(target=lambda: asked.wait(30) and drawn.extend(draw()))

    def extractor(waveforms):
        asked.set()
        worker.join()
        return frames(waveforms)

    worker.start()
    AudioBERTScore(extractor).update(noise(64), noise(64))
    assert len({*drawn, *draw()}) == 6


def test_an_extractor_that_draws_leaves_the_stream_alone():
    state = torch.get_rng_state()
    AudioBERTScore(lambda x: frames(x + torch.rand_like(x))).update(noise(64), noise(64))
    assert torch.equal(torch.get_rng_state(), state)


def apply(model, waveforms):
    return model(waveforms).mT


class Parent(nn.Module):
    def __init__(self, make, metric_first):
        super().__init__()
        model = nn.Sequential(nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 6, 8, 8))
        metric = make(self, model)
        for name, module in [("model", model), ("metric", metric)][:: -1 if metric_first else 1]:
            self.add_module(name, module)

    def codes(self, waveforms):
        return (self.model(waveforms) > 0).long()


PAIR, NOTES = (noise(2, 400), noise(2, 400, seed=1)), (noise(12, 400), range(48, 60))
USERS = {
    "module": (lambda _, model: AudioBERTScore(model), PAIR),
    "partial": (lambda _, model: AudioBERTScore(functools.partial(apply, model)), PAIR),
    "probe": (lambda _, model: Helicality(Probe(model, ["1"], feature_axis=1)), NOTES),
    "method": (lambda parent, _: TokenConcentration(top_k=9, tokenizer=parent.codes), (noise(12, 80), [0, 1] * 6)),
}


@pytest.mark.parametrize("metric_first", [False, True])
@pytest.mark.parametrize("kind", USERS)
def test_a_deep_copy_probes_its_own_network(kind, metric_first):
    make, batch = USERS[kind]
    torch.manual_seed(0)
    original, other = Parent(make, metric_first), Parent(make, metric_first)
    before, average = original.metric(*batch), copy.deepcopy(original)
    average.load_state_dict(other.state_dict())
    assert average.metric(*batch) == other.metric(*batch) != before == original.metric(*batch)


def test_a_copys_metric_never_merges_with_the_originals():
    original = Parent(USERS["module"][0], False)
    average = copy.deepcopy(original)
    metrics = MetricCollection({"original": original.metric, "average": average.metric})
    metrics.update(*PAIR)
    assert len(metrics.compute_groups) == 2


def test_a_copy_of_the_metric_alone_follows_the_live_model():
    parent = Parent(USERS["module"][0], False)
    tracker = MetricTracker(parent.metric, maximize=True)
    tracker.increment()
    nn.init.normal_(parent.model[1].weight)
    assert tracker(*PAIR) == parent.metric.clone()(*PAIR) == parent.metric(*PAIR)


@pytest.mark.parametrize("name", CASES)
def test_nothing_moves_and_casts_to_float64_in_one_step(name):
    """On Apple's GPUs that writes zeros."""
    casts = []

    class Recorder(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            given = [*args[1:], *(kwargs or {}).values()]
            if function is torch.Tensor.to and any(isinstance(x, torch.device) for x in given):
                casts.append(any(x is torch.float64 for x in given))
            return function(*args, **kwargs or {})

    with Recorder():
        fed(CASES[name], [0, 1]).summary()
    assert set(casts) == {False}
