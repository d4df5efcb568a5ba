"""The `earmetrics` command. Each subcommand parses, calls the public API and prints.

They reach that API as attributes of `earmetrics`, which load on first use, so that `--help` answers at once.
"""

import warnings
from argparse import ArgumentParser
from collections.abc import Sequence

from earmetrics import __version__
from earmetrics._utils.messages import warn
from earmetrics.cli import calibrate, concentration, encoding, helicality, score

_COMMANDS = {
    module.__name__.rpartition(".")[2]: module for module in (score, calibrate, helicality, concentration, encoding)
}


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="earmetrics", description="Audio and music metrics.")
    parser.add_argument("--version", action="version", version=f"earmetrics {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.define(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 on success, 1 if some files were left out, and 2 if there is no result."""
    arguments = build_parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(message)  # Without a line of our source.
            return _COMMANDS[arguments.command].run(arguments)
    except (ValueError, OSError, ImportError) as error:
        warn(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        warn("interrupted")
        return 130
