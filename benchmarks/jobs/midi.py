"""EncodingLength, `midi.encode`, the comparison of encodings, and the cost of measuring throughput."""

import json
import logging
import subprocess
import sys
import time
import warnings
from functools import cache
from itertools import cycle, islice

import numpy as np
import torch
from corpora import midi_files

import earmetrics
from earmetrics import midi
from jobs import midi_peers as peers
from jobs.harness import Job, Side

_STEPS = 1000
_TOKENIZERS = ("miditok.REMI", "Octuple")


def jobs(bench):
    if bench.data is not None:
        yield from _encoding_jobs(bench)
    for windows in (12, 120):
        yield _timing_job(bench, windows)
    yield _callback_job(bench)


def _encoding_jobs(bench):
    @cache
    def files(count):
        """POP909 first, then Pianist8 and EMOPIA, and then all of them again."""
        return list(islice(cycle(midi_files(bench.data)), count))

    @cache
    def folder(count):
        links = bench.folder()
        for index, file in enumerate(files(count)):
            (links / f"{index:06}.mid").symlink_to(file.absolute())
        return links

    for count in (909, 9090):
        yield _ids_job(files, count)
        yield _length_job(files, count)
    yield _round_trip_job(files, 909)
    for count in (5, 50):
        yield _tokenizer_job(files, count)
    yield _command_job(bench, folder, 48_000, peers.BUILT_IN)
    yield _command_job(bench, folder, 100, _TOKENIZERS)


def _fingerprints(pieces):
    """A number for each piece, which changes with any of its ids and with their order."""
    return [np.arange(1, ids.size + 1) @ ids.ravel() for ids in map(np.asarray, pieces)]


def _ids_job(files, count):
    def ours():
        return _fingerprints(midi.encode(file, exact_midibert=True) for file in files(count))

    def theirs(encode, share=1):
        return lambda: _fingerprints(map(encode, files(count)[: count // share]))

    others = [Side("symusic and NumPy", theirs(peers.midibert_ids))]
    if count == 909:
        others.append(Side("MidiBERT's loops", theirs(peers.authors_ids, 101), scale=101, is_authors=True))
    return Job(
        f"CP ids of {count} MIDI files",
        [Side("function", ours, warm_up=lambda: files(count))],
        others,
        0,
        is_headline=count == 909,
    )


def _length_job(files, count):
    def figures(summary):
        return [getattr(summary, name) for name in peers.LENGTHS]

    def with_class():
        metric = earmetrics.EncodingLength("cp-remi")
        metric.update(files(count))
        return figures(metric.summary())

    def with_function():
        return figures(midi.compare_encodings(files(count), ["cp-remi"], fidelity=False).summaries[0])

    peer = Side("symusic and NumPy", lambda: peers.built_in_figures(files(count), ["cp-remi"], fidelity=False))
    ours = [Side("class", with_class, warm_up=lambda: earmetrics.EncodingLength()), Side("function", with_function)]
    return Job(f"lengths of {count} MIDI files", ours, [peer], 0, is_headline=count == 909)


def _round_trip_job(files, count):
    pieces = cache(lambda: [midi.encode(file) for file in files(count)])

    def through(decode):
        return lambda: _fingerprints(midi.encode(decode(ids).dumps_midi()) for ids in pieces())

    ours = Side("function", through(midi.decode), warm_up=pieces)
    peer = Side("symusic and NumPy", through(lambda ids: peers.decoded(ids.numpy())))
    return Job(f"decoding {count} pieces to files, and encoding those", [ours], [peer], 0)


def _in_figures(rows):
    return [row[name] for row in rows for name in (*peers.LENGTHS, *peers.FIDELITY)]


def _tokenizer_job(files, count):
    warnings.filterwarnings("ignore", "miditok")

    def with_class():
        metrics = [earmetrics.EncodingLength(name, fidelity=True) for name in _TOKENIZERS]
        for metric in metrics:
            metric.update(files(count))
        return _in_figures(vars(metric.summary()) for metric in metrics)

    def with_function():
        return _in_figures(map(vars, midi.compare_encodings(files(count), _TOKENIZERS).summaries))

    ours = [
        Side("class", with_class, warm_up=lambda: earmetrics.EncodingLength("miditok.REMI")),
        Side("function", with_function),
    ]
    peer = Side("miditok and SciPy", lambda: peers.tokenizer_figures(files(count), _TOKENIZERS))
    return Job(f"REMI and Octuple, with fidelity, on {count} files", ours, [peer], 1e-3, is_headline=count == 50)


def _command_job(bench, folder, count, encodings):
    def command():
        output = bench.folder()
        bench.command("encoding", folder(count), "--encodings", *encodings, "--no-plots", "--output", output)
        return _in_figures(json.loads((output / "result.json").read_text())["encodings"])

    def script():
        arguments = [sys.executable, peers.__file__, folder(count)]
        return json.loads(subprocess.run([*arguments, *encodings], capture_output=True, check=True).stdout)

    ours = Side("command", command, warm_up=lambda: folder(count))
    peer = Side(
        "a script of symusic and NumPy" if encodings == peers.BUILT_IN else "a script of miditok and SciPy", script
    )
    return Job(f"comparing {', '.join(encodings)} on {count} files", [ours], [peer], 1e-3)


def _measure_batch(windows, device):
    piece = torch.zeros(windows * 512 - 200, 16, dtype=torch.long, device=device)
    return midi.windows(piece).ids


def _timing_job(bench, windows):
    batch = cache(lambda: _measure_batch(windows, bench.device))
    steps = _STEPS * 12 // windows

    def ours():
        metric = earmetrics.EncodingThroughput(warmup=0).to(bench.device)
        for _ in range(steps):
            with metric.timing(batch()):
                pass
        summary = metric.summary()
        return summary.notes_per_second * summary.seconds, summary.padding_share

    def plain():
        meter = _PlainMeter()
        for _ in range(steps):
            meter.start(batch())
            meter.stop()
        return meter.figures()

    title = f"timing {steps} empty steps of {windows} windows"
    return Job(title, [Side("class", ours, warm_up=ours)], [Side("torch", plain)], 1e-3, is_headline=windows == 12)


class _PlainMeter:
    """The same checks and figures, in torch and Python's numbers. It does not add up over ranks."""

    def __init__(self):
        self.notes = self.steps = self.slots = self.seconds = self.memory = 0

    def start(self, ids):
        lowest, highest = ids.flatten(1).aminmax(dim=0)
        if lowest.min() < 0 or (highest.view(-1, 4) >= ids.new_tensor(midi.VOCABULARY)).any():
            raise ValueError("These are not CP or Measure ids.")
        real = ids[..., ::4] != midi.PAD[0]
        self.notes += real.count_nonzero().item()
        self.steps += real[..., 0].count_nonzero().item()
        self.slots += ids.shape[0] * ids.shape[1]
        self.is_cuda, self.began = ids.is_cuda, time.perf_counter()

    def stop(self):
        import resource

        if self.is_cuda:
            torch.cuda.synchronize()
        self.seconds += time.perf_counter() - self.began
        self.memory = max(self.memory, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)

    def figures(self):
        return self.notes, 1 - self.steps / self.slots


def _callback_job(bench):
    def fit(callback):
        import lightning

        class Empty(lightning.LightningModule):
            def training_step(self, *_):
                pass

            def configure_optimizers(self):
                pass

        logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
        quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"), False)
        trainer = lightning.Trainer(accelerator=bench.device, devices=1, max_epochs=1, callbacks=callback, **quiet)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            trainer.fit(Empty(), iter([_measure_batch(12, bench.device)] * _STEPS))

    def ours():
        from earmetrics.lightning import ThroughputCallback

        fit(callback := ThroughputCallback(warmup=0))
        summary = callback.summary()
        return summary.notes_per_second * summary.seconds, summary.padding_share

    def plain():
        from lightning.pytorch.callbacks import LambdaCallback

        meter = _PlainMeter()
        start, stop = (lambda _, __, batch, ___: meter.start(batch)), (lambda *_: meter.stop())
        fit(LambdaCallback(on_train_batch_start=start, on_train_batch_end=stop))
        return meter.figures()

    sides = [Side("class", ours, warm_up=ours)], [Side("Lightning's LambdaCallback and torch", plain)]
    return Job(f"ThroughputCallback over {_STEPS} empty Lightning steps", *sides, 1e-3)
