"""The encoder and quantizer of TiTok, of Yu et al., and of One-D-Piece, of Miwa et al., which has the same network."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._networks.checkpoints import Checkpoint, read_config
from earmetrics._networks.transformer import BlockNames, LayerNorm, Linear, Transformer
from earmetrics._utils.ragged import budget
from earmetrics._utils.runtime import evaluating
from earmetrics.checks import WeightsError
from earmetrics.concentration.tokenizers.images import image_format, spectrogram_images

PATCH = 16
RENAMES = {r"attn\.in_proj_": "attn.in_proj."}
_NAMES = BlockNames("ln_1", ("attn.in_proj",), "attn.out_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")


class Tower:
    """What the encoder and the decoder share: a transformer over a class token, the patches and the latent tokens."""

    def __init__(self, checkpoint: Checkpoint, name: str, dtype: torch.dtype) -> None:
        self.class_token = checkpoint[f"{name}.class_embedding"]
        self.positions = torch.cat([checkpoint[f"{name}.{part}positional_embedding"] for part in ("", "latent_token_")])
        self.before, self.after = (LayerNorm(checkpoint, f"{name}.{norm}", 1e-5) for norm in ("ln_pre", "ln_post"))
        heads = self.positions.shape[1] // 64
        self.transformer = Transformer(checkpoint, f"{name}.transformer", _NAMES, heads=heads, eps=1e-5, dtype=dtype)

    def __call__(self, patches: Tensor, latents: Tensor, keep: slice) -> Tensor:
        x = torch.cat([self.class_token.expand(len(patches), 1, -1), patches, latents], 1)
        return self.after(self.transformer.last(self.before(x + self.positions[: x.shape[1]]), keep))


class TiTok:
    """Sizes come from the tensors' shapes. The two flags that those cannot tell come from config.json if there is one.

    Args:
        path: A checkpoint, or its folder.
        length: The number of latent tokens that the named model has.
        kept: How many of them are used.
    """

    def __init__(
        self, path: Path, length: int, kept: int, sample_rate: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        checkpoint = Checkpoint(path, device, RENAMES)
        self.path, self.files, self.kept, self.device = path, checkpoint.files, kept, device
        self.sample_rate, self.audio_format = sample_rate, image_format(sample_rate)
        self.latent_tokens, codebook = checkpoint["latent_tokens"], checkpoint["quantize.embedding.weight"]
        if len(self.latent_tokens) != length:
            raise WeightsError(f"{path} makes {len(self.latent_tokens)} tokens, not {length}. Check `weights=`.")
        config = read_config(path).get("model", {}).get("vq_model", {})
        first_release = codebook.shape[1] == 12
        self.legacy = config.get("is_legacy", bool(config) or first_release)
        self.normalised = config.get("use_l2_norm", first_release)
        self.codebook = F.normalize(codebook, dim=1) if self.normalised else codebook
        self.distances = Linear(-2 * self.codebook, self.codebook.square().sum(1))
        self.patch, self.output = (Linear(*checkpoint.affine(f"encoder.{n}")) for n in ("patch_embed", "conv_out"))
        self.tower = Tower(checkpoint, "encoder", dtype)

    def latents(self, images: Tensor) -> Tensor:
        """(images, tokens, dim) before quantisation, for RGB images in 0..1."""
        count, width = self.latent_tokens.shape
        patches = images.unfold(2, PATCH, PATCH).unfold(3, PATCH, PATCH).permute(0, 2, 3, 1, 4, 5)
        embedded = self.patch(patches.flatten(3).flatten(1, 2))
        hidden = self.tower(embedded, self.latent_tokens.expand(len(images), -1, -1), slice(-count, None))
        if self.legacy:
            # These weights were trained with a reshape where a transpose was meant.
            hidden = hidden.reshape(len(images), width, count).mT
        return self.output(hidden)

    def encode(self, images: Tensor) -> Tensor:
        """The (images, tokens) ids of (images, 3, 256, 256)."""
        step = max(1, budget(self.device) // (len(self.tower.positions) * self.tower.transformer.values_per_token))
        with evaluating(self.device):
            latents = torch.cat([self.latents(batch) for batch in images.split(step)])
            if not latents.isfinite().all():
                raise ValueError("The tokenizer's network overflowed. Use another `dtype` than float16.")
            return self.distances(F.normalize(latents, dim=2) if self.normalised else latents).argmin(2)

    def rows(self, clips: Sequence[Tensor]) -> Tensor:
        """(clips, 2 x kept) ids: the low half's, then the high half's."""
        rows = []
        with evaluating(self.device):
            for start in range(0, len(clips), 48):
                grey = torch.cat([spectrogram_images(clip, self.sample_rate) for clip in clips[start : start + 48]])
                rows.append(self.encode(grey[:, None].expand(-1, 3, -1, -1))[:, : self.kept].reshape(-1, 2 * self.kept))
        return torch.cat(rows)
