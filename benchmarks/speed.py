"""Every speed benchmark: earmetrics beside the best peer, through each interface, with a check that they agree."""

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

from jobs.harness import Bench, run_job
from tabulate import tabulate

SUBJECTS = ("networks", "cochlea", "distances", "helix", "concentration", "midi")
HEADERS = ["job", "interface", "ours, s", "peer", "peer, s", "ratio", "difference"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUBJECTS, default=SUBJECTS)
    parser.add_argument("--match", default="", help="only the jobs whose titles hold this text")
    parser.add_argument("--headlines", action="store_true", help="only the main jobs of each subject")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--data", type=Path, default=os.environ.get("EARMETRICS_DATA"), help="the real data sets")
    arguments = parser.parse_args()
    for subject in arguments.only:
        rows, notes = [], []
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(Path(scratch), arguments.device, arguments.data)
            for job in importlib.import_module(f"jobs.{subject}").jobs(bench):
                if arguments.match in job.title and (job.is_headline or not arguments.headlines):
                    new_rows, note = run_job(job)
                    print(*(" | ".join(row) for row in new_rows), sep="\n", file=sys.stderr)
                    rows += new_rows
                    notes += [f"{job.title}: {note}"] if note else []
        print(f"## {subject}\n", tabulate(rows, HEADERS, "github", disable_numparse=True), "", *notes, "", sep="\n")


if __name__ == "__main__":
    main()
