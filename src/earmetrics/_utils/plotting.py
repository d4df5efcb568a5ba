"""What all figures share."""

from typing import Any

from earmetrics._utils.files import printable


def axes(ax: Any = None, *, size: tuple[float, float] = (6.4, 4.2), **options: Any) -> tuple[Any, Any]:
    """The given axes or new ones, and their figure."""
    if ax is not None:
        return ax.figure, ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained", subplot_kw=options)


def literal(text: object) -> str:
    """A user's name as a label. Matplotlib typesets what lies between dollar signs and hides a leading underscore."""
    return printable(text).replace("$", r"\$").replace("_", "\u200b_", str(text).startswith("_"))
