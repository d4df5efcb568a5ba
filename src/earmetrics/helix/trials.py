"""The two uses of Optuna: refining a fit, and the paper's own protocol."""

import math
from typing import Any

import torch
from torch import Tensor

from earmetrics._utils.tuning import minimise
from earmetrics.helix.model import HelixBounds, HelixFit, Pose, PosedHelix, Semitones, frame_around, goodness
from earmetrics.helix.search import moved

_REACH = 0.1  # Radians around the pose.


def refine(points: Tensor, pose: Pose, semitones: Semitones, bounds: HelixBounds, trials: int) -> Pose:
    """Search around one pose for (3, pitches) points. The pose itself is the first trial, so none worse can win."""
    names = ("x", "y", "z", "omega")

    def at(offsets: dict[str, float]) -> Pose:
        return moved(pose, points.new_tensor([offsets[name] for name in names]), semitones, bounds)

    def error(trial: Any) -> float:
        offsets = {name: trial.suggest_float(name, -_REACH, _REACH) for name in names}
        return PosedHelix(points, at(offsets), semitones, bounds).error().item()

    return at(minimise(error, trials, 0, [dict.fromkeys(names, 0.0)]))


def paper_protocol(points: Tensor, semitones: Semitones, bounds: HelixBounds, trials: int) -> HelixFit:
    """The best of three TPE searches over all the parameters, for (3, pitches) points."""
    ranges = {"polar": (0, math.pi), "azimuth": (-math.pi, math.pi), "t0": (-6, 6), **bounds._asdict()}

    def helix(values: dict[str, Any]) -> HelixFit:
        polar, azimuth = values["polar"], values["azimuth"]
        axis = [math.sin(polar) * math.cos(azimuth), math.sin(polar) * math.sin(azimuth), math.cos(polar)]
        signed = values | {"omega": values["sense"] * values["omega"]}
        scalars = points.new_tensor([0, 0, *(signed[name] for name in HelixFit._fields[2:8])])
        return HelixFit(*scalars, *frame_around(points.new_tensor(axis)))

    def error(fit: HelixFit) -> Tensor:
        return (fit.curve(semitones.t).T - points).square().sum(0).mean()

    def objective(trial: Any) -> float:
        values = {name: trial.suggest_float(name, *interval) for name, interval in ranges.items()}
        return error(helix(values | {"sense": trial.suggest_categorical("sense", (-1, 1))})).item()

    fits = [helix(minimise(objective, trials, seed)) for seed in range(3)]
    best = fits[int(torch.stack(list(map(error, fits))).argmin())]
    return HelixFit(*goodness(points, error(best)), *best[2:])
