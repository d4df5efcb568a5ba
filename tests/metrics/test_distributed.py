import csv
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
from seeded import noise

from earmetrics.functional import audio_bert_score


def torchrun(*arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment)
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


def test_every_metric_gives_the_one_process_result():
    assert torchrun(Path(__file__).with_name("ddp_worker.py")).count("agrees") == 2


def test_score_is_sharded_with_no_pair_counted_twice(tmp_path, toy_speech):
    files = [[tmp_path / side / f"{k:02}.wav" for k in range(17)] for side in ("generated", "reference")]
    for seed, file in enumerate(files[0] + files[1]):
        file.parent.mkdir(exist_ok=True)
        soundfile.write(file, noise(2000, seed=seed).numpy(), 16000)
    options = "--extractor", toy_speech, "--device", "cpu", "--output", tmp_path / "scores.csv"
    output = torchrun("-m", "earmetrics", "score", files[0][0].parent, files[1][0].parent, *options)
    with (tmp_path / "scores.csv").open(encoding="utf-8-sig") as table:
        rows = sorted((row["name"], float(row["f1"])) for row in csv.DictReader(table))
    assert [f1 for _, f1 in rows] == pytest.approx(audio_bert_score(*files, extractor=toy_speech).f1.tolist(), abs=1e-5)
    assert output.count("Means") == 1
