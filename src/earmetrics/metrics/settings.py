"""Tells whether two metrics' states mean the same: within a process, and in a saved state."""

import os
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import torch


def comparable_setting(setting: Any, *, portable: bool) -> Any:
    """A setting as plain values.

    A user's object can print like another and differ, so it counts by identity. That and a folder's place do not
    outlive the process, so a `portable` form keeps only their names.
    """
    if hasattr(setting, "get_params") and not isinstance(setting, type):  # Of scikit-learn.
        setting = {"class": type(setting).__name__, **setting.get_params(deep=False)}
    elif hasattr(setting, "tolist"):
        setting = setting.tolist()
    if isinstance(setting, Mapping):
        return {str(key): comparable_setting(setting[key], portable=portable) for key in sorted(setting, key=str)}
    if isinstance(setting, tuple | list):
        return [comparable_setting(item, portable=portable) for item in setting]
    if isinstance(setting, str | torch.dtype):
        return os.path.basename(str(setting)) if portable and os.path.isabs(str(setting)) else str(setting)
    if setting is None or isinstance(setting, Real):
        return setting if setting is None or isinstance(setting, Integral) else float(setting)
    if portable:
        return getattr(setting, "__qualname__", type(setting).__qualname__)
    return [id(getattr(setting, "__self__", setting)), id(getattr(setting, "__func__", setting))]
