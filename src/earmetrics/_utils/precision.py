"""Makes float32 mean float32 while a metric runs, and leaves torch's settings exactly as they were.

The settings belong to the whole process, and form a tree: an operator without a value inherits its backend's, which
inherits the generic one. Reading gives the inherited value, so writing that back would cut the inheritance.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_Setting: Any = type(torch.backends.mkldnn.conv)  # type: ignore[attr-defined]
_PARENTS = [_Setting(backend, "all") for backend in ("generic", "cuda", "mkldnn")]
_MATMULS = [_Setting(backend, "matmul") for backend in ("cuda", "mkldnn")]
_CUDNN, _ONEDNN = ([_Setting(backend, name) for name in ("conv", "rnn")] for backend in ("cuda", "mkldnn"))


class _Override:
    """The first thread to enter changes the settings, and the last to leave restores them."""

    def __init__(self) -> None:
        self.lock, self.users, self.undo = threading.Lock(), 0, ExitStack()
        self.cudnn_untouched = False

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self._apply()
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.undo.close()

    def _apply(self) -> None:
        own = {}
        for parent in _PARENTS:
            own[parent] = parent.fp32_precision
            parent.fp32_precision = "none"
        own |= {operator: operator.fp32_precision for operator in (*_MATMULS, *_CUDNN, *_ONEDNN)}
        for parent in _PARENTS:
            parent.fp32_precision = "ieee"
        # cuDNN starts out in a state that inherits, or else is TF32. No value brings that back, so it is not written.
        untouched = [operator for operator in _CUDNN if (own[operator], operator.fp32_precision) == ("tf32", "ieee")]
        self.cudnn_untouched = bool(untouched)
        self.cudnn_start = "tf32" if own[_PARENTS[0]] == own[_PARENTS[1]] == "none" else "none"
        for setting, value in own.items():
            if setting not in untouched:
                self.undo.callback(setattr, setting, "fp32_precision", value)
                setting.fp32_precision = "ieee"

        # torch's older flags raise when read unless they agree with the tree.
        self.undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        if not untouched:
            self._clear_cudnn_flag()
        self.undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)

    def _clear_cudnn_flag(self) -> None:
        try:
            was_set = torch.backends.cudnn.allow_tf32
        except RuntimeError:  # It disagrees with the tree, which says no.
            was_set = True
        self.undo.callback(setattr, torch.backends.cudnn, "allow_tf32", was_set)
        torch.backends.cudnn.allow_tf32 = False

    def make_cudnn_flag_readable(self) -> None:
        with self.lock:
            if self.cudnn_untouched:
                for operator in _CUDNN:
                    self.undo.callback(setattr, operator, "fp32_precision", self.cudnn_start)
                self._clear_cudnn_flag()
                self.cudnn_untouched = False


_OVERRIDE = _Override()


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """No autocast, no TF32, no 16-bit default dtype."""
    with _OVERRIDE, torch.autocast(device.type, enabled=False):
        yield


def with_cudnn_flag[ResultT](call: Callable[[], ResultT]) -> ResultT:
    """Run a user's code under `full_precision`, even if it reads cuDNN's older flag, as `cudnn.flags` does.

    Such code ends cuDNN's starting state by itself, so nothing is lost by doing that for it, once in a process.
    """
    try:
        return call()
    except RuntimeError as error:
        if "allow_tf32 is enabled for cuDNN" not in str(error):
            raise
    _OVERRIDE.make_cudnn_flag_readable()
    return call()
