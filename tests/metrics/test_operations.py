"""On a GPU each tensor operation is a kernel launch, so their number must not grow with the clips."""

import pytest
import torch
from seeded import noise
from torch.utils._python_dispatch import TorchDispatchMode

from earmetrics import AudioBERTScore, FrechetAudioDistance, KernelAudioDistance


class Operations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, _, arguments=(), options=None):
        self.count += 1
        return function(*arguments, **options or {})


@pytest.mark.parametrize("kind", [AudioBERTScore, FrechetAudioDistance, KernelAudioDistance])
@pytest.mark.parametrize("name", ["cochlea", "toy_ast", "toy_whisper", "toy_speech"])
@pytest.mark.parametrize("is_padded", [True, False])
def test_32_pairs_take_at_most_three_times_the_operations_of_one(request, monkeypatch, kind, name, is_padded):
    monkeypatch.setattr("earmetrics._networks.kernels._suits_onednn", lambda _: False)  # No GPU runs those.
    metric, counts = kind(request.getfixturevalue(name) if "toy" in name else name, sample_rate=16000), []
    for seed, pairs in enumerate((1, 1, 32)):  # The first call loads the network.
        audio = noise(2, pairs, 8000, seed=seed)
        lengths = [[4000 + 97 * k for k in range(pairs)], [8000 - 113 * k for k in range(pairs)]]
        clips = [[x[:n] for x, n in zip(*side, strict=True)] for side in zip(audio, lengths, strict=True)]
        batch = (*audio, *lengths) if is_padded else clips
        with Operations() as operations:
            metric.update(*batch)
        counts.append(operations.count)
    assert counts[2] <= 3 * counts[1]


def test_a_short_clip_beside_a_long_one_is_not_padded_to_it():
    widths = []

    class Widths(TorchDispatchMode):
        def __torch_dispatch__(self, function, _, arguments=(), options=None):
            if "fft" in str(function):
                widths.append(arguments[0].shape[:-1].numel())
            return function(*arguments, **options or {})

    clips = [noise(48000 * seconds, seed=seconds) for seconds in (1, 20)]
    with Widths():
        AudioBERTScore("cochlea", sample_rate=48000, cache_mb=0).update(clips, [torch.flip(x, [0]) for x in clips])
    assert 4200 <= sum(widths) < 4300
