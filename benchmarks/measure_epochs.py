"""A pre-training epoch on POP909, Pianist8 and EMOPIA in CP and in Measure, and a step at the paper's size."""

import argparse

import torch
from corpora import NOTES_PER_STEP, add_data_option, midi_files
from tabulate import tabulate

from earmetrics import EncodingThroughput, midi


def train(size, encoding, batches, device):
    model = midi.MaskedNoteModel(midi.MidiBert(size, notes_per_step=NOTES_PER_STEP[encoding])).to(device)
    optimizer, metric = torch.optim.AdamW(model.parameters()), EncodingThroughput(warmup=1)
    for batch in [batches[0], *batches]:
        with metric.timing(batch):
            optimizer.zero_grad()
            model(batch.ids.to(device)).loss.backward()
            optimizer.step()
    return metric.summary()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--size", choices=("small", "paper"), default="small")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    files, rows, steps = midi_files(arguments.data), [], []
    cut = {name: midi.windows([midi.encode(f, name, exact_midibert=True) for f in files]) for name in NOTES_PER_STEP}
    for batching in ("fixed windows", "length buckets"):
        seconds = {}
        for encoding, windows in cut.items():
            if batching == "length buckets":
                batches = list(map(windows.select, midi.length_buckets(windows.mask)))
            else:
                batches = [windows.select(part, trim=False) for part in torch.randperm(len(windows.ids)).split(12)]
            summary = train(arguments.size, encoding, batches, arguments.device)
            seconds[encoding] = summary.seconds
            figures = (
                summary.padding_share,
                round(summary.notes_per_second),
                summary.seconds,
                summary.seconds / seconds["cp"],
            )
            rows.append([batching, encoding, len(batches), *figures])
    for encoding, windows in cut.items():
        summary = train("paper", encoding, [windows.select(range(12), trim=False)], arguments.device)
        steps.append(f"{encoding} {summary.seconds:.1f} s")
    headers = ["batches of 12 x 512 steps", "encoding", "batches", "padding", "notes/s", "epoch, s", "against CP"]
    print(tabulate(rows, headers, "github", floatfmt=".2f"))
    print(f"\nOne step at the paper's size: {', '.join(steps)}; peak {summary.peak_memory_bytes / 2**30:.1f} GiB")


if __name__ == "__main__":
    main()
