"""Says in a sentence what a summary's table shows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from earmetrics.helix.periodicity import LEVEL, TURNS

_SAME_TURNS = 0.15  # Half the distance from a peak to its flanks.


def verdict_of(rows: Sequence[Mapping[str, Any]], untested: str | None, surrogates: int) -> str:
    rows = [row for row in rows if not math.isnan(row["score"])]
    best = f"the best score, {max(row['score'] for row in rows):.2f},"
    if not untested and 1 / (surrogates + 1) >= LEVEL:
        untested = f"With {surrogates} surrogates, no p-value can be under {LEVEL}."
    if untested:
        return f"Periodicity is untested, so {best} may be smoothness alone: {untested[0].lower()}{untested[1:]}"

    clearest = min(rows, key=lambda row: (row["corrected_p_value"], -row["score"]))
    test = f"p = {clearest['corrected_p_value']:.2g}" + f", corrected for {len(rows)} layers" * (len(rows) > 1)
    periodic = sum(row["corrected_p_value"] < LEVEL for row in rows)
    if not periodic:
        return f"No layer is shown to repeat along pitch ({test}), so {best} is no evidence of octave structure."
    others = f", as do {periodic - 1} more" if periodic > 2 else ", as does one more" * (periodic == 2)
    return (
        f"Layer {clearest['layer']} repeats along pitch ({test}){others}; "
        f"its clearest period makes {clearest['peak_turns']:.1f} turns per octave, {_about_the_helix(clearest)}."
    )


def _about_the_helix(row: Mapping[str, Any]) -> str:
    helix, turns = f"its helix (score {row['score']:.2f})", row["turns_per_octave"]
    if row["radius_crosses_zero"]:
        return f"but {helix} is a double cone, whose radius passes through zero"
    whole = [k for k, p_value in zip(TURNS, row["periodicity_p_value"], strict=True) if p_value < LEVEL]
    if any(abs(turns - found) < _SAME_TURNS for found in (row["peak_turns"], *whole)):
        return f"and {helix} follows a real period, at {turns:.1f}"
    return f"but {helix} follows no such period, at {turns:.1f}" + " on a bound of omega" * row["omega_on_bound"]
