"""The package as users get it: from the built wheel, outside the checkout."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_the_whole_package(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
        entry_points = wheel.read(next(name for name in names if name.endswith("entry_points.txt"))).decode()
    sources = {path.relative_to(ROOT / "src").as_posix() for path in (ROOT / "src").rglob("*.py")}
    assert sources | {"earmetrics/py.typed"} <= names
    assert "earmetrics = earmetrics.cli:main" in entry_points


def test_the_oldest_versions_tested_are_the_oldest_admitted():
    pins = dict(re.findall(r"^(\S+)==(\S+)", (ROOT / "tests/oldest.txt").read_text(), re.MULTILINE))
    for name in ("torchmetrics", "transformers"):
        assert f'"{name}>={pins[name]}"' in (ROOT / "pyproject.toml").read_text()
