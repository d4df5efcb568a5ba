"""Train the BPE tokenizer of docs/encoding-length.md. It learns from EMOPIA, so that POP909 is out of sample."""

import argparse
from pathlib import Path

from corpora import add_data_option

from earmetrics import midi


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--output", type=Path, default=Path("bpe.json"))
    arguments = parser.parse_args()
    tokenizer = midi.load_tokenizer("miditok.REMI")
    tokenizer.train(vocab_size=10_000, files_paths=sorted(arguments.data.glob("emopia/*.mid")))
    tokenizer.save(arguments.output)


if __name__ == "__main__":
    main()
