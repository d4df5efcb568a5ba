"""Runs one job of ours.py or peers.py in a process of its own, and prints its times as JSON."""

import importlib
import json
import sys
import time
from pathlib import Path


def main(side, job, folder, options):
    work, scale = getattr(importlib.import_module(side), job)(Path(folder), **json.loads(options))
    runs = []
    # The first run is what a command pays, and warms up for the rest. Short jobs are repeated for a steadier time.
    while len(runs) < 2 or (job != "audio_bert_score" and len(runs) < 6 and sum(run[0] for run in runs) < 3):
        start = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - start
        skipped = result.get("skipped_seconds", 0) if isinstance(result, dict) else 0
        runs.append((seconds, skipped, time.time()))
    warm = min(seconds + skipped for seconds, skipped, _ in runs[1:])
    first_done = runs[0][2] + runs[0][1] + (scale - 1) * warm
    print(json.dumps({"seconds": scale * warm, "first_done": first_done, "result": result}))


if __name__ == "__main__":
    main(*sys.argv[1:])
