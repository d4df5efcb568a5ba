"""Keeps the training loop's global settings out of the metrics, and the metrics out of the loop's."""

import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from earmetrics._utils.precision import full_precision

MODEL_LOCK = threading.RLock()
"""Held while a model has our hooks or modes, which another thread's call would see."""


@contextmanager
def evaluating(device: torch.device, gradients: bool = False) -> Iterator[None]:
    """Full precision, with gradients only if they are asked for and the caller has them enabled.

    Inference mode is left, as tensors cached inside it break later training.
    """
    gradients = gradients and torch.is_grad_enabled()
    with full_precision(device), torch.inference_mode(False), torch.set_grad_enabled(gradients):
        yield


@contextmanager
def own_randomness(device: torch.device) -> Iterator[None]:
    """Restore the global generators of Python, NumPy and torch on exit, unless another thread may be using them."""
    if any(not thread.daemon and thread is not threading.current_thread() for thread in threading.enumerate()):
        yield  # Restoring would make that thread draw the same numbers twice.
        return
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


def move_and_cast(tensor: torch.Tensor, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    """A copy to a CUDA device does not wait for its queue."""
    is_cuda = device.type == "cuda"
    if dtype == torch.float64:  # On Apple's GPUs, one `to` that moves and casts to it writes zeros.
        return tensor.to(device, non_blocking=is_cuda).to(dtype)
    return tensor.to(device, dtype, non_blocking=is_cuda)


def to_host(tensors: Sequence[torch.Tensor]) -> list[np.ndarray]:
    """Tensors of one type and device as arrays, for one wait on that device."""
    if not tensors:
        return []
    joined = torch.cat([tensor.flatten() for tensor in tensors]).numpy(force=True)
    ends = accumulate(tensor.numel() for tensor in tensors)
    return [joined[end - tensor.numel() : end].reshape(tensor.shape) for tensor, end in zip(tensors, ends, strict=True)]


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
