"""cochlea against Zimtohrli, on one thread, and the decoder against libsndfile.

The two metrics share no number, so they must agree on the order of four levels of noise.
"""

import os
from functools import cache
from unittest import mock

import numpy as np
import soundfile
import torch

import earmetrics
from earmetrics import functional
from jobs.harness import Job, Side
from jobs.sounds import save, score_command, sounds

RATE, LEVELS = 48000, torch.tensor([0.01, 0.03, 0.1, 0.3])


def order(scores):
    return np.argsort(np.reshape(scores, (-1, len(LEVELS))).mean(0))


def zimtohrli(preds, target):
    from zimtohrli import Pyohrli

    metric = Pyohrli()
    return order([-metric.distance(b.numpy(), a.numpy()) for a, b in zip(preds, target, strict=True)])


def scoring_job(bench, pairs, seconds, batch, interfaces, is_headline=False):
    @cache
    def pair():
        target = sounds(pairs, seconds, RATE)
        return target + LEVELS.repeat(pairs // len(LEVELS))[:, None] * torch.randn_like(target), target

    options = {"extractor": "cochlea", "sample_rate": RATE}
    folders = cache(lambda: [save(bench.folder(), side, RATE) for side in pair()])

    def batches():
        earmetrics.clear_cache()
        return zip(*(side.to(bench.device).split(batch) for side in pair()), strict=True)

    def with_class():
        metric = earmetrics.AudioBERTScore(**options).to(bench.device)
        for part in batches():
            metric.update(*part)
        return order(torch.cat(metric.metric_state["scores"])[:, 2].cpu().numpy())

    def with_function():
        return order(torch.cat([functional.audio_bert_score(*part, **options).f1 for part in batches()]).cpu().numpy())

    def with_command():
        return order([row["f1"] for row in score_command(bench, *folders(), "--extractor", "cochlea")["pairs"]])

    ours = {"class": Side("class", with_class, 1, pair), "function": Side("function", with_function, 1, pair)}
    ours["command"] = Side("command", with_command, 1, folders)
    peer = Side("Zimtohrli", lambda: zimtohrli(*(side[:20] for side in pair())), pairs / 20)
    title = f"cochlea, {pairs} pairs of {seconds} s" + (", one at a time" if batch == 1 else "")
    return Job(title, [ours[name] for name in interfaces], [peer], 0, is_headline)


def decoding_job(bench, suffix, count, seconds):
    files = cache(lambda: sorted(save(bench.folder(), sounds(count, seconds, 16000), 16000, suffix).iterdir()))

    def ours():
        return [tokens.item() for tokens in earmetrics.embed(files(), extractor)]

    def extractor(clip):
        return clip.std()[None, None, None]

    extractor.sample_rate = 16000
    peer = Side(
        "soundfile", lambda: [torch.from_numpy(soundfile.read(file, dtype="float32")[0]).std() for file in files()]
    )
    return Job(
        f"Reading and checking {count} {suffix} files of {seconds} s", [Side("function", ours, 1, files)], [peer], 1e-4
    )


def jobs(bench):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
        for seconds in (1, 10):
            yield scoring_job(bench, 20, seconds, 1, ("class", "function"), is_headline=True)
            yield scoring_job(bench, 200, seconds, 20, ("class", "function"))
        yield scoring_job(bench, 500, 10, 20, ("command",))
    torch.set_num_threads(threads)
    for suffix in ("wav", "flac", "mp3"):
        yield decoding_job(bench, suffix, 100, 5)
