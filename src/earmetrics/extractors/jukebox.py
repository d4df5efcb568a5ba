"""The four priors of Jukebox, of Dhariwal et al., through the optional jukebox-infer package.

Jukebox's code and weights are for non-commercial use only. None of either is included here.
"""

import io
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._audio.clips import AudioFormat
from earmetrics._networks.checkpoints import from_url, read_tensors
from earmetrics._utils.runtime import MODEL_LOCK
from earmetrics.checks import WeightsError
from earmetrics.extractors.base import Emit, ExtractorOptions, Layer, Window, WindowedExtractor, waveform_windows

PRIORS: dict[str, tuple[str, str]] = {
    "jukebox-5b": ("prior_5b", "5b/prior_level_2.pth.tar"),
    "jukebox-1b-lyrics": ("prior_1b_lyrics", "1b_lyrics/prior_level_2.pth.tar"),
    "jukebox-middle": ("upsampler_level_1", "5b/prior_level_1.pth.tar"),
    "jukebox-bottom": ("upsampler_level_0", "5b/prior_level_0.pth.tar"),
}
_VQVAE = "5b/vqvae.pth.tar"
_URL = "https://openaipublic.azureedge.net/jukebox/models/"
_RATE, _TOP_HOP = 44100, 128
_SONG_SAMPLES = 2_734_080  # The 62 s that jukemirlib declares as the song's length.


def check(options: ExtractorOptions) -> None:
    if options.dtype != torch.float32:
        raise ValueError(f"Jukebox runs in float32 only, but `dtype` is {options.dtype}.")


def import_library() -> None:
    """As it is imported, it hands two functions to a compiler that torch no longer has."""
    try:
        with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
            import jukebox_infer.transformer.ops  # noqa: F401
    except ImportError as error:
        raise ImportError("Jukebox needs earmetrics' `jukebox` extra (non-commercial licence).") from error


class Jukebox(WindowedExtractor):
    """Artist and genre are "unknown", the lyrics are empty, and every window is the start of a song."""

    audio_format = AudioFormat(_RATE, _TOP_HOP)
    is_differentiable = False

    def __init__(self, options: ExtractorOptions, device: torch.device) -> None:
        import_library()
        from jukebox_infer.hparams import setup_hparams
        from jukebox_infer.make_models import make_prior, make_vqvae

        name, folder = options.source, options.weights
        preset, prior_file = PRIORS[name]
        self.device = device
        self.files = [Path(folder, f) if folder else from_url(_URL + f, f"jukebox/{f}") for f in (_VQVAE, prior_file)]
        # Built without storage, as random weights for the largest prior alone would take 20 GB.
        with redirect_stdout(io.StringIO()), torch.device("meta"):
            self.vqvae = make_vqvae(setup_hparams("vqvae", {"sample_length": 2**20, "restore_vqvae": ""}), "meta")
            self.prior = make_prior(setup_hparams(preset, {"restore_prior": ""}), self.vqvae, "meta")
        for module, file in zip((self.vqvae, self.prior), self.files, strict=True):
            if not file.is_file():
                raise WeightsError(f"{file} is missing. `weights=` is the folder with {_VQVAE} and {prior_file}.")
            dtypes = {key: tensor.dtype for key, tensor in module.state_dict().items()}
            tensors = {key: tensor.to(device, dtypes.get(key)) for key, tensor in read_tensors([file]).items()}
            try:
                module.load_state_dict(tensors, assign=True)
            except RuntimeError as error:
                raise WeightsError(f"{file} is not the checkpoint of {name}. Check `weights=`.") from error
        self.blocks = self.prior.prior.transformer._attn_mods
        self.layers = range(1, len(self.blocks) + 1)
        self.step_seconds = int(self.prior.raw_to_tokens) / _RATE

    def windows(self, clip: Tensor) -> Iterator[Window]:
        return waveform_windows(clip, int(self.prior.sample_length), int(self.prior.raw_to_tokens))

    def encode(self, windows: Sequence[Window], layers: Sequence[Layer], emit: Emit) -> None:
        (window,) = windows
        x, lyrics = self._first_input(window.data)
        for number, block in enumerate(self.blocks[: max(map(int, layers))], 1):
            # Sampling mode takes any length, where the training mode needs the whole context.
            with MODEL_LOCK:
                block.attn.del_cache()
                x = block(x, encoder_kv=None, sample=True)
                block.attn.del_cache()
            if number in layers:
                emit(number, [x[0, lyrics:][window.keep]])

    def _first_input(self, waveform: Tensor) -> tuple[Tensor, int]:
        """The first block's input and its number of lyric positions. The library builds this on CUDA only."""
        prior, labels = self.prior, self.prior.y_emb
        count = len(waveform) // int(prior.raw_to_tokens)
        if prior.x_cond:
            # An upsampler's conditioner takes nothing but a whole window of the level above.
            levels = self.vqvae.encode(F.pad(waveform, (0, int(prior.sample_length) - len(waveform)))[None, :, None])
            condition = prior.x_emb([levels[prior.level + 1]])
        else:
            levels = self.vqvae.encode(waveform[None, :, None])
            start, end, total = (waveform.new_full((1, 1), x) for x in (0, int(prior.sample_length), _SONG_SAMPLES))
            condition = (
                labels.total_length_emb(total)
                + labels.absolute_pos_emb(start, end)
                + labels.relative_pos_emb(start, end / total)
            )
        codes, condition, lyrics = levels[prior.level][:, :count], condition[:, :count], 0
        if prior.single_enc_dec:
            lyrics = prior.n_tokens
            codes = F.pad(codes + int(prior.prior_bins_shift[1]), (lyrics, 0))
            condition = F.pad(condition, (0, 0, lyrics, 0))
        unknown = labels.artist_emb.emb.weight[0] + labels.bow_genre_emb.emb.weight[0]
        x = torch.cat([unknown[None, None], prior.prior.x_emb(codes[:, :-1])], 1)
        return x + prior.prior.pos_emb()[: x.shape[1]] + condition, lyrics
