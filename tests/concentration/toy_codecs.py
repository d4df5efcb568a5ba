"""transformers' codecs at toy size."""

import torch
import transformers


def toy_encodec(**options):
    """Four codebooks of 16 codes, with a step of 80 samples at 8 kHz."""
    torch.manual_seed(0)
    sizes = {"codebook_size": 16, "hidden_size": 8, "num_filters": 2, "num_lstm_layers": 1}
    rates = {"sampling_rate": 8000, "upsampling_ratios": [5, 4, 4], "target_bandwidths": [0.8, 1.6]}
    model = transformers.EncodecModel(transformers.EncodecConfig(**sizes, **rates, **options)).eval()
    # A fresh codec has all-zero codebooks, which give every clip the same codes.
    with torch.no_grad():
        residual = model.encoder(0.5 * torch.randn(1, model.config.audio_channels, 16000))[0].T
        for stage in model.quantizer.layers:
            stage.codebook.embed.copy_(residual.mean(0) + residual.std(0) * torch.randn(16, 8))
            residual = residual - stage.codebook.decode(stage.codebook.encode(residual))
    return model


def toy_dac():
    torch.manual_seed(0)
    sizes = {"encoder_hidden_size": 4, "decoder_hidden_size": 8, "n_codebooks": 3, "codebook_size": 16}
    return transformers.DacModel(
        transformers.DacConfig(downsampling_ratios=[8, 10], sampling_rate=8000, **sizes)
    ).eval()


def toy_mimi():
    torch.manual_seed(0)
    sizes = dict.fromkeys(["hidden_size", "codebook_dim", "vector_quantization_hidden_dimension", "upsample_groups"], 8)
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1, "intermediate_size": 8}
    config = transformers.MimiConfig(sampling_rate=8000, num_filters=2, codebook_size=16, num_quantizers=3, **sizes)
    model = transformers.MimiModel(config).eval()
    for name, buffer in model.named_buffers():
        if name.endswith("embed_sum"):
            buffer.normal_(std=0.01)
    return model
