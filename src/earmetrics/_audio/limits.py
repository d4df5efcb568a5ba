"""What counts as a clip of audio."""

import math

from earmetrics.checks import check_integer

MAX_SECONDS = 3600
MAX_CHANNELS = 64
MAX_SAMPLE = 64
LOWEST_RATE, HIGHEST_RATE = 1000, 768_000
BLOCK_SAMPLES = 2**17
"""A clip is decoded, mixed down and resampled about this many samples at a time."""


def check_sample_rate(sample_rate: int | None, name: str = "sample_rate") -> None:
    if sample_rate is not None:
        check_integer(name, sample_rate, LOWEST_RATE, HIGHEST_RATE)


def check_duration(label: str, seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise ValueError(f"{label} lasts {math.ceil(seconds)} s or more, past the limit of {MAX_SECONDS} s for a clip.")


def check_peak(label: str, peak: float) -> None:
    if not math.isfinite(peak):
        raise ValueError(f"{label} has NaN or infinite samples.")
    if peak > MAX_SAMPLE:
        raise ValueError(
            f"{label} has samples of size {peak:g}, where audio lies in -1..1 and the limit is {MAX_SAMPLE}. "
            "Floats on the int16 scale need dividing by 32768, and a batch that a Trainer padded with -100 "
            "needs its lengths."
        )
