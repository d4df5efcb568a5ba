"""The same training in plain PyTorch."""

import torch
import torch.nn.functional as F
from autoencoder import RATE, Autoencoder, tones
from torch.utils.data import DataLoader

from earmetrics import AudioBERTScore, Helicality, Probe, TokenConcentration


def main(rounds=4, extractor="facebook/wav2vec2-base-960h"):
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Autoencoder().to(device)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    quality = AudioBERTScore(extractor, sample_rate=RATE).to(device)
    helicality = Helicality(Probe(model, ["encoder.1", "encoder.4"], feature_axis=1)).to(device)
    concentration = TokenConcentration(top_k=8, tokenizer=model.codes).to(device)
    training, validation, history = DataLoader(tones(), 8, shuffle=True), DataLoader(tones((2, 5)), 24), []

    for _ in range(rounds):
        model.train()
        for waveforms in (batch[0].to(device) for _ in range(5) for batch in training):
            optimizer.zero_grad()
            F.mse_loss(model(waveforms), waveforms).backward()
            optimizer.step()

        model.eval()
        for waveforms, pitch, timbre in validation:
            with torch.no_grad():
                quality.update(model(waveforms.to(device)), waveforms)
            helicality.update(waveforms, pitch)
            concentration.update(waveforms, timbre)
        history.append(
            {type(metric).__name__: metric.compute().item() for metric in (quality, helicality, concentration)}
        )
        print(history[-1])
        for metric in (quality, helicality, concentration):
            metric.reset()
    return history


if __name__ == "__main__":
    main()
