import math

import miditok
import numpy as np
import pytest
import torch
from scores import random_score

from earmetrics import EncodingThroughput, midi
from earmetrics.midi.throughput import count_batch, total_work

WINDOWS = midi.windows(midi.encode(random_score(0, 70), "measure"), length=16)


def test_throughput_counts_real_notes_and_leaves_warm_up_out(monkeypatch):
    clock = iter([0, 100, 100, 102, 102, 103, 106])
    monkeypatch.setattr(
        "earmetrics.metrics.encoding_throughput.time", type("Clock", (), {"perf_counter": clock.__next__})
    )
    batch, metric = midi.windows(midi.encode(random_score(0, 70), "measure"), length=16), EncodingThroughput()
    for _ in range(2):
        with metric.timing(batch):
            pass
    with pytest.raises(ZeroDivisionError), metric.timing(batch):
        _ = 1 / 0
    with metric.timing(batch.ids):
        batch.ids.fill_(0)
    summary = metric.summary()
    assert (metric.compute(), summary.seconds, summary.padding_share) == (2 * 70 / 5, 5, 1 - 18 / 32)
    assert (summary.steps_per_second, summary.windows_per_second) == (2 * 18 / 5, 2 * 2 / 5)
    assert 1e8 < summary.peak_memory_bytes < 1e11
    assert EncodingThroughput()(batch.mask, 2.0) == 9
    with pytest.raises(ValueError, match="`seconds` must"):
        metric.update(batch, math.nan)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.int64])
def test_masks_of_any_integer_type(dtype):
    metric = EncodingThroughput()
    assert metric(WINDOWS.mask.to(dtype), 2.0) == metric(WINDOWS.mask.to(dtype).numpy(), 2.0) == 9
    assert metric.summary().padding_share == 1 - 18 / 32


@pytest.mark.parametrize("count", [70, np.int32(70), torch.tensor(70)])
def test_a_plain_count_gives_notes_and_leaves_the_rest_unknown(count):
    metric = EncodingThroughput()
    metric.update(WINDOWS, 1.0)
    metric.update(count, 3.0)
    summary = metric.summary()
    assert summary.notes_per_second == 35
    assert np.isnan([summary.steps_per_second, summary.windows_per_second, summary.padding_share]).all()
    assert [text.get_text() for text in summary.plot(label="mine")[1].get_yticklabels()] == ["mine: notes"]


def test_a_dict_gives_its_measure_ids_or_else_its_mask():
    mask = WINDOWS.mask.long()
    assert EncodingThroughput()({"input_ids": WINDOWS.ids, "attention_mask": mask}, 1.0) == 70
    assert EncodingThroughput()({"input_ids": 200 * mask, "attention_mask": mask}, 1.0) == 18


def test_masked_ids_are_still_notes():
    corrupted, chosen = midi.mask_notes(WINDOWS.ids, torch.Generator().manual_seed(0))
    assert (corrupted[..., ::4] == midi.MASK[0]).any()
    assert chosen.any()
    assert EncodingThroughput()(corrupted, 1.0) == 70


@pytest.mark.parametrize("kind", [miditok.Octuple, miditok.CPWord])
def test_compound_ids_of_another_encoding_are_refused(kind):
    tokenizer = kind(miditok.TokenizerConfig(use_programs=True, use_tempos=True))
    ids, metric = torch.tensor([tokenizer(random_score(0)).ids[:128]]), EncodingThroughput()
    assert ids.shape == (1, 128, 8)
    with pytest.raises(ValueError, match="not CP or Measure"):
        metric.update(ids, 1.0)
    with pytest.raises(ValueError, match="not CP or Measure"), metric.timing(ids):
        pytest.fail("The step ran.")
    assert metric.compute().isnan()


@pytest.mark.parametrize("column", range(8))
def test_each_field_is_held_to_its_own_vocabulary(column):
    ids = torch.tensor(midi.MASK).repeat(2, 3, 2)
    assert EncodingThroughput()(ids, 1.0) == 12
    for wrong in (midi.VOCABULARY[column % 4], -1):
        ids[1, 2, column] = wrong
        with pytest.raises(ValueError, match="not CP or Measure"):
            EncodingThroughput()(ids, 1.0)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (torch.tensor([[4, 190, 56]]), "mask of 0 and 1"),
        (torch.tensor([[1, -100]]), "mask of 0 and 1"),
        (torch.ones(2, 3), "float32 of shape"),
        (torch.ones(5, dtype=torch.long), r"shape \(5,\)"),
        (torch.ones(1, 3, 6, dtype=torch.long), r"shape \(1, 3, 6\)"),
        (-3, "negative"),
        (True, "torch.bool"),
        ({"input_ids": torch.ones(2, 3, dtype=torch.long)}, "attention_mask"),
        ("song.mid", "not str"),
    ],
)
def test_what_cannot_be_counted_is_refused(batch, message):
    with pytest.raises(ValueError, match=message):
        EncodingThroughput().update(batch, 1.0)


class Elsewhere(torch.Tensor):
    """Takes the path of a GPU's tensors."""

    is_cpu = False


@pytest.mark.parametrize("batch", [WINDOWS.ids, WINDOWS.mask, WINDOWS.mask.int(), torch.tensor(7)])
def test_counting_on_a_device_reads_nothing_back_and_agrees(batch):
    assert count_batch(batch.to("meta")).values.is_meta  # Any read of a meta tensor raises.
    copy = batch.clone()
    tally = count_batch(copy.as_subclass(Elsewhere))
    copy.zero_()
    assert repr(total_work([tally])) == repr(total_work([count_batch(batch)]))
