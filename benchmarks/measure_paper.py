"""Table 1 of Araki, Mori and Tamura: pre-train on CP and on Measure, then classify composer and emotion.

Progress is saved every minute. Run it again with the same options to resume.
"""

import argparse
import copy
import json
import math
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from corpora import NOTES_PER_STEP, add_data_option, midibert_split, missing_files, stop_if_missing
from scipy import stats
from tabulate import tabulate

from earmetrics import EncodingThroughput, midi

CORPORA, PARTS = ("pop909", "pianist8", "emopia"), ("train", "valid", "test")
TASKS = {"composer": ("pianist8", 8), "emotion": ("emopia", 4)}
PAPER = {  # Of CP and of Measure.
    "composer accuracy": (0.6984, 0.7551),
    "emotion accuracy": (0.6789, 0.6075),
    "masked accuracy, padding counted right": (0.7314, 0.8383),
    "pre-training seconds": (142815, 84169),
    "GPU memory, MiB": (19623, 19857),
    "GPU utilisation": (0.95, 0.73),
}
WINDOW = 512
SAVE_SECONDS = 60
WARM_UP_SHARE = 0.1


class Schedule(NamedTuple):
    """`batch_size` is in whole windows, so a batch holds more short ones."""

    epochs: int
    rate: float
    batch_size: int


# Pre-training, then fine-tuning. The paper's size is budgeted by arithmetic, and not measured. A note costs 0.7 GFLOP
# in CP, and the stages see 40 x 2.1 and 3 x 10 x 0.8 million notes: 500 s at an assumed 150 TFLOPS, which leaves
# 100 s of ten minutes to compile, validate and save.
SCHEDULES = {
    "paper": (Schedule(40, 2e-4, 32), Schedule(10, 5e-5, 12)),
    "small": (Schedule(2, 2e-3, 2), Schedule(4, 1e-3, 4)),
}


class Stage:
    """Trains `model` on the windows of `parts`: masked notes if there are no `labels`, otherwise their classes."""

    def __init__(self, model, parts, labels, schedule, seed, arguments):
        self.model, self.parts, self.labels = model.to(arguments.device), parts, labels
        self.schedule, self.seed, self.arguments = schedule, seed, arguments
        self.optimizer = torch.optim.AdamW(model.parameters(), eps=1e-6, weight_decay=0.01, fused=True)
        self.throughput = EncodingThroughput()
        self.throughput.persistent(True)
        self.progress = {"step": 0, "seconds": 0.0, "best_accuracy": -1.0, "best_weights": None}
        if arguments.compile:
            for block in model.bert.blocks:  # They share one compiled graph.
                block.compile(dynamic=True)

    def batches(self, part, seed=0):
        batches = midi.length_buckets(self.parts[part].mask, steps=self.schedule.batch_size * WINDOW, seed=seed)
        return batches[: self.arguments.max_batches]

    def select(self, part, indices):
        ids, mask, piece = self.parts[part].select(indices, trim=False)
        multiple = 16 if self.arguments.compile else 1  # Other lengths would need more graphs.
        steps = multiple * math.ceil(int(mask.sum(1).max()) / multiple)
        return midi.Windows(*(tensor.to(self.arguments.device) for tensor in (ids[:, :steps], mask[:, :steps], piece)))

    def forward(self, batch, part, generator=None):
        """The loss, the accuracy, and how many notes or windows they are means of."""
        with torch.autocast(self.arguments.device, torch.bfloat16, enabled=self.arguments.precision == "bfloat16"):
            if self.labels is None:
                return self.model(batch.ids, generator)
            logits, truth = self.model(batch.ids), self.labels[part].to(self.arguments.device)[batch.piece]
            return F.cross_entropy(logits, truth), (logits.argmax(1) == truth).float().mean(), len(truth)

    @torch.no_grad()
    def accuracy(self, part):
        self.model.eval()
        # The same masks every epoch, so that the choice of the best compares like with like.
        generator = torch.Generator(self.arguments.device).manual_seed(0)
        results = [self.forward(self.select(part, indices), part, generator) for indices in self.batches(part)]
        self.model.train()
        return sum(accuracy.item() * count for _, accuracy, count in results) / sum(count for *_, count in results)

    def train_step(self, indices, rate):
        batch = self.select("train", indices)
        self.optimizer.param_groups[0]["lr"] = rate
        with self.throughput.timing(batch):
            self.optimizer.zero_grad()
            self.forward(batch, "train")[0].backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 3)
            self.optimizer.step()

    def keep_if_best(self, name):
        accuracy = self.accuracy("valid")
        print(f"{name}: validation accuracy {accuracy:.4f}", flush=True)
        if accuracy > self.progress["best_accuracy"]:
            self.progress.update(best_accuracy=accuracy, best_weights=copy.deepcopy(self.model.state_dict()))

    def train(self, checkpoint):
        """Train from where `checkpoint` left off, and end with the best epoch's weights."""
        saved_parts = {"model": self.model, "optimizer": self.optimizer, "throughput": self.throughput}
        if checkpoint.exists():
            saved = torch.load(checkpoint, "cpu", weights_only=True)
            self.progress = saved["progress"]
            for name, part in saved_parts.items():
                part.load_state_dict(saved[name])
        epochs = [self.batches("train", 1000 * self.seed + epoch) for epoch in range(self.schedule.epochs)]
        steps, last_save = self.schedule.epochs * len(epochs[0]), time.monotonic()
        for step in range(self.progress["step"], steps):
            start, (epoch, place) = time.monotonic(), divmod(step, len(epochs[0]))
            torch.manual_seed(1_000_000 * self.seed + step)  # So a resumed run draws what an unbroken one does.
            factor = min((step + 1) / (WARM_UP_SHARE * steps), (1 - step / steps) / (1 - WARM_UP_SHARE), 1)
            self.train_step(epochs[epoch][place], self.schedule.rate * factor)
            if place == len(epochs[0]) - 1:
                self.keep_if_best(f"{checkpoint.parent}, epoch {epoch + 1} of {len(epochs)}")
            now = time.monotonic()
            self.progress.update(step=step + 1, seconds=self.progress["seconds"] + now - start)
            if now > min(last_save + SAVE_SECONDS, self.arguments.deadline):
                states = {name: part.state_dict() for name, part in saved_parts.items()}
                save(states | {"progress": self.progress}, checkpoint)
                last_save = time.monotonic()
            if now > self.arguments.deadline:
                raise TimeoutError(f"Stopped at step {step + 1} of {steps} of {checkpoint.parent}.")
        self.model.load_state_dict(self.progress["best_weights"])

    def run(self, folder):
        """Train, or resume, or recall. The result of pre-training holds the encoder's weights."""
        result_file, checkpoint = folder / "result.pt", folder / "checkpoint.pt"
        if not result_file.exists():
            self.train(checkpoint)
            result = {"accuracy": self.accuracy("test"), "seconds": self.progress["seconds"]}
            if self.labels is None:
                result |= self.costs() | {"weights": self.model.bert.state_dict()}
            save(result, result_file)
            checkpoint.unlink(missing_ok=True)
        return torch.load(result_file, "cpu", weights_only=True)

    def costs(self):
        if math.isnan(self.throughput.compute()):  # Every step was a run's warm-up.
            return {}
        summary = self.throughput.summary()
        memory = round(summary.peak_memory_bytes / 2**20) if self.arguments.device == "cuda" else None
        return {"rate": round(summary.notes_per_second), "memory": memory, "utilisation": summary.gpu_utilisation}


def save(value, path):
    """A run that is killed leaves the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(value, path.with_suffix(".part"))
    path.with_suffix(".part").replace(path)


def run_encoding(encoding, splits, schedules, arguments):
    """One column of the table. A list holds a value for each seed."""
    pieces = {key: [midi.encode(f, encoding, exact_midibert=True) for f in files] for key, (files, _) in splits.items()}
    folder, column = arguments.output / arguments.size / encoding, {}

    def new_bert(seed):
        torch.manual_seed(seed)
        return midi.MidiBert(arguments.size, notes_per_step=NOTES_PER_STEP[encoding])

    # Unlike MidiBERT's, this pre-training never sees the tasks' test pieces.
    windows = {part: midi.windows([piece for corpus in CORPORA for piece in pieces[corpus, part]]) for part in PARTS}
    padding = 1 - midi.real_notes(windows["test"].ids).float().mean().item()
    masked = Stage(midi.MaskedNoteModel(new_bert(0)), windows, None, schedules[0], 0, arguments).run(folder / "masked")
    for task, (corpus, classes) in TASKS.items():
        # MidiBERT drops a composer's short last window; the paper's Measure figures show that it kept them.
        shortest = 256 if (task, encoding) == ("composer", "cp") else 1
        windows = {part: midi.windows(pieces[corpus, part], min_steps=shortest) for part in PARTS}
        labels = {part: torch.tensor(splits[corpus, part][1]) for part in PARTS}
        column[f"{task} accuracy"] = accuracies = []
        for seed in range(1, arguments.seeds + 1):
            model = midi.SequenceClassifier(new_bert(seed), classes)
            model.bert.load_state_dict(masked["weights"])
            stage = Stage(model, windows, labels, schedules[1], seed, arguments)
            accuracies.append(stage.run(folder / f"{task}-{seed}")["accuracy"])
        train, test = (labels[part][windows[part].piece] for part in ("train", "test"))
        column[f"{task}, majority class"] = (test == train.mode().values).float().mean().item()
        column[f"{task}, test windows"] = len(test)
    return column | {
        "masked accuracy, real notes": masked["accuracy"],
        # What MidiBERT's count gives if masked padding is always guessed right.
        "masked accuracy, padding counted right": 1 - (1 - padding) * (1 - masked["accuracy"]),
        "padding in fixed windows": padding,
        "pre-training seconds": round(masked["seconds"]),
        "notes per second": masked.get("rate"),
        "GPU memory, MiB": masked.get("memory"),
        "GPU utilisation": masked.get("utilisation"),
    }


def seed_interval(accuracies):
    """Student's 95% interval of the mean over seeds. It holds for these test windows, and not for others."""
    margin = stats.t.ppf(0.975, len(accuracies) - 1) * stats.sem(accuracies)
    return np.clip(np.mean(accuracies) + np.array([-margin, margin]), 0, 1)


def cell(value):
    if isinstance(value, list):
        low, high = seed_interval(value)
        return f"{np.mean(value):.3f} [{low:.3f}, {high:.3f}]"
    return "-" if value is None else f"{round(value, 4):.7g}"


def keep_settings(settings, path):
    """Progress made under other settings must not pass for this run's."""
    text = json.dumps(settings)
    if path.exists() and (earlier := path.read_text(encoding="utf-8")) != text:
        raise SystemExit(f"{path.parent} holds a run with {earlier}, not {text}. Give another --output.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def parse(argv):
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--size", choices=SCHEDULES, default="small")
    parser.add_argument("--epochs", type=int, nargs=2, metavar=("PRE", "FINE"), help="instead of the size's own")
    parser.add_argument("--batch-size", type=int, help="in windows of 512 steps, instead of the size's own")
    parser.add_argument("--precision", choices=("float32", "bfloat16"), help="default: bfloat16 on a GPU")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, help="default: on a GPU")
    parser.add_argument("--seeds", type=int, default=3, help="of fine-tuning")
    parser.add_argument("--minutes", type=float, default=math.inf, help="save and stop after this long")
    parser.add_argument("--max-batches", type=int, help="of each epoch and each test, to try the script out")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--output", type=Path, default=Path("results/measure"))
    arguments = parser.parse_args(argv)
    counts = (*(arguments.epochs or ()), arguments.batch_size, arguments.max_batches)
    if any(count is not None and count < 1 for count in counts) or arguments.seeds < 2:
        parser.error("--epochs, --batch-size and --max-batches must be at least 1, and an interval needs 2 --seeds.")
    on_gpu = arguments.device == "cuda"
    arguments.precision = arguments.precision or ("bfloat16" if on_gpu else "float32")
    arguments.compile = on_gpu if arguments.compile is None else arguments.compile
    arguments.deadline = time.monotonic() + 60 * arguments.minutes
    return arguments


def main(argv=None):
    arguments = parse(argv)
    stop_if_missing(missing_files([arguments.data / "midibert-splits.json"], "the splits of wazenmai/MIDI-BERT"))
    splits = {(corpus, part): midibert_split(arguments.data, corpus, part) for corpus in CORPORA for part in PARTS}
    files = {corpus: [file for part in PARTS for file in splits[corpus, part][0]] for corpus in CORPORA}
    stop_if_missing([line for corpus in CORPORA for line in missing_files(files[corpus], corpus)])
    schedules = [
        Schedule(epochs or own.epochs, own.rate, arguments.batch_size or own.batch_size)
        for own, epochs in zip(SCHEDULES[arguments.size], arguments.epochs or (None, None), strict=True)
    ]
    settings = {"schedules": schedules, "precision": arguments.precision, "max_batches": arguments.max_batches}
    keep_settings(settings, arguments.output / arguments.size / "settings.json")
    try:
        cp, measure = (run_encoding(encoding, splits, schedules, arguments) for encoding in NOTES_PER_STEP)
    except TimeoutError as stop:
        print(f"{stop} Run it again to resume.")
        return
    rows = [[name, *map(cell, (cp[name], measure[name], *PAPER.get(name, (None, None))))] for name in cp]
    print(tabulate(rows, ["", "CP", "Measure", "CP, paper", "Measure, paper"], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
