"""Loads a transformers checkpoint, from the hub or a folder, into the extractor for its architecture."""

import os
from pathlib import Path

import torch

from earmetrics._networks.checkpoints import from_hub, read_config
from earmetrics.checks import WeightsError
from earmetrics.extractors import ast, wav2vec2
from earmetrics.extractors.base import Extractor, ExtractorOptions
from earmetrics.extractors.clap import Clap
from earmetrics.extractors.hooked import TransformersEncoder
from earmetrics.extractors.musicgen import MusicGen
from earmetrics.extractors.whisper import Whisper


def local_path(options: ExtractorOptions) -> Path | None:
    return Path(options.weights or options.source) if options.weights or os.path.isabs(options.source) else None


def load(options: ExtractorOptions, device: torch.device) -> Extractor:
    path = local_path(options) or from_hub(options.source)
    config = read_config(path)
    kind = config.get("model_type")
    if kind is None:
        raise WeightsError(f"{path} comes with no config.json of a transformers model. Check `weights=`.")
    if kind == ast.KIND:
        return ast.AST(path, device, options)
    if kind == "whisper" and config.get("activation_function", "gelu") == "gelu":
        return Whisper(path, device, options.dtype)
    if kind in ("wav2vec2", "hubert") and wav2vec2.is_plain(config):
        return wav2vec2.Wav2Vec2(path, device, options.dtype)
    if kind == "clap":
        return Clap(path, device, options.dtype)
    if kind == "musicgen":
        return MusicGen(path, device, options)
    return TransformersEncoder(path, device, options.dtype)
