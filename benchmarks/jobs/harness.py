"""Times a job through each of our interfaces and its peers, side by side, and checks that they agree."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

_LEAST_SECONDS, _MOST_SECONDS, _LEAST_RUNS, _MOST_RUNS = 2, 30, 5, 25


class Side(NamedTuple):
    """One way to do a job.

    Attributes:
        name: Ours is "class", "function" or "command". A peer names its libraries.
        work: Does the job afresh, with nothing cached, and returns the numbers that every side must agree on.
        scale: How many times its work the whole job is. Such a side is compared on the numbers that it returns, which
            are the first of the job's.
        warm_up: Run once before the clock starts. By default a run too short to hide its first use is repeated.
        tolerance: The most that its numbers may differ from our first side's, if not the job's.
        is_authors: The way of a paper's authors, which is shown apart and is not the peer to beat.
        expected: Where it computes something else than our defaults do, gives our numbers under its settings.
    """

    name: str
    work: Callable
    scale: float = 1
    warm_up: Callable | None = None
    tolerance: float | None = None
    is_authors: bool = False
    expected: Callable | None = None


class Job(NamedTuple):
    """`--headlines` runs only the headline jobs. `note` makes a remark from our first side's seconds."""

    title: str
    ours: list[Side]
    peers: list[Side]
    tolerance: float
    is_headline: bool = False
    note: Callable | None = None


class Bench(NamedTuple):
    """What jobs get: a scratch folder, the device, and the folder of real data sets or None."""

    scratch: Path
    device: str
    data: Path | None

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def command(self, *arguments):
        """Run `earmetrics` in a process of its own, imports included."""
        done = subprocess.run(
            [sys.executable, "-m", "earmetrics", *map(str, arguments)], capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(done.stderr)


def timed(*sides):
    """Each side's best seconds for the whole job, and its numbers.

    The sides take turns, so that a slow spell of the machine does not fall on one alone.
    """
    for side in sides:
        if side.warm_up:
            side.warm_up()
    times, numbers = [[] for _ in sides], [None] * len(sides)
    while turns := [k for k, side in enumerate(sides) if _needs_another_run(side, times[k])]:
        for k in turns:
            start = time.perf_counter()
            numbers[k] = np.asarray(sides[k].work(), dtype=float).ravel()
            times[k].append(time.perf_counter() - start)
    return [(min(own) * side.scale, found) for side, own, found in zip(sides, times, numbers, strict=True)]


def _needs_another_run(side, times):
    is_short = sum(times) < _LEAST_SECONDS and len(times) < _MOST_RUNS
    return is_short or (len(times) < _LEAST_RUNS and sum(times) < _MOST_SECONDS and not side.is_authors)


def run_job(job):
    """Rows of the title, our interface and seconds, the peer and its seconds, the ratio and the largest difference."""
    sides = *job.ours, *job.peers
    results = {side.name: result for side, result in zip(sides, timed(*sides), strict=True)}
    our_seconds, expected = results[job.ours[0].name]
    gaps = {}
    for side in sides:
        numbers = results[side.name][1]
        ours = np.asarray(side.expected(), dtype=float).ravel() if side.expected else expected
        gaps[side.name] = np.abs(numbers - (ours if side.scale == 1 else ours[: len(numbers)])).max()
        if not gaps[side.name] <= (job.tolerance if side.tolerance is None else side.tolerance):
            raise AssertionError(f"{job.title}: {side.name} differs from {job.ours[0].name} by {gaps[side.name]:.2g}.")

    def row(ours, peer):
        mine, theirs = results[ours.name][0], results[peer.name][0]
        name = "the authors' way: " * peer.is_authors + peer.name + " (scaled)" * (peer.scale != 1)
        figures = [f"{x:.3g}" if x < 999 else f"{x:,.0f}" for x in (mine, theirs, theirs / mine)]
        return [job.title, ours.name, figures[0], name, *figures[1:], f"{max(gaps[ours.name], gaps[peer.name]):.0e}"]

    best = min((peer for peer in job.peers if not peer.is_authors), key=lambda peer: results[peer.name][0])
    rows = [row(ours, best) for ours in job.ours] + [row(job.ours[0], peer) for peer in job.peers if peer is not best]
    return rows, job.note(our_seconds) if job.note else None
