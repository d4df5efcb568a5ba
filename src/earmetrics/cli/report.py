"""A command's folder of results."""

import itertools
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from earmetrics import __version__
from earmetrics._utils.saving import check_output, new_draft, save_figures, write_json
from earmetrics.cli.common import say


def add_report_options(parser: ArgumentParser, name: str) -> None:
    parser.add_argument(
        "--output", type=Path, help=f"a new folder for the plots and the JSON result (default: results/{name}-N)"
    )
    parser.add_argument("--no-plots", dest="plots", action="store_false", help="save the JSON result alone")
    parser.add_argument("--overwrite", action="store_true", help="replace results that exist")


class Report:
    """Making one claims the folder, and checks that it can be written."""

    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments
        self.is_new = not (arguments.output and arguments.output.exists())
        self.folder: Path = arguments.output or _new_folder(arguments.command)
        if not self.is_new and not self.folder.is_dir():
            raise NotADirectoryError(f"{self.folder} is a file, where a folder is to be written.")
        if not self.is_new and any(self.folder.iterdir()) and not arguments.overwrite:
            raise FileExistsError(f"{self.folder} exists. Choose another name, or pass --overwrite.")
        check_output(self.folder / "result.json", overwrite=True)

    def save(self, network: Mapping[str, Any], result: Mapping[str, Any], plots: Mapping[str, Callable]) -> None:
        given = {k: v for k, v in vars(self.arguments).items() if k not in ("output", "overwrite", "plots")}
        settings = {**given, **network, "earmetrics": __version__}
        # The numbers are on disk before any figure can fail.
        draft = new_draft(self.folder / "result.json")
        write_json(draft, {"settings": settings, **result})
        if self.arguments.plots:
            save_figures({self.folder / f"{name}.png": plot for name, plot in plots.items()}, settings)
        draft.replace(self.folder / "result.json")
        say(f"\nSaved in {self.folder}")


def reporting(run: Callable[[Namespace, Report], int]) -> Callable[[Namespace], int]:
    """Give a command its report before the work. A new folder that stays empty is removed."""

    def with_report(arguments: Namespace) -> int:
        report = Report(arguments)
        try:
            return run(arguments, report)
        finally:
            if report.is_new and not any(report.folder.iterdir()):
                report.folder.rmdir()

    return with_report


def _new_folder(command: str) -> Path:
    """Making the folder claims it, so that two runs at once never share one."""
    Path("results").mkdir(exist_ok=True)
    for number in itertools.count(1):
        folder = Path("results", f"{command}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
