"""cochlea against Zimtohrli on one thread, its loss against an STFT loss, and the decoder against libsndfile.

cochlea and Zimtohrli share no number, so they must agree on the order of four levels of noise.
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

LEVELS = torch.tensor([0.01, 0.03, 0.1, 0.3])


def order(scores):
    return np.argsort(np.reshape(scores, (-1, len(LEVELS))).mean(0))


def noisy_pairs(pairs, seconds, rate, channels=1):
    """Two sides of (pairs, channels, time)."""
    target = sounds(pairs * channels, seconds, rate).view(pairs, channels, -1)
    return target + LEVELS.repeat(pairs // len(LEVELS))[:, None, None] * torch.randn_like(target), target


def zimtohrli(preds, target, rate):
    """It takes one channel at 48 kHz."""
    import soxr
    from zimtohrli import Pyohrli

    def distance(*pair):
        return metric.distance(*(x.numpy() if rate == 48000 else soxr.resample(x.numpy(), rate, 48000) for x in pair))

    metric = Pyohrli()
    return order([-sum(map(distance, b, a, strict=True)) for a, b in zip(preds, target, strict=True)])


def scoring_job(bench, pairs, seconds, batch, interfaces=("class",), rate=48000, channels=1, is_headline=False):
    pair = cache(lambda: noisy_pairs(pairs, seconds, rate, channels))
    placed = cache(lambda: [side.to(bench.device) for side in pair()])
    options = {"extractor": "cochlea", "sample_rate": rate, "cache_mb": 0}
    folders = cache(lambda: [save(bench.folder(), side.mT, rate) for side in pair()])

    def batches():
        return zip(*(side.split(batch) for side in placed()), strict=True)

    def with_class():
        metric = earmetrics.AudioBERTScore(**options).to(bench.device)
        for part in batches():
            metric.update(*part)
        return order(torch.cat(metric.metric_state["scores"])[:, 2].cpu().numpy())

    def with_function():
        return order(torch.cat([functional.audio_bert_score(*part, **options).f1 for part in batches()]).cpu().numpy())

    def with_command():
        return order([row["f1"] for row in score_command(bench, *folders(), "--extractor", "cochlea")["pairs"]])

    ours = {
        "class": Side("class", with_class, 1, with_function),
        "function": Side("function", with_function, 1, placed),
    }
    ours["command"] = Side("command", with_command, 1, folders)
    timed = min(pairs, 20)
    peer = Side("Zimtohrli", lambda: zimtohrli(*(side[:timed] for side in pair()), rate), pairs / timed)
    title = f"cochlea, {pairs} {('mono', 'stereo')[channels - 1]} pairs of {seconds} s at {rate / 1000:g} kHz"
    title += ", one at a time" if batch == 1 else ""

    def note(our_seconds):
        return f"{pairs * seconds / our_seconds:,.0f} s of pairs a second"

    peers = [peer] if bench.device == "cpu" else [Side("our function", with_function)]
    return Job(title, [ours[name] for name in interfaces], peers, 0, is_headline, note)


def loss_job(bench, pairs, seconds):
    """Both gradients must point away from the reference."""
    from auraloss.freq import MultiResolutionSTFTLoss

    pair, stft = (
        cache(lambda: [x.to(bench.device) for x in noisy_pairs(pairs, seconds, 48000)]),
        MultiResolutionSTFTLoss(),
    )

    def side(name, loss):
        def work():
            preds, target = pair()[0].clone().requires_grad_(), pair()[1]
            loss(preds, target).backward()
            return [((preds.grad * (preds.detach() - target)).sum() > 0).item()]

        return Side(name, work, 1, work)

    def ours(*both):
        return 1 - functional.audio_bert_score(*both, extractor="cochlea", sample_rate=48000, cache_mb=0).f1.mean()

    title = f"cochlea's loss and gradient, {pairs} pairs of {seconds} s"
    return Job(title, [side("function", ours)], [side("auraloss' multi-resolution STFT", stft)], 0, True)


def compare_job(bench, pairs, seconds):
    folders = cache(
        lambda: [save(bench.folder(), x[:, 0] / 4, 16000, "flac") for x in noisy_pairs(pairs, seconds, 16000)]
    )

    def ours():
        return [row.f1 for row in earmetrics.compare(*folders(), extractor="cochlea", device=bench.device).pairs]

    def loop():
        earmetrics.clear_cache()
        for files in zip(*(sorted(folder.iterdir()) for folder in folders()), strict=True):
            pair = (torch.from_numpy(soundfile.read(file, dtype="float32")[0]).to(bench.device) for file in files)
            yield functional.audio_bert_score(*pair, extractor="cochlea", sample_rate=16000).f1.item()

    peer = Side("a loop of soundfile and our function", lambda: list(loop()))
    return Job(
        f"compare, {pairs:,} FLAC pairs of {seconds} s", [Side("function", ours, 1, folders)], [peer], 1e-5, True
    )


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
    if bench.device != "cpu":
        yield scoring_job(bench, 64, 10, 64, is_headline=True)
        yield from (loss_job(bench, *size) for size in ((64, 10), (16, 2)))
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
        for seconds, pairs in ((1, 100), (10, 20)):
            for rate, channels in ((48000, 1), (44100, 1), (16000, 1), (48000, 2), (44100, 2)):
                yield scoring_job(bench, pairs, seconds, 20, rate=rate, channels=channels, is_headline=True)
            yield scoring_job(bench, 20, seconds, 1, ("class", "function"), is_headline=True)
        yield scoring_job(bench, 500, 10, 20, ("command",))
    torch.set_num_threads(threads)
    yield loss_job(bench, 16, 2)
    yield from (compare_job(bench, 1000, seconds) for seconds in (0.5, 2))
    for suffix in ("wav", "flac", "mp3"):
        yield decoding_job(bench, suffix, 100, 5)
