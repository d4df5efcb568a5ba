"""What the subcommands share: the device, messages, and saving reports."""

import itertools
import json
import math
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tabulate import tabulate
from tqdm import tqdm

from earmetrics import __version__

if TYPE_CHECKING:
    import torch


def choose_device(name: str | None) -> "torch.device":
    import torch

    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"--device {name} cannot be used: {error}") from error


def network_options(arguments: Namespace) -> dict[str, Any]:
    import torch

    return {"weights": arguments.weights, "dtype": getattr(torch, arguments.dtype)}


def warn(message: object) -> None:
    tqdm.write(f"earmetrics: {message}", file=sys.stderr)


def note_ignored(files: Sequence[Path]) -> None:
    if files:
        more = f" and {len(files) - 10} more" if len(files) > 10 else ""
        warn(f"ignored, by extension: {', '.join(map(str, files[:10]))}{more}")


def print_table(rows: Iterable[Sequence[Any]], headers: Sequence[str] = (), digits: int = 3) -> None:
    """Print aligned columns. Text stays as it is, even where it looks like a number."""
    cells = [[f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    print(tabulate(cells, headers, tablefmt="simple" if headers else "plain", disable_numparse=True))


def check_new(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite.")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Replace a file in one step, so that an interruption leaves a whole one."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(json.dumps(_plain({"format": 1, **content}), indent=1), encoding="utf-8")
    partial.replace(path)


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)  # JSON has neither.
    return str(value) if isinstance(value, Path) else value


def save_figure(figure: Any, path: Path, settings: Mapping[str, Any]) -> None:
    import matplotlib.pyplot as plt

    metadata = {"Description": json.dumps(_plain(settings))} if path.suffix.lower() in (".png", ".svg") else None
    figure.savefig(path, dpi=120, metadata=metadata)
    plt.close(figure)


class Report:
    """A command's folder of results. Make it before the work, so that a name in use is refused early."""

    def __init__(self, arguments: Namespace) -> None:
        numbered = (Path("results", f"{arguments.command}-{n}") for n in itertools.count(1))
        self.folder: Path = arguments.output or next(path for path in numbered if not path.exists())
        if not self.folder.is_dir() or any(self.folder.iterdir()):
            check_new(self.folder, arguments.overwrite)
        self.arguments = arguments

    def save(self, network: Mapping[str, Any], result: Mapping[str, Any], plots: Mapping[str, Callable]) -> None:
        given = {k: v for k, v in vars(self.arguments).items() if k not in ("output", "overwrite", "plots")}
        settings = {**given, **network, "earmetrics": __version__}
        self.folder.mkdir(parents=True, exist_ok=True)
        write_json(self.folder / "result.json", {"settings": settings, **result})
        for name, plot in plots.items() if self.arguments.plots else ():
            save_figure(plot()[0], self.folder / f"{name}.png", settings)
        print(f"\nSaved in {self.folder}")
