"""Every speed benchmark: earmetrics beside its peer, each in a process of its own, with peak memory."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import inputs
from corpora import midi_files
from tabulate import tabulate

HERE = Path(__file__).parent
HEADERS = ["job", "interface", "ours, s", "peer, s", "ratio", "ours, MiB", "peer, MiB"]
INTERFACES = ("class", "function", "command")
WHISPER, WAV2VEC2 = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"
# A process inherits its parent's peak memory, so a small one stands between.
METER = (
    "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
)


def launch(*arguments):
    """The start time, the seconds, the output's lines and the peak MiB of a Python process."""
    start = time.time()
    done = subprocess.run(
        [sys.executable, "-c", METER, sys.executable, *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    *lines, peak = done.stdout.splitlines()
    return start, time.time() - start, lines, round(int(peak) / 2 ** (20 if sys.platform == "darwin" else 10))


class Bench:
    def __init__(self, scratch, device, data):
        self.scratch, self.device, self.data, self.rows, self.notes = scratch, device, data, [], []

    def folder(self, make, *arguments, **options):
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        make(folder, *arguments, **options)
        return folder

    def job(self, side, name, folder, **options):
        options = json.dumps({"device": self.device, **options}, default=str)
        start, _, lines, memory = launch(HERE / "worker.py", side, name, folder, options)
        result = json.loads(lines[-1])
        return result | {"memory": memory, "command_seconds": result["first_done"] - start}

    def add(self, title, interface, ours, peer):
        theirs = peer["command_seconds" if interface == "command" else "seconds"]
        ratio = theirs / ours["seconds"]
        times = [f"{x:.3g}" if x < 1000 else f"{x:,.0f}" for x in (ours["seconds"], theirs, ratio)]
        self.rows.append([title, interface, *times, ours["memory"], peer["memory"]])
        print(*self.rows[-1], sep=" | ", file=sys.stderr)

    def compare(self, title, name, folder, interfaces, command=(), only_ours=None, **options):
        peer = self.job("peers", name, folder, **options)
        for interface in interfaces:
            if interface == "command":
                _, seconds, _, memory = launch("-m", "earmetrics", *command)
                ours = {"seconds": seconds, "memory": memory}
            else:
                ours = self.job("ours", name, folder, interface=interface, **options, **(only_ours or {}))
            self.add(title, interface, ours, peer)

    def report_options(self):
        return "--no-plots", "--output", tempfile.mkdtemp(dir=self.scratch)


def ast_cases(bench):
    """AST on 10 s clips against the authors' way of running it."""
    options = {"model": "ast", "layer": 13, "weights": bench.folder(inputs.ast_weights)}
    pairs = 4 if bench.device == "cpu" else 64
    distinct, shared = (bench.folder(inputs.audio_pairs, pairs, per_reference=k) for k in (1, 4))
    peer = bench.job("peers", "audio_bert_score", distinct, **options)
    for title, folder, extra in (
        ("float32, all clips distinct", distinct, {}),
        ("bfloat16", distinct, {"dtype": "bfloat16"}),
        ("float32, four generations a reference", shared, {}),
        ("float32, second epoch", distinct, {"second_epoch": True}),
    ):
        ours = bench.job("ours", "audio_bert_score", folder, interface="class", **options, **extra)
        bench.add(f"AST, {pairs} pairs, {title}", "class", ours, peer)
        if folder == distinct:
            gap = max(abs(a - b) for a, b in zip(ours["result"], peer["result"], strict=False))
            bench.notes.append(f"{title}: F1 differs from the peer's by at most {gap:.1e}")
    folder = bench.folder(inputs.audio_pairs, 20, per_reference=4)
    plain, sweep = (
        bench.job("ours", "audio_bert_score", folder, interface=k, **options) for k in ("class", "calibrate")
    )
    bench.notes.append(
        f"Calibrating 13 layers x 100 settings on 20 pairs: {sweep['seconds']:.1f} s, "
        f"{sweep['seconds'] / plain['seconds']:.2f} times a plain run"
    )
    folder = bench.folder(inputs.audio_pairs, 1, 600)
    command = "score", folder / "generated", folder / "reference", "--weights", options["weights"]
    _, seconds, _, memory = launch("-m", "earmetrics", *command, "--device", bench.device)
    bench.notes.append(f"Two 10-minute clips: {seconds:.0f} s, {memory} MiB")


def interfaces_of(bench, model, name):
    """An extractor through each interface, on one pair and on ten batches of four."""
    from earmetrics.extractors.table import EXTRACTORS

    weights = bench.folder(inputs.ast_weights) if model == "ast" else None
    options = {"model": model, "layer": EXTRACTORS[model].preset.layer or 13, "weights": weights}
    for title, pairs, shape in (
        ("1 pair of 10 s", 1, {}),
        ("40 pairs of 10 s", 40, {}),
        ("4 pairs of 1 s", 4, {"seconds": 1}),
        ("4 ragged pairs of 1 to 10 s", 4, {"seconds": (1, 10)}),
        ("4 pairs of 5 s, 44.1 kHz stereo", 4, {"seconds": 5, "rate": 44100, "channels": 2}),
    ):
        folder = bench.folder(inputs.audio_pairs, pairs, **shape)
        command = ["score", folder / "generated", folder / "reference", "--device", bench.device]
        command += ["--weights", weights] if weights else ["--extractor", model]
        bench.compare(f"{name}, {title}", "audio_bert_score", folder, INTERFACES, command, **options)


def ast(bench):
    """AudioBERTScore with AST, against the authors' way of running it."""
    interfaces_of(bench, "ast", "AST")


def whisper(bench):
    """AudioBERTScore with Whisper tiny, against transformers on one clip at a time."""
    interfaces_of(bench, WHISPER, "Whisper tiny")


def wav2vec2(bench):
    """AudioBERTScore with wav2vec 2.0, likewise."""
    interfaces_of(bench, WAV2VEC2, "wav2vec 2.0")


def bfloat16(bench):
    """What bfloat16 does to the scores of real weights on real speech."""
    import torch

    from earmetrics import functional, read_ratings

    if not bench.data:
        bench.notes.append("Not run: it needs --data")
        return
    pairs = read_ratings(bench.data / "codec-mushra/ratings.csv")[:2]
    for model in (WHISPER, WAV2VEC2):
        exact, rounded = (
            functional.audio_bert_score(*pairs, extractor=model, dtype=d).f1 for d in (torch.float32, torch.bfloat16)
        )
        bench.notes.append(f"{model}: F1 moves by at most {(exact - rounded).abs().max():.1e} over {len(exact)} pairs")


def helicality(bench):
    """Against 40-start SciPy and the paper's Optuna protocol, which are timed on a few fits."""
    for layers, dim in ((1, 768), (72, 4800), (720, 4800)):
        folder = bench.folder(inputs.pitch_features, layers, dim)
        bench.compare(f"{layers} x 36 x {dim}, against SciPy", "helicality", folder, INTERFACES[:2])
        if layers == 72:
            ours = bench.job("ours", "helicality", folder, interface="function")
            bench.add(
                "72 x 36 x 4800, against Optuna", "function", ours, bench.job("peers", "helicality_optuna", folder)
            )
    for low, high in ((60, 71), (0, 119)):
        folder = bench.folder(inputs.note_clips, range(low, high + 1))
        command = "helicality", WHISPER, "--pitches", low, high, "--device", bench.device, *bench.report_options()
        title = f"Whisper tiny, {high - low + 1} notes"
        bench.compare(title, "helicality_of_notes", folder, ["class", "command"], command, model=WHISPER)


def concentration(bench):
    """Against scikit-learn and shap, and TiTok against a plain one-image loop."""
    for clips in (300, 3000, 30000):
        folder = bench.folder(inputs.labelled_tokens, clips)
        bench.compare(f"{clips} clips x 128 tokens", "concentration", folder, INTERFACES[:2])
    for clips, form, shape in (
        *((clips, "0.3 to 0.6 s", {"rates": [8000]}) for clips in (60, 3000, 30000)),
        (60, "1 to 5 s, 44.1 kHz stereo", {"seconds": (1, 5), "rates": [44100], "channels": 2}),
        (60, "1 s, 16 and 44.1 kHz", {"seconds": (1, 1), "rates": [16000, 44100]}),
    ):
        folder, title = bench.folder(inputs.labelled_audio, clips, **shape), f"k-means, {clips} files of {form}"
        command = "concentration", folder, *bench.report_options()
        bench.compare(title, "concentration_of_audio", folder, ["class", "command"], command, rate=min(shape["rates"]))
    weights = {"weights": bench.folder(inputs.titok_weights)}
    for clips in (1, 40):
        folder = bench.folder(inputs.labelled_audio, clips)
        bench.compare(f"TiTok-B-64, {2 * clips} images", "titok", folder, ["class"], only_ours=weights)


def encoding(bench):
    """Against miditok's CPWord, and the cost of 1,000 timings against torchmetrics' aggregators."""
    files = midi_files(bench.data) if bench.data else []
    if not files:
        bench.notes.append("Encoding was not run: it needs --data")
    for part in filter(None, (files[::240], files, 10 * files)):
        folder = bench.folder(inputs.midi_links, part)
        bench.compare(
            f"{len(part)} MIDI files", "cp_word", folder, INTERFACES, ("encoding", folder, *bench.report_options())
        )
    for windows in (1, 120):
        bench.compare(
            f"1,000 timings of {windows} x 512 steps", "throughput", bench.scratch, ["class"], windows=windows
        )


def epochs(bench):
    """Training on CP and on Measure."""
    if bench.data:
        bench.notes += launch(HERE / "measure_epochs.py", "--data", bench.data, "--device", bench.device)[2]
    else:
        bench.notes.append("Not run: it needs --data")


def overheads(bench):
    """Start-up, and memory over 1,000 updates."""
    script = (
        "import time, torchmetrics; start = time.perf_counter(); from earmetrics import AudioBERTScore, Helicality, "
        "TokenConcentration, EncodingLength, EncodingThroughput; print(time.perf_counter() - start)"
    )
    seconds = min(float(launch("-c", script)[2][0]) for _ in range(3))
    bench.notes.append(f"Importing all five metrics adds {seconds:.2f} s to importing torchmetrics")
    bench.notes.append(f"earmetrics --help: {min(launch('-m', 'earmetrics', '--help')[1] for _ in range(3)):.2f} s")
    bench.notes += launch(HERE / "memory.py", "--device", bench.device)[2]


SUITES = {
    suite.__name__: suite
    for suite in (ast_cases, ast, whisper, wav2vec2, bfloat16, helicality, concentration, encoding, epochs, overheads)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--data", type=Path, default=os.environ.get("EARMETRICS_DATA"), help="for the MIDI corpora")
    arguments = parser.parse_args()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(Path(scratch), arguments.device, arguments.data)
            SUITES[name](bench)
        table = [tabulate(bench.rows, HEADERS, "github", disable_numparse=True), ""] if bench.rows else []
        print(f"## {name}: {SUITES[name].__doc__}\n", *table, *bench.notes, "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
