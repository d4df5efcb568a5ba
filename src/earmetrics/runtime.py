"""Keeps the training loop's global settings out of the metrics, and the metrics out of the loop's."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Make float32 mean float32: no autocast, no TF32, no 16-bit default dtype."""
    backends: Any = torch.backends
    operators = (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv)
    with ExitStack() as stack:
        for operator in operators:
            stack.callback(setattr, operator, "fp32_precision", operator.fp32_precision)
        try:
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        except RuntimeError:
            pass  # The getter refuses to answer once a program has used the per-operator settings alone.
        for operator in operators:
            operator.fp32_precision = "ieee"
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.autocast(device.type, enabled=False))
        yield


@contextmanager
def evaluating(device: torch.device) -> Iterator[None]:
    """Full precision without gradients. Inference mode is left, as tensors cached inside it break later training."""
    with full_precision(device), torch.inference_mode(False), torch.no_grad():
        yield


@contextmanager
def own_randomness(device: torch.device) -> Iterator[None]:
    """Restore the global generators of Python, NumPy and torch on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def float64_device(device: torch.device) -> torch.device:
    """The nearest device that has float64, which Apple's GPUs lack."""
    return torch.device("cpu") if device.type == "mps" else device


def as_tensor(values: Any) -> torch.Tensor:
    """A tensor of an array or of nested lists, whatever the default dtype and the array's strides."""
    return values if isinstance(values, torch.Tensor) else torch.from_numpy(np.array(values, order="C"))


def check_finite(name: str, values: torch.Tensor) -> None:
    """Refuse an empty tensor, and name the place of a NaN or infinite value."""
    if values.numel() == 0:
        raise ValueError(f"`{name}` is empty: its shape is {tuple(values.shape)}.")
    if not torch.stack(values.detach().aminmax()).isfinite().all():
        raise ValueError(f"`{name}` has a NaN or infinite value at {(~values.isfinite()).nonzero()[0].tolist()}.")


def as_integers(name: str, values: Any) -> torch.Tensor:
    """`values` as int64. Whole floats pass, unless their type may already have rounded them."""
    try:
        tensor = as_tensor(values).detach()
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must hold integers, in rows of equal length: {error}") from error
    if tensor.is_floating_point() and tensor.numel():
        exact = (tensor == tensor.round()) & (tensor.abs() < 2 / torch.finfo(tensor.dtype).eps)
        if not exact.all():
            raise ValueError(f"`{name}` must hold integers, but has the {tensor.dtype} value {tensor[~exact][0]:g}.")
    return tensor.long()
