"""The `earmetrics` command. Only the chosen subcommand is imported, so that `--help` answers at once."""

import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from earmetrics.cli.arguments import build_parser
from earmetrics.files import printable


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 on success, 1 if some files were left out, and 2 if there is no result."""
    arguments = build_parser().parse_args(argv)
    try:
        return _load(arguments.command).run(arguments)
    except (ValueError, OSError, ImportError) as error:
        print(f"earmetrics: error: {printable(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("earmetrics: interrupted", file=sys.stderr)
        return 130


def _load(command: str) -> ModuleType:
    """Importing torch makes many objects that never die. Not scanning them saves a third of the start-up."""
    gc.disable()
    try:
        return import_module(f"{__name__}.{command}")
    finally:
        gc.freeze()
        gc.enable()
