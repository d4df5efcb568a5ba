"""The audio side of LAION's CLAP, of Wu et al., through transformers."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._audio.clips import AudioFormat
from earmetrics._networks.checkpoints import from_hub, read_preprocessing, weight_files
from earmetrics._utils.runtime import own_randomness
from earmetrics.extractors.base import Emit, ExtractorOptions, Layer, Window, WindowedExtractor, window_starts
from earmetrics.extractors.hooked import load_pretrained

_HUB_NAME = "laion/clap-htsat-unfused"


def load(options: ExtractorOptions, device: torch.device) -> Clap:
    return Clap(Path(options.weights or from_hub(_HUB_NAME)), device, options.dtype)


class Clap(WindowedExtractor):
    """One unit-length token for each window of 10 s. A shorter clip is repeated to fill it, as in training."""

    layers = range(1, 2)
    is_differentiable = False  # transformers prepares its audio in NumPy.

    def __init__(self, path: Path, device: torch.device, dtype: torch.dtype) -> None:
        from transformers import ClapFeatureExtractor, ClapModel

        model = load_pretrained(ClapModel, path, device)
        self.device, self.dtype, self.files = device, dtype, weight_files(path)
        self.encoder, self.projection = model.audio_model.to(dtype), model.audio_projection.to(dtype)
        truncation = "fusion" if model.config.audio_config.enable_fusion else "rand_trunc"
        self.preprocess = ClapFeatureExtractor.from_dict({"truncation": truncation} | read_preprocessing(path))
        self.audio_format = AudioFormat(self.preprocess.sampling_rate)
        self.step_seconds = self.preprocess.max_length_s

    @property
    def band(self) -> tuple[float, float]:
        return self.preprocess.frequency_min, self.preprocess.frequency_max

    def windows(self, clip: Tensor) -> Iterator[Window]:
        # A longer input would be cropped at random.
        size = self.preprocess.nb_max_samples
        return (Window(clip[start : start + size], 1) for start, _ in window_starts(len(clip), size, size, size))

    def encode(self, windows: Sequence[Window], layers: Sequence[Layer], emit: Emit) -> None:
        samples, rate = windows[0].data.cpu().numpy(), self.audio_format.sample_rate
        with own_randomness(self.device):
            inputs = self.preprocess(samples, sampling_rate=rate, return_tensors="pt").to(self.device)
        # transformers marks one clip of every batch for fusion. LAION's code fuses only clips past a window's length.
        is_longer = torch.zeros_like(inputs["is_longer"])
        pooled = self.encoder(inputs["input_features"].to(self.dtype), is_longer).pooler_output
        emit(1, [F.normalize(self.projection(pooled).float(), dim=1)])
