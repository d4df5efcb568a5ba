"""Small models of real architectures, saved as their own libraries save them."""

import json

import torch
import transformers
from safetensors.torch import save_file
from seeded import known, seeded_weights

from earmetrics._audio.clips import Batch
from earmetrics._utils.ragged import padded, unpadded
from earmetrics._utils.runtime import evaluating
from earmetrics.extractors.base import ExtractorOptions
from earmetrics.extractors.table import shared_extractor

CPU = torch.device("cpu")


def load(source, weights=None, dtype=torch.float32, **options):
    """Unless told otherwise, AST pads as published, which is what the known answers hold."""
    return shared_extractor(ExtractorOptions(source, weights, dtype, **{"score_padding": True} | options)).get(CPU)


def save_speech_model(folder, family, **options):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(
        hidden_size=32,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=48,
        conv_dim=[16] * 7,
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=4,
        initializer_range=0.2,
        **options,
    )
    model = getattr(transformers, f"{family}Model")(config)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder


def save_musicgen(folder):
    torch.manual_seed(0)
    text = transformers.T5Config(d_model=12, d_kv=4, d_ff=16, num_layers=1, num_heads=2, vocab_size=32)
    codec = transformers.EncodecConfig(
        sampling_rate=32000,
        upsampling_ratios=[8, 5, 4, 4],
        target_bandwidths=[2.2],
        codebook_size=2048,
        hidden_size=8,
        num_filters=2,
        num_lstm_layers=1,
        use_causal_conv=False,
        use_conv_shortcut=False,
    )
    decoder = transformers.MusicgenDecoderConfig(
        hidden_size=16, num_hidden_layers=3, num_attention_heads=2, ffn_dim=32, initializer_factor=0.3
    )
    config = transformers.MusicgenConfig(
        text_encoder=text.to_dict(), audio_encoder=codec.to_dict(), decoder=decoder.to_dict()
    )
    model = transformers.MusicgenForConditionalGeneration(config).eval()
    with torch.no_grad():
        # A fresh codec has all-zero codebooks, which give every clip the same codes.
        residual = model.audio_encoder.encoder(0.5 * torch.randn(1, 1, 64000))[0].T
        for stage in model.audio_encoder.quantizer.layers:
            stage.codebook.embed.copy_(residual.mean(0) + residual.std(0) * torch.randn(2048, 8))
            residual = residual - stage.codebook.decode(stage.codebook.encode(residual))
    model.save_pretrained(folder)
    return model


def save_official_layout(name, folder, extra_shapes=None):
    """TiTok's repositories hold safetensors and a config; One-D-Piece's hold a bare pickle."""
    case = known("image-tokenizers")["cases"][name]
    weights = seeded_weights(case["shapes"] | case.get("decoder", {}).get("shapes", {}) | (extra_shapes or {}))
    if name.startswith("titok"):
        save_file(weights, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(case["config"]))
    else:
        torch.save(weights, folder / "pytorch_model.bin")
    return folder


def batch_of(clips):
    return Batch(padded(clips)[:, None], [len(clip) for clip in clips], [""] * len(clips))


def tokens_of(extractor, clips, layers):
    """Each clip's (tokens, dim) by layer, from one padded batch."""
    with evaluating(CPU):
        found = {layer: unpadded(own.values, own.counts) for layer, own in extractor(batch_of(clips), layers).items()}
    return [{layer: rows[k] for layer, rows in found.items()} for k in range(len(clips))]


def pooled(extractor, clips):
    """(clips, layers, dim)."""
    with evaluating(CPU):
        return torch.stack(list(extractor.pool(batch_of(clips)).values()), 1)
