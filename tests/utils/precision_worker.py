"""Prints "same" for each history of precision settings that a metric's call in its middle does not change."""

import multiprocessing
import random

import torch

from earmetrics.functional import audio_bert_score

backends = torch.backends
OPERATORS = ["cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"]
CHANGES = [
    *(f"backends{node}.fp32_precision = {value!r}" for node in ("", ".cudnn") for value in ("tf32", "ieee", "none")),
    *(f"backends.{node}.fp32_precision = {value!r}" for node in OPERATORS for value in ("tf32", "ieee")),
    *(f"backends.{node}.allow_tf32 = {value}" for node in ("cudnn", "cuda.matmul") for value in (True, False)),
    *(f"torch.set_float32_matmul_precision({value!r})" for value in ("high", "medium")),
]
LATER = [f"backends{node}.fp32_precision = {value!r}" for node in ("", ".cudnn") for value in ("ieee", "tf32", "none")]
READINGS = [
    *(f"backends.{node}.fp32_precision" for node in OPERATORS),
    *("backends.fp32_precision", "backends.cudnn.fp32_precision", "torch.get_float32_matmul_precision()"),
    *("backends.cudnn.allow_tf32", "backends.cuda.matmul.allow_tf32"),
]


def read(expression):
    try:
        return eval(expression)
    except RuntimeError:
        return "raises"


def plain(waveforms):
    assert {read(expression) for expression in READINGS[:6]} <= {"ieee", "none"}
    assert (backends.cuda.matmul.allow_tf32, torch.get_float32_matmul_precision()) == (False, "highest")
    return waveforms.unfold(1, 4, 4)


def with_flags(waveforms):
    with backends.cudnn.flags(enabled=False):
        return waveforms.unfold(1, 4, 4)


def history(changes, extractor, later):
    for change in changes:
        exec(change)
    if extractor:
        audio_bert_score(torch.ones(8), torch.ones(8), extractor=extractor)
    readings = [list(map(read, READINGS))]
    for change in later:
        exec(change)
        readings.append(list(map(read, READINGS)))
    return readings


if __name__ == "__main__":
    generator = random.Random(0)
    cases = [(generator.sample(CHANGES, count % 5), plain, LATER) for count in range(50)]
    cases += [(generator.sample(CHANGES, count % 3), with_flags, []) for count in range(10)]
    cases.append((["backends.fp32_precision = 'tf32'"], with_flags, LATER[:1]))
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for changes, extractor, later in cases:
            same = pool.apply(history, (changes, extractor, later)) == pool.apply(history, (changes, None, later))
            print("same" if same else repr(changes).replace(" ", ""))
