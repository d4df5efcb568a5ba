"""The extractors by name, with their presets."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from earmetrics.checks import WeightsError, check_choice
from earmetrics.extractors import ast, atst, byol_a, jukebox, wav2vec2
from earmetrics.extractors.base import Extractor, Preset
from earmetrics.extractors.checkpoints import from_hub, local_weights, read_config
from earmetrics.extractors.custom import CallableExtractor, Probe
from earmetrics.extractors.hooked import TransformersEncoder
from earmetrics.extractors.musicgen import MusicGen
from earmetrics.extractors.whisper import Whisper

Source = str | os.PathLike | Callable
DTYPES = (torch.float32, torch.bfloat16, torch.float16)


_AST, _AST_KIND = Preset(range(1, 14), lam=-3.5), "audio-spectrogram-transformer"
PRESETS = {
    "ast": _AST,
    ast.HUB_NAME: _AST,
    "atst-frame": Preset(range(1, 13), 10),
    "byol-a": Preset(byol_a.LAYERS, "global"),
    **dict.fromkeys(jukebox.PRIORS, Preset(range(1, 73))),
    # These four layers come from the listening study in docs/listeners.md.
    "openai/whisper-tiny": Preset(range(1, 6), 4),
    "openai/whisper-base": Preset(range(1, 8), 6),
    "openai/whisper-small": Preset(range(1, 14), 10),
    "facebook/wav2vec2-base-960h": Preset(range(1, 13), 5),
}
# A checkpoint's configuration chooses its preset, so that neither its name nor its folder matters.
_CONFIGURATIONS: dict[str, dict] = {
    ast.HUB_NAME: {"model_type": _AST_KIND},
    "openai/whisper-tiny": {"model_type": "whisper", "d_model": 384, "encoder_layers": 4},
    "openai/whisper-base": {"model_type": "whisper", "d_model": 512, "encoder_layers": 6},
    "openai/whisper-small": {"model_type": "whisper", "d_model": 768, "encoder_layers": 12},
    "facebook/wav2vec2-base-960h": {"model_type": "wav2vec2", "hidden_size": 768, "num_hidden_layers": 12},
}


def _preset_of(path: Path) -> Preset:
    config = read_config(path)
    names = (name for name, marks in _CONFIGURATIONS.items() if marks.items() <= config.items())
    return next((PRESETS[name]._replace(layers=()) for name in names), Preset())


class ExtractorRecipe(NamedTuple):
    """Build one with `extractor_recipe`, which checks it."""

    source: str | Callable
    weights: str | None
    dtype: torch.dtype
    score_padding: bool
    empty_prompt: bool

    @property
    def preset(self) -> Preset:
        if not isinstance(self.source, str):
            return Preset(self.source.layers) if isinstance(self.source, Probe) else Preset()
        if "/" in self.source and self.source != ast.HUB_NAME and (self.weights or os.path.isabs(self.source)):
            return _preset_of(Path(self.weights or self.source))
        return PRESETS.get(self.source, Preset())

    def load(self, device: torch.device) -> Extractor:
        extractor = self._load(device)
        is_unknown = isinstance(self.source, str) and self.source not in PRESETS
        extractor.preset = _preset_of(extractor.files[0]) if is_unknown else self.preset
        return extractor

    def _load(self, device: torch.device) -> Extractor:
        if not isinstance(self.source, str):
            return CallableExtractor(self.source, device)
        path = Path(self.weights) if self.weights else None
        if self.source in jukebox.PRIORS:
            return jukebox.Jukebox(self.source, path, device)
        if self.source in ("ast", ast.HUB_NAME):
            return ast.AST(path or ast.download(), device, self.dtype, score_padding=self.score_padding)
        if self.source == "atst-frame":
            return atst.ATSTFrame(path or atst.download(), device, self.dtype)
        if self.source == "byol-a" and path:
            return byol_a.ByolA(path, device, self.dtype)
        return self._load_transformers_model(
            path or (Path(self.source) if os.path.isabs(self.source) else from_hub(self.source)), device
        )

    def _load_transformers_model(self, path: Path, device: torch.device) -> Extractor:
        config = read_config(path)
        kind = config.get("model_type")
        if kind is None:
            raise WeightsError(f"{path} comes with no config.json of a transformers model. Check `weights=`.")
        if kind == _AST_KIND:
            return ast.AST(path, device, self.dtype, score_padding=self.score_padding)
        if kind == "whisper" and config.get("activation_function", "gelu") == "gelu":
            return Whisper(path, device, self.dtype)
        if kind in ("wav2vec2", "hubert") and wav2vec2.is_plain(config):
            return wav2vec2.Wav2Vec2(path, device, self.dtype)
        if kind == "musicgen":
            return MusicGen(path, device, self.dtype, empty_prompt=self.empty_prompt)
        return TransformersEncoder(path, device, self.dtype)


def extractor_recipe(
    source: Source,
    weights: str | os.PathLike | None = None,
    dtype: torch.dtype = torch.float32,
    *,
    score_padding: bool = True,
    empty_prompt: bool = True,
) -> ExtractorRecipe:
    """Check an extractor's options without loading anything."""
    check_choice("dtype", dtype, DTYPES)
    check_choice("score_padding", score_padding, (True, False))
    check_choice("empty_prompt", empty_prompt, (True, False))
    if callable(source):
        if weights is not None or dtype != torch.float32:
            raise ValueError("`weights` and `dtype` do not apply to your own callable, which runs as it is.")
        return ExtractorRecipe(source, None, dtype, score_padding, empty_prompt)
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if name not in PRESETS:
        if name and Path(name).expanduser().is_dir():
            name = str(Path(name).expanduser().absolute())
        elif not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
            names = ", ".join(repr(known) for known in PRESETS if "/" not in known)
            raise ValueError(
                f"`extractor` must be {names}, a hub name such as 'openai/whisper-tiny', an existing folder "
                f"or a callable, but got {source!r}."
            )
    if name == "byol-a" and weights is None:
        raise ValueError(
            "BYOL-A's licence is for evaluation only, so it is not downloaded. Get "
            "AudioNTT2022-BYOLA-64x96d2048.pth from github.com/nttcslab/byol-a and pass it as `weights=`."
        )
    if name in jukebox.PRIORS and dtype != torch.float32:
        raise ValueError(f"Jukebox runs in float32 only, but `dtype` is {dtype}.")
    return ExtractorRecipe(name, local_weights(weights), dtype, score_padding, empty_prompt)
