"""Messages for whoever watches a long job."""

import sys
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from earmetrics._utils.files import printable


def warn(message: object) -> None:
    tqdm.write(f"earmetrics: {printable(message)}", file=sys.stderr)


def note_ignored(files: Sequence[Path]) -> None:
    if files:
        more = f" and {len(files) - 10} more" if len(files) > 10 else ""
        warn(f"ignored, by extension: {', '.join(map(str, files[:10]))}{more}")
