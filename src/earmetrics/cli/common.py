"""What the subcommands share: the device, and printing."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate
from tqdm import tqdm

from earmetrics.files import printable


def choose_device(name: str | None) -> torch.device:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"--device {name} cannot be used: {error}") from error


def network_options(arguments: Namespace) -> dict[str, Any]:
    return {"weights": arguments.weights, "dtype": getattr(torch, arguments.dtype)}


def say(message: object = "") -> None:
    print(printable(message, sys.stdout.encoding or "utf-8"))


def warn(message: object) -> None:
    tqdm.write(f"earmetrics: {printable(message)}", file=sys.stderr)


def note_ignored(files: Sequence[Path]) -> None:
    if files:
        more = f" and {len(files) - 10} more" if len(files) > 10 else ""
        warn(f"ignored, by extension: {', '.join(map(str, files[:10]))}{more}")


def print_table(rows: Iterable[Sequence[Any]], headers: Sequence[str] = (), digits: int = 3) -> None:
    """Print aligned columns. Text stays as it is, even where it looks like a number."""
    cells = [[f"{cell:.{digits}f}" if isinstance(cell, float) else printable(cell) for cell in row] for row in rows]
    say(tabulate(cells, headers, tablefmt="simple" if headers else "plain", disable_numparse=True))
