"""The one table of extractors, from name to preset and loader."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import torch

from earmetrics._networks.checkpoints import DTYPES, local_weights, read_config
from earmetrics._networks.sharing import SharedNetwork
from earmetrics.checks import check_choice
from earmetrics.extractors import ast, atst, byol_a, clap, cochlea, jukebox, pretrained
from earmetrics.extractors.base import Extractor, ExtractorOptions, Preset
from earmetrics.extractors.custom import CallableExtractor, Probe

Source = str | os.PathLike | Callable


class Entry(NamedTuple):
    """An extractor.

    Attributes:
        preset: Its defaults.
        load: Loads it.
        config: What marks a transformers checkpoint that gets this preset, whatever its name or folder.
        check: Refuses options that it cannot take.
    """

    preset: Preset
    load: Callable[[ExtractorOptions, torch.device], Extractor] = pretrained.load
    config: Mapping[str, object] | None = None
    check: Callable[[ExtractorOptions], None] | None = None


def _whisper(width: int, depth: int, layer: int) -> Entry:
    config = {"model_type": "whisper", "d_model": width, "encoder_layers": depth}
    return Entry(Preset(range(1, depth + 2), layer), config=config)


# The speech models' default layers come from docs/listeners.md.
EXTRACTORS = {
    **dict.fromkeys(["ast", ast.HUB_NAME], Entry(Preset(range(1, 14), lam=-3.5), ast.load, {"model_type": ast.KIND})),
    "cochlea": Entry(Preset(range(1, 2), contrast=6, matching="ordered"), cochlea.Cochlea, check=cochlea.check),
    "clap": Entry(Preset(range(1, 2)), clap.load),
    "atst-frame": Entry(Preset(range(1, 13), 10), atst.load),
    "byol-a": Entry(Preset(byol_a.LAYERS, "global"), byol_a.ByolA, check=byol_a.check),
    **dict.fromkeys(jukebox.PRIORS, Entry(Preset(range(1, 73)), jukebox.Jukebox, check=jukebox.check)),
    "openai/whisper-tiny": _whisper(384, 4, layer=4),
    "openai/whisper-base": _whisper(512, 6, layer=6),
    "openai/whisper-small": _whisper(768, 12, layer=10),
    "facebook/wav2vec2-base-960h": Entry(
        Preset(range(1, 13), 5), config={"model_type": "wav2vec2", "hidden_size": 768, "num_hidden_layers": 12}
    ),
}
_ANY_OTHER = Entry(Preset())


def shared_extractor(given: ExtractorOptions) -> SharedNetwork[Extractor]:
    """Check an extractor's options. Nothing is loaded until the result is asked for its network."""
    check_choice("dtype", given.dtype, DTYPES)
    check_choice("score_padding", given.score_padding, (True, False))
    check_choice("empty_prompt", given.empty_prompt, (True, False))
    if callable(given.source):
        if given.weights is not None or given.dtype != torch.float32:
            raise ValueError("`weights` and `dtype` do not apply to your own callable, which runs as it is.")
        return SharedNetwork(_load, given)
    options = given._replace(source=_checked_name(given.source), weights=local_weights(given.weights))
    if check := EXTRACTORS.get(options.source, _ANY_OTHER).check:
        check(options)
    return SharedNetwork(_load, options)


def _checked_name(source: object) -> str:
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if name not in EXTRACTORS and name and Path(name).expanduser().is_dir():
        return str(Path(name).expanduser().absolute())
    if name not in EXTRACTORS and not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        names = ", ".join(repr(known) for known in EXTRACTORS if "/" not in known)
        raise ValueError(
            f"`extractor` must be {names}, a hub name such as 'openai/whisper-tiny', an existing folder "
            f"or a callable, but got {source!r}."
        )
    return name


def preset_of(options: ExtractorOptions, checkpoint: Path | None = None) -> Preset:
    """An extractor's defaults. Those of a hub model that is not in the table are known only from its checkpoint."""
    if callable(options.source):
        return Preset(options.source.layers if isinstance(options.source, Probe) else ())
    entry = EXTRACTORS.get(options.source, _ANY_OTHER)
    checkpoint = checkpoint or pretrained.local_path(options)
    if entry.load is not pretrained.load or checkpoint is None:
        return entry.preset
    config = read_config(checkpoint).items()
    alike = (other for other in EXTRACTORS.values() if other.config and other.config.items() <= config)
    return next(alike, _ANY_OTHER).preset._replace(layers=())


def _load(options: ExtractorOptions, device: torch.device) -> Extractor:
    if callable(options.source):
        return CallableExtractor(options.source, device)
    extractor = EXTRACTORS.get(options.source, _ANY_OTHER).load(options, device)
    extractor.preset = preset_of(options, next(iter(extractor.files), None))
    return extractor
