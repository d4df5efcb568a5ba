"""Seeded, quiet Optuna runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def minimise(
    objective: Callable[[Any], float], trials: int, seed: int, first: Sequence[Mapping[str, Any]] = ()
) -> dict[str, Any]:
    """The best parameters after trying `first` and then `trials` of the TPE sampler's."""
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        for parameters in first:
            study.enqueue_trial(dict(parameters))
        study.optimize(objective, n_trials=len(first) + trials)
    finally:
        optuna.logging.set_verbosity(verbosity)
    return study.best_params
