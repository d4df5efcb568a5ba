"""What the subcommands share: options, the device, and printing."""

import os
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from earmetrics._utils.files import printable
from earmetrics._utils.messages import warn
from earmetrics.checks import WeightsError

EXTRACTORS = "cochlea, ast, clap, atst-frame, byol-a, or the hub name or folder of a transformers audio model"
_BATCH = 16


def add_network_options(parser: ArgumentParser) -> None:
    parser.add_argument("--weights", type=Path, help="a local checkpoint or folder, instead of the download")
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    parser.add_argument("--device", help="default: cuda if there is one, otherwise cpu")


def add_scoring_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--matching",
        choices=("ordered", "any"),
        help="ordered also charges for repeats, omissions and rearrangement (default: ordered for cochlea, else any)",
    )
    parser.add_argument("--arithmetic", choices=("exact", "reference"), default="exact")
    parser.add_argument(
        "--score-padding",
        action=BooleanOptionalAction,
        help="score AST's padding, and zeros after both clips end (default: only with --arithmetic reference)",
    )
    add_network_options(parser)


def choose_device(name: str | None) -> Any:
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


def scoring_options(arguments: Namespace) -> dict[str, Any]:
    given = {name: getattr(arguments, name) for name in ("extractor", "matching", "arithmetic", "score_padding")}
    return given | network_options(arguments) | {"device": choose_device(arguments.device)}


def say(message: object = "") -> None:
    print(printable(message, sys.stdout.encoding or "utf-8"))


def print_table(rows: Iterable[Sequence[Any]], headers: Sequence[str] = (), digits: int = 3) -> None:
    """Print aligned columns. Text stays as it is, even where it looks like a number."""
    cells = [[f"{cell:.{digits}f}" if isinstance(cell, float) else printable(cell) for cell in row] for row in rows]
    say(tabulate(cells, headers, tablefmt="simple" if headers else "plain", disable_numparse=True))


def update_with_files(update: Callable[[Sequence[Path]], None], files: Sequence[Path]) -> list[Path]:
    """Give a metric the files in batches. Those that it refuses are named, and returned."""

    def refused(batch: Sequence[Path]) -> list[Path]:
        try:
            update(batch)
        except WeightsError:
            raise
        except (ValueError, OSError) as error:
            if len(batch) > 1:
                return [file for one in batch for file in refused([one])]
            warn(error)
            return list(batch)
        return []

    starts = tqdm(range(0, len(files), _BATCH), unit="batch")
    left_out = [file for start in starts for file in refused(files[start : start + _BATCH])]
    if len(left_out) == len(files):
        raise ValueError("No file could be read.")
    return left_out
