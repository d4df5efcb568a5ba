"""Finds, downloads, checks and reads weights."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import partialmethod
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock
from urllib.request import urlretrieve

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from earmetrics.checks import WeightsError

DTYPES = (torch.float32, torch.bfloat16, torch.float16)
# Each entry names one way to store a model; the first that exists is used.
_WEIGHT_FILES = (
    ("model.safetensors", "model-*-of-*.safetensors"),
    ("pytorch_model.bin", "pytorch_model-*-of-*.bin"),
)
_SETTINGS_FILES = ["config.json", "preprocessor_config.json", "processor_config.json"]
_LONGEST_TIMEOUT = 10**6


def local_weights(weights: str | os.PathLike | None) -> str | None:
    """The absolute form of the `weights` option, which must exist."""
    if weights is None:
        return None
    path = Path(weights).expanduser().absolute()
    if not path.exists():
        raise FileNotFoundError(f"`weights=` must be an existing file or folder, but got {os.fspath(weights)!r}.")
    return str(path)


def weight_files(path: Path) -> list[Path]:
    """The checkpoint itself, or the weights in a folder of the hub's layout."""
    files = [path] if path.is_file() else _weights_in(path)
    if not files:
        raise WeightsError(
            f"{path} holds no whole model.safetensors or pytorch_model.bin. Pass a checkpoint as `weights=`."
        )
    return files


def _weights_in(folder: Path) -> list[Path]:
    """The files of the first form that is there whole."""
    for patterns in _WEIGHT_FILES:
        files = sorted(file for pattern in patterns for file in folder.glob(pattern))
        counts = [int(shard[1]) for file in files if (shard := re.search(r"-of-(\d+)$", file.stem))]
        if files and len(counts) >= max(counts, default=0):
            return files
    return []


def from_hub(name: str, revision: str | None = None, sha256: str | None = None) -> Path:
    """The cached folder of a hub model's settings and weights."""
    from huggingface_hub import constants, snapshot_download

    # A timeout that is set as good as endless overflows the system call that the hub's client passes it to.
    @mock.patch.object(constants, "HF_HUB_ETAG_TIMEOUT", min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT))
    def download(**patterns: Any) -> Any:
        timeout = constants.HF_HUB_ETAG_TIMEOUT
        return snapshot_download(name, revision=revision, tqdm_class=_slow_bar(), etag_timeout=timeout, **patterns)

    try:
        # The settings come first, so that a download that is cut never leaves weights without them.
        folder = Path(download(allow_patterns=_SETTINGS_FILES))
        for patterns in _WEIGHT_FILES:
            wanted = [*patterns, f"{patterns[0]}.index.json"]
            folder = Path(download(allow_patterns=wanted))
            if _weights_in(folder):
                break
        else:
            raise FileNotFoundError("it has no whole model.safetensors or pytorch_model.bin, or the hub is offline")
    except Exception as error:  # The client raises its own errors and those of its HTTP library.
        raise _download_failed(name, error) from error
    if sha256 is not None and file_sha256(weight_files(folder)) != sha256:
        raise WeightsError(f"The download in {folder} fails its SHA-256 check. Delete it, or pass `weights=`.")
    return folder


def _slow_bar() -> type:
    """The hub client's progress bar, which stays hidden while a model comes from the cache."""
    from huggingface_hub.utils import tqdm as bar

    return type("SlowBar", (bar,), {"__init__": partialmethod(bar.__init__, delay=2)})


def from_url(url: str, name: str, sha256: str | None = None) -> Path:
    """The cached copy of a file. It gets its name only once it is whole and has passed the check."""
    path = Path(torch.hub.get_dir()) / "earmetrics" / name
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as scratch, tqdm(desc=name, unit="B", unit_scale=True) as bar:
        draft = Path(scratch, path.name)

        def advance(blocks: int, block_size: int, total: int) -> None:
            bar.total = max(total, 0)
            bar.update(blocks * block_size - bar.n)

        try:
            # Unlike torch's downloader, this raises if fewer bytes come than were announced.
            urlretrieve(url, draft, advance)
            if sha256 not in (None, digest := sha256 and file_sha256([draft])):
                raise OSError(f"invalid hash: its SHA-256 is {digest}")
        except (OSError, HTTPException) as error:
            raise _download_failed(url, error) from error
        draft.replace(path)
    return path


def _download_failed(source: str, error: BaseException) -> WeightsError:
    """The hub's client says on a later line, or in the error behind its own, that a model is gated or unknown."""
    causes = (f"{type(cause).__name__}: {cause}" for cause in (error.__cause__, error) if cause is not None)
    text = " ".join(" ".join(causes).split())
    return WeightsError(
        f"Could not download {source} ({text}). Pass a local copy as `weights=` (--weights on the command line). "
        "AudioBERTScore and the other metrics on an extractor also run with no download, on `extractor='cochlea'`."
    )


def file_sha256(files: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            while block := stream.read(2**22):
                digest.update(block)
    return digest.hexdigest()


def read_config(path: Path, name: str = "config.json") -> dict[str, Any]:
    """A JSON file in the folder `path`, or beside the file `path`. It is empty if absent."""
    file = (path if path.is_dir() else path.parent) / name
    try:
        return json.loads(file.read_bytes()) if file.exists() else {}
    except ValueError as error:
        raise WeightsError(f"{file} is not valid JSON: {error}") from error


def read_preprocessing(path: Path) -> dict[str, Any]:
    """A model's settings for its audio. transformers 5 nests them in a processor's file, which then takes priority."""
    processor = read_config(path, "processor_config.json")
    nested = processor.get("feature_extractor") or processor.get("audio_processor")
    return nested or read_config(path, "preprocessor_config.json")


def read_tensors(files: Sequence[Path]) -> dict[str, Tensor]:
    """The state dict in these files. No code in them is ever run."""
    from safetensors.torch import load_file

    # ATST's official checkpoint holds NumPy scalars, pickled under NumPy 1's module name.
    scalar: Any = np.float64(0).__reduce__()[0]
    harmless: list[Any] = [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype, np.dtypes.Float64DType]
    tensors = {}
    for file in files:
        try:
            if file.suffix == ".safetensors":
                content: Any = load_file(file)
            else:
                with torch.serialization.safe_globals(harmless):
                    content = torch.load(file, map_location="cpu", weights_only=True)
            content = content.get("state_dict", content.get("model", content))
            tensors.update({key.removeprefix("module."): value for key, value in content.items()})
        except Exception as error:  # A wrong file fails in the unpickler in many ways.
            raise WeightsError(
                f"{file} is damaged, or is not a checkpoint of plain tensors ({type(error).__name__}). "
                "Check `weights=`."
            ) from error
    return tensors


class Checkpoint:
    """A state dict that hands out float32 tensors on a device, and names the file when one is missing.

    Args:
        path: A checkpoint, or a folder of the hub's layout.
        device: Where the tensors go.
        renames: Regular expressions and their replacements, applied to every key in order.
    """

    def __init__(self, path: Path, device: torch.device, renames: Mapping[str, str] | None = None) -> None:
        self.files, self.device = weight_files(path), device
        self._tensors = read_tensors(self.files)
        for pattern, replacement in (renames or {}).items():
            self._tensors = {re.sub(pattern, replacement, key): value for key, value in self._tensors.items()}

    def __contains__(self, key: str) -> bool:
        return key in self._tensors

    def __getitem__(self, key: str) -> Tensor:
        if key not in self:
            raise WeightsError(f"{self.files[0]} has no tensor {key!r}: it is another model's. Check `weights=`.")
        # A copy, since the source may map a file that the user later overwrites.
        return self._tensors[key].to(self.device, torch.float32, copy=True)

    def affine(self, name: str) -> tuple[Tensor, Tensor | None]:
        """The weight of a module, and its bias if it has one."""
        bias = f"{name}.bias"
        return self[f"{name}.weight"], self[bias] if bias in self._tensors else None

    def count(self, prefix: str) -> int:
        """The number of modules in the list `prefix`, and at least one, so that a missing list is reported."""
        numbers = (re.match(rf"{re.escape(prefix)}\.(\d+)\.", key) for key in self._tensors)
        return 1 + max((int(number[1]) for number in numbers if number), default=0)
