"""A neural codec of transformers as a tokenizer: EnCodec, DAC, Mimi, and others whose `encode` gives `audio_codes`."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from earmetrics._audio.batches import NamedClip
from earmetrics._audio.clips import AudioFormat, load_clips
from earmetrics._networks.checkpoints import read_config, weight_files
from earmetrics.checks import WeightsError
from earmetrics.extractors.custom import call_safely
from earmetrics.extractors.hooked import load_pretrained


def is_codec(model: object) -> bool:
    """A user's own module may look like one, and is simply called."""
    is_transformers = any(base.__module__.startswith("transformers.") for base in type(model).__mro__)
    return is_transformers and hasattr(model, "encode") and hasattr(getattr(model, "config", None), "codebook_size")


class CodecTokenizer:
    """Encodes one clip at a time, so that no padding becomes a token.

    Args:
        sample_rate: If it is below the codec's, every clip passes through it, so that all lack the same frequencies.
        codebooks: How many will be kept, if not all. It may give more.
    """

    def __init__(self, model: Any, sample_rate: int | None, codebooks: int | None, device: torch.device) -> None:
        self.model, self.device, self.options = model, device, _encode_options(model, codebooks)
        self.files: Sequence[Path] = ()
        self.own_rate = getattr(model.config, "sampling_rate", None) or model.config.sample_rate
        rate = min(sample_rate or self.own_rate, self.own_rate)
        one_step = math.ceil(getattr(model.config, "hop_length", 1) * rate / self.own_rate)
        self.audio_format = AudioFormat(rate, one_step)

    def rows(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """Each clip's (codebooks, time) ids."""
        named = [NamedClip("A resampled clip", (clip,), self.audio_format.sample_rate) for clip in clips]
        # As a method, it shows `call_safely` whose modes to set.
        encode = MethodType(partial(_encode, options=self.options), self.model)
        resampled = load_clips(named, AudioFormat(self.own_rate), self.device)
        return [call_safely(encode, clip[None]) for clip in resampled]


def load_codec(path: Path, sample_rate: int | None, codebooks: int | None, device: torch.device) -> CodecTokenizer:
    if "codebook_size" not in read_config(path):
        raise WeightsError(f"{path} has no config.json of a transformers codec, such as EnCodec. Check `tokenizer=`.")
    from transformers import AutoModel

    model = load_pretrained(AutoModel, path, device)
    if not is_codec(model):
        raise WeightsError(f"{path} holds a {type(model).__name__}, which has no `encode`. Check `tokenizer=`.")
    tokenizer = CodecTokenizer(model, sample_rate, codebooks, device)
    tokenizer.files = weight_files(path)
    return tokenizer


def _encode_options(model: Any, codebooks: int | None) -> dict[str, float]:
    """The lowest bandwidth that has the codebooks. They do not depend on later ones, so any higher gives the same."""
    if not (bandwidths := getattr(model.config, "target_bandwidths", None)):
        return {}
    count = model.quantizer.get_num_quantizers_for_bandwidth
    enough = [bandwidth for bandwidth in bandwidths if codebooks and count(bandwidth) >= codebooks]
    return {"bandwidth": min(enough, default=max(bandwidths))}


def _encode(model: Any, waveform: Tensor, options: dict[str, float]) -> Tensor:
    config = model.config
    channels = waveform[:, None].expand(-1, getattr(config, "audio_channels", 1), -1)
    encode = partial(model.encode, return_dict=True, **options)
    if not getattr(config, "chunk_length", None):
        return encode(channels).audio_codes.flatten(0, -3)[0]
    # At 48 kHz, EnCodec's chunks overlap. Given them all, transformers fails if more than the last one is short.
    samples, stride, hop = waveform.shape[1], config.chunk_stride, math.prod(config.upsampling_ratios)
    pieces = (channels[..., start : start + config.chunk_length] for start in range(0, samples, stride))
    chunks = pad_sequence([encode(piece).audio_codes[0, 0].T for piece in pieces], batch_first=True)
    starts = torch.arange(0, samples, hop, device=chunks.device)
    return chunks[starts // stride, starts % stride // hop].T
