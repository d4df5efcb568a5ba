"""The decoder of MusicGen, of Copet et al., fed as SynTheory feeds it: EnCodec's codes with no delay pattern."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from earmetrics._audio.clips import AudioFormat
from earmetrics._networks.checkpoints import weight_files
from earmetrics.extractors.base import Emit, ExtractorOptions, Layer, Window
from earmetrics.extractors.hooked import HookedExtractor, load_pretrained

_END_OF_TEXT = 1


class MusicGen(HookedExtractor):
    def __init__(self, path: Path, device: torch.device, options: ExtractorOptions) -> None:
        from transformers import MusicgenForConditionalGeneration

        model = load_pretrained(MusicgenForConditionalGeneration, path, device)
        self.device, self.files = device, weight_files(path)
        # The codec stays float32, since rounding there would change the codes themselves.
        self.codec, self.decoder = model.audio_encoder, model.decoder.model.decoder.to(options.dtype)
        self.channels = model.decoder.config.audio_channels
        self.blocks = list(self.decoder.layers)
        self.layers = range(1, len(self.blocks) + 2)
        rate, self.hop = self.codec.config.sampling_rate, self.codec.config.hop_length
        self.audio_format = AudioFormat(rate, self.hop)
        self.step_seconds = self.hop / rate
        self.prompt = None
        if options.empty_prompt:
            text = model.text_encoder(input_ids=torch.tensor([[_END_OF_TEXT]], device=device)).last_hidden_state
            self.prompt = (model.enc_to_dec_proj(text) if hasattr(model, "enc_to_dec_proj") else text).to(options.dtype)

    def encode(self, windows: Sequence[Window], layers: Sequence[Layer], emit: Emit) -> None:
        (window,) = windows
        codes = self.codec.encode(window.data[None, None]).audio_codes[0, 0].repeat_interleave(self.channels, 0)
        forward = partial(self.decoder, input_ids=codes, encoder_hidden_states=self.prompt, use_cache=False)
        self._run(forward, window, layers, emit)
