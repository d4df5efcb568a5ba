"""Spares loops over large temporary arrays a page fault for each of their pages."""

from functools import cache

import numpy as np


@cache
def keep_heap() -> None:
    """glibc hands freed blocks back to the system, and faults them in again, until it has seen a larger one freed.

    Without this block, which is never touched, attention takes up to a fifth longer and spectrograms twice as long.
    """
    np.empty(31 * 2**20, np.uint8)
