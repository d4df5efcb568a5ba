"""A table of estimates in Markdown and in LaTeX. Users' names stay text in both."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from tabulate import tabulate

from earmetrics._utils.files import printable
from earmetrics._utils.statistics import Estimate

Cell = str | int | Estimate | None

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # After a row's end, these would be its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}


class PrintedTable(NamedTuple):
    """Sections of rows, which LaTeX rules off from each other. The first `names` columns hold names."""

    caption: str
    header: list[str]
    sections: Sequence[Sequence[Sequence[Cell]]]
    names: int = 1

    @property
    def rows(self) -> list[Sequence[Cell]]:
        return [row for section in self.sections for row in section]

    def text(self) -> str:
        cells = [[_line("" if cell is None else cell) for cell in row] for row in self.rows]
        return f"{_line(self.caption)}\n{tabulate(cells, self.header, disable_numparse=True)}"

    def markdown(self) -> str:
        cells = [[_markdown(cell) for cell in row] for row in self.rows]
        body = tabulate(cells, list(map(_markdown, self.header)), "github", disable_numparse=True)
        return f"{_markdown(self.caption)}\n\n{body}\n"

    def latex(self) -> str:
        def line(row: Sequence[Cell]) -> str:
            return " & ".join(map(_latex, row)) + r" \\"

        columns = "l" * self.names + "r" * (len(self.header) - self.names)
        lines = [r"\begin{table*}", r"\centering", rf"\caption{{{_latex(self.caption)}}}"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(self.header)]
        for section in filter(None, self.sections):
            lines += [r"\midrule", *map(line, section)]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table*}", ""])


def _line(text: object) -> str:
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", printable(text)).split())


def _parts(estimate: Estimate) -> tuple[str, str]:
    """The value and its interval, to three decimals, or fewer for a large number."""
    if math.isnan(estimate.value):
        return "", ""
    value, low, high = (f"{x:.{max(0, 4 - len(str(int(abs(estimate.value)))))}f}" for x in estimate)
    return value, "" if math.isnan(estimate.high) or low == high else f"[{low}, {high}]"


def _markdown(cell: Cell) -> str:
    if isinstance(cell, Estimate):
        return " ".join(_parts(cell)).strip()
    return re.sub(r"[\\`*_\[\]<>|&#~$!]", r"\\\g<0>", _line("" if cell is None else cell))


def _latex(cell: Cell) -> str:
    if isinstance(cell, Estimate):
        value, interval = (part.replace("-", "$-$") for part in _parts(cell))
        return rf"{value} {{\scriptsize {interval}}}" if interval else value
    return _line("" if cell is None else cell).translate(str.maketrans(_LATEX))
