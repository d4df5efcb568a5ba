"""The package as users get it: from the built wheel, outside the checkout."""

import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
import soundfile
from scores import random_score
from seeded import noise

import earmetrics

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module", params=["python3.14", "python3.15"])
def new_environment(request):
    """Its folder of programs. It takes gigabytes, so it is not left for pytest to keep."""
    python = shutil.which(request.param) or pytest.skip(f"{request.param} is not installed")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([python, "-m", "venv", folder], check=True)
        yield Path(folder, "bin")


def test_the_wheel_holds_the_whole_package(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        entry_points = archive.read(next(name for name in names if name.endswith("entry_points.txt"))).decode()
    sources = {path.relative_to(ROOT / "src").as_posix() for path in (ROOT / "src").rglob("*.py")}
    assert sources | {"earmetrics/py.typed", "earmetrics/__init__.pyi"} <= names
    assert "earmetrics = earmetrics.cli:main" in entry_points


@pytest.mark.installed
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_each_command_runs_in_a_new_environment(new_environment, wheel, source, tmp_path):
    def run(program, *arguments, code=0):
        done = subprocess.run([new_environment / program, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == code, done.stderr[-4000:]
        return done.stderr

    run("pip", "uninstall", "--yes", "earmetrics")
    run("pip", "install", wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    for folder in ("audio/g", "audio/r", "midi"):
        (tmp_path / folder).mkdir(parents=True)
    for k in range(6):
        soundfile.write(tmp_path / f"audio/r/{k}.flac", noise(8000, seed=k).numpy(), 16000)
        soundfile.write(tmp_path / f"audio/g/{k}.wav", noise(11025, seed=k).numpy() / (k + 1), 22050)
    (tmp_path / "ratings.csv").write_text(
        "generated,reference,rating\n" + "".join(f"audio/g/{k},audio/r/{k},{k}\n" for k in range(6))
    )
    random_score(0, 30).dump_midi(tmp_path / "midi/piece.mid")
    for command in (
        "score audio/g audio/r --extractor openai/whisper-tiny --metrics fad kad "
        "--output results/score.json --plot time.png",
        "calibrate ratings.csv --extractor openai/whisper-tiny --folds 2 --trials 2",
        "helicality openai/whisper-tiny --pitches 60 71",
        "concentration audio",
    ):
        run("earmetrics", *command.split())
    has_midi = (new_environment / "python3.14").exists()
    assert ("symusic has no build" in run("earmetrics", "encoding", "midi", code=0 if has_midi else 2)) != has_midi
    saved = [json.loads(file.read_text()) for file in (tmp_path / "results").rglob("*.json")]
    assert [result["settings"]["earmetrics"] for result in saved] == (4 + has_midi) * [earmetrics.__version__]
    run("python", "-c", "from earmetrics import *")
