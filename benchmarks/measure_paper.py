"""Table 1 of Araki, Mori and Tamura: pre-train on CP and on Measure, then classify composer and emotion.

Run it again with the same --output to resume from the last finished epoch.
"""

import argparse
import json
import logging
import warnings
from pathlib import Path
from typing import NamedTuple

import lightning
import torch
import torch.nn.functional as F
from corpora import NOTES_PER_STEP, add_data_option, midibert_split
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, Timer
from tabulate import tabulate
from torch.utils.data import DataLoader

from earmetrics import midi
from earmetrics.lightning import ThroughputCallback

TASKS = {"composer": ("pianist8", 8), "emotion": ("emopia", 4)}
PAPER = {  # Composer, emotion, pre-training seconds, MiB, GPU use, masked accuracy with padding.
    "cp": (0.6984, 0.6789, 142815, 19623, 0.95, 0.7314),
    "measure": (0.7551, 0.6075, 84169, 19857, 0.73, 0.8383),
}


class Schedule(NamedTuple):
    epochs: int
    patience: int
    rate: float
    batch_steps: int
    anneal: bool


SCHEDULES = {  # Pre-training, then fine-tuning.
    "paper": (Schedule(500, 30, 2e-5, 12 * 512, False), Schedule(10, 4, 2e-5, 12 * 512, False)),
    "small": (Schedule(5, 5, 2e-3, 4 * 512, True), Schedule(10, 10, 5e-4, 8 * 512, True)),
}


class Stage(lightning.LightningModule):
    """Trains `model` on the windows of `parts`: masked notes if there are no `labels`, otherwise their classes."""

    def __init__(self, model, parts, labels, schedule):
        super().__init__()
        self.model, self.parts, self.labels, self.schedule = model, parts, labels, schedule
        self.throughput, self.costs = ThroughputCallback(name=None), {}

    def loader(self, part, seed=0):
        windows = self.parts[part]
        batches = midi.length_buckets(windows.mask, steps=self.schedule.batch_steps, seed=seed)
        return DataLoader(batches, batch_size=None, collate_fn=windows.select)

    def train_dataloader(self):
        return self.loader("train", self.current_epoch)

    def val_dataloader(self):
        return self.loader("valid")

    def test_dataloader(self):
        return self.loader("test")

    def step(self, batch, part, generator=None):
        if self.labels is None:
            return self.model(batch.ids, generator)
        logits, truth = self.model(batch.ids), self.labels[part].to(self.device)[batch.piece]
        return F.cross_entropy(logits, truth), (logits.argmax(1) == truth).float().mean(), len(truth)

    def training_step(self, batch, _):
        return self.step(batch, "train")[0]

    def evaluate(self, batch, index, part):
        # The same masks every epoch, so that early stopping compares like with like.
        loss, accuracy, count = self.step(batch, part, torch.Generator(self.device).manual_seed(index))
        self.log_dict({"loss": loss, "accuracy": accuracy}, batch_size=count, prog_bar=True)

    def validation_step(self, batch, index):
        self.evaluate(batch, index, "valid")

    def test_step(self, batch, index):
        self.evaluate(batch, index, "test")

    def on_save_checkpoint(self, checkpoint):
        if self.throughput.metric.update_count:
            summary = self.throughput.metric.summary()
            self.costs = {"notes_per_second": round(summary.notes_per_second), "gpu": summary.gpu_utilisation}
            self.costs["memory"] = summary.peak_memory_bytes / 2**20 if self.device.type == "cuda" else None
        checkpoint["costs"] = self.costs

    def on_load_checkpoint(self, checkpoint):
        self.costs = self.costs or checkpoint["costs"]

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), self.schedule.rate, eps=1e-6, weight_decay=0.01)
        steps = self.schedule.epochs * len(self.loader("train"))

        def factor(step):
            return min(10 * (step + 1) / steps, (1 - step / steps) / 0.9) if self.schedule.anneal else 1

        return [optimizer], [{"scheduler": torch.optim.lr_scheduler.LambdaLR(optimizer, factor), "interval": "step"}]


def run_stage(stage, folder, arguments):
    """Train, or resume, or recall. The stage ends up with its best epoch's weights."""
    result_file, last = folder / "result.json", folder / "last.ckpt"
    best = ModelCheckpoint(folder, "best", monitor="accuracy", mode="max", enable_version_counter=False)
    latest, timer = ModelCheckpoint(folder, "last", enable_version_counter=False), Timer()
    trainer = lightning.Trainer(
        accelerator=arguments.device,
        devices=1,
        max_epochs=stage.schedule.epochs,
        gradient_clip_val=3 if stage.labels is None else None,
        callbacks=[timer, stage.throughput, EarlyStopping("loss", patience=stage.schedule.patience), best, latest],
        reload_dataloaders_every_n_epochs=1,
        logger=False,
        enable_model_summary=False,
        enable_progress_bar=not arguments.quiet,
        num_sanity_val_steps=0,
    )
    finished = result_file.exists()
    if not finished:
        trainer.fit(stage, ckpt_path=last if last.exists() else None, weights_only=True)
    stage.load_state_dict(torch.load(folder / "best.ckpt", "cpu", weights_only=True)["state_dict"])
    if not finished:
        accuracy = trainer.test(stage, verbose=False)[0]["accuracy"]
        result_file.write_text(json.dumps({"accuracy": accuracy, "seconds": timer.time_elapsed(), **stage.costs}))
    return json.loads(result_file.read_text())


def run_encoding(encoding, arguments):
    pretraining, finetuning = (
        schedule._replace(epochs=arguments.epochs or schedule.epochs) for schedule in SCHEDULES[arguments.size]
    )
    splits = {
        (corpus, part): midibert_split(arguments.data, corpus, part)
        for corpus in ("pop909", "pianist8", "emopia")
        for part in ("train", "valid", "test")
    }
    pieces = {key: [midi.encode(f, encoding, exact_midibert=True) for f in files] for key, (files, _) in splits.items()}
    parts = ("train", "valid", "test")
    folder = arguments.output / arguments.size / encoding

    def new_bert():
        lightning.seed_everything(2021, verbose=False)
        return midi.MidiBert(arguments.size, notes_per_step=NOTES_PER_STEP[encoding])

    # Unlike MidiBERT's, this pre-training never sees the tasks' test pieces.
    windows = {part: midi.windows([p for key in pieces if key[1] == part for p in pieces[key]]) for part in parts}
    pretrained = Stage(midi.MaskedNoteModel(new_bert()), windows, None, pretraining)
    results = {"pretraining": run_stage(pretrained, folder / "pretraining", arguments)}
    results["padding"] = 1 - midi.real_notes(windows["test"].ids).float().mean().item()
    for task, (corpus, classes) in TASKS.items():
        # MidiBERT drops a composer's short last window; the paper's Measure figures show that it kept them.
        shortest = 256 if (task, encoding) == ("composer", "cp") else 1
        windows = {part: midi.windows(pieces[corpus, part], min_steps=shortest) for part in parts}
        labels = {part: torch.tensor(splits[corpus, part][1]) for part in parts}
        bert = new_bert()
        bert.load_state_dict(pretrained.model.bert.state_dict())
        stage = Stage(midi.SequenceClassifier(bert, classes), windows, labels, finetuning)
        train, test = (labels[part][windows[part].piece] for part in ("train", "test"))
        majority = (test == train.mode().values).float().mean().item()
        results[task] = run_stage(stage, folder / task, arguments) | {"majority": majority, "windows": len(test)}
    return results


def print_results(results):
    rows = []

    def add(name, ours, paper_column=None):
        papers = [None if paper_column is None else PAPER[encoding][paper_column] for encoding in results]
        values = [*map(ours, results.values()), *papers]
        rows.append([name, *("-" if value is None else f"{round(value, 4):.7g}" for value in values)])

    for column, task in enumerate(TASKS):
        add(f"{task} accuracy", lambda result, task=task: result[task]["accuracy"], column)
        add(f"{task}, majority class", lambda result, task=task: result[task]["majority"])
        add(f"{task}, test windows", lambda result, task=task: result[task]["windows"])
    add("masked accuracy, real notes", lambda result: result["pretraining"]["accuracy"])
    # What MidiBERT's count gives if masked padding is always guessed right.
    add(
        "masked accuracy, padding counted right",
        lambda r: 1 - (1 - r["padding"]) * (1 - r["pretraining"]["accuracy"]),
        5,
    )
    add("padding in fixed windows", lambda result: result["padding"])
    add("pre-training seconds", lambda result: round(result["pretraining"]["seconds"]), 2)
    add("notes per second", lambda result: result["pretraining"].get("notes_per_second"))
    add("GPU memory, MiB", lambda result: result["pretraining"].get("memory"), 3)
    add("GPU utilisation", lambda result: result["pretraining"].get("gpu"), 4)
    print(tabulate(rows, ["", "CP", "Measure", "CP, paper", "Measure, paper"], "github", disable_numparse=True))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--size", choices=SCHEDULES, default="small")
    parser.add_argument("--epochs", type=int, help="of every stage, instead of the size's own")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--output", type=Path, default=Path("results/measure"))
    parser.add_argument("--quiet", action="store_true")
    arguments = parser.parse_args(argv)
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", ".*(does not have many workers|exists and is not empty).*")
    print_results({encoding: run_encoding(encoding, arguments) for encoding in NOTES_PER_STEP})


if __name__ == "__main__":
    main()
