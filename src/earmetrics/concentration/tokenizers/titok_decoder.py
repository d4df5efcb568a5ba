"""The decoder of TiTok and One-D-Piece. The metric does not need it; it shows what the tokens keep."""

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._networks.checkpoints import Checkpoint
from earmetrics._utils.runtime import evaluating
from earmetrics.concentration.tokenizers.images import SIDE
from earmetrics.concentration.tokenizers.titok import PATCH, RENAMES, TiTok, Tower

_GRID = SIDE // PATCH


class TiTokDecoder:
    def __init__(self, encoder: TiTok) -> None:
        self.encoder, self.weights = encoder, Checkpoint(encoder.path, encoder.device, RENAMES)
        with evaluating(encoder.device):
            self.tower = Tower(self.weights, "decoder", torch.float32)

    def __call__(self, ids: Tensor) -> Tensor:
        """Unclamped (images, 3, 256, 256) for (images, tokens) ids."""
        with evaluating(ids.device):
            latents = F.linear(self.encoder.codebook[ids], *self.weights.affine("decoder.decoder_embed"))
            blanks = self.weights["decoder.mask_token"].expand(len(ids), _GRID**2, -1)
            x = self.tower(blanks, latents, slice(1, 1 + _GRID**2)).mT.unflatten(2, (_GRID, _GRID))
            x = self._convolve("decoder.ffn.0", x)
            if "pixel_quantize.embedding.weight" not in self.weights:
                pixels = x.unflatten(1, (PATCH, PATCH, 3)).permute(0, 3, 4, 1, 5, 2).reshape(-1, 3, SIDE, SIDE)
                return self._convolve("decoder.conv_out", pixels)
            mixture = self._convolve("decoder.ffn.2", x.tanh()).softmax(1)
            return self._pixels(torch.einsum("nchw,cd->ndhw", mixture, self.weights["pixel_quantize.embedding.weight"]))

    def _pixels(self, x: Tensor) -> Tensor:
        x = self._residual_blocks("pixel_decoder.mid", self._convolve("pixel_decoder.conv_in", x))
        for stage in reversed(range(self.weights.count("pixel_decoder.up"))):
            x = self._residual_blocks(f"pixel_decoder.up.{stage}.block", x)
            if stage:
                x = self._convolve(f"pixel_decoder.up.{stage}.upsample_conv", F.interpolate(x, scale_factor=2.0))
        return self._convolve("pixel_decoder.conv_out", self._activate("pixel_decoder.norm_out", x))

    def _residual_blocks(self, prefix: str, x: Tensor) -> Tensor:
        for name in (f"{prefix}.{k}" for k in range(self.weights.count(prefix))):
            y = self._convolve(f"{name}.conv1", self._activate(f"{name}.norm1", x))
            y = self._convolve(f"{name}.conv2", self._activate(f"{name}.norm2", y))
            # As trained, the shortcut that changes the width is applied to the block's output, not to its input.
            x = y + (x if x.shape == y.shape else self._convolve(f"{name}.nin_shortcut", y))
        return x

    def _convolve(self, name: str, x: Tensor) -> Tensor:
        return F.conv2d(x, *self.weights.affine(name), padding="same")

    def _activate(self, name: str, x: Tensor) -> Tensor:
        return F.silu(F.group_norm(x, 32, *self.weights.affine(name), eps=1e-6))
