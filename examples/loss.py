"""Train with AudioBERTScore beside an STFT loss: an equaliser learns to undo a muffled recording.

cochlea ignores the level, so as the only loss it lets the level drift. benchmarks/denoiser.py measures that.
"""

import torch

from earmetrics import notes
from earmetrics.functional import audio_bert_score

RATE = 16000


def equalise(clips, log_gains):
    spectrum = torch.fft.rfft(clips)
    curve = torch.nn.functional.interpolate(log_gains[None, None], spectrum.shape[-1], mode="linear")[0]
    return torch.fft.irfft(spectrum * curve.exp(), clips.shape[-1])


def stft_loss(output, reference):
    """The mean distance between log magnitudes."""
    window = torch.hann_window(512)
    spectra = (torch.stft(x, 512, window=window, return_complex=True).abs() for x in (output, reference))
    return torch.nn.functional.l1_loss(*((spectrum + 1e-2).log() for spectrum in spectra))


def main(steps=60, extractor="cochlea"):
    """Return the score before each step."""
    reference = notes.additive([55, 62, 71, 78], sample_rate=RATE, harmonics=30)[:, : RATE // 2] / 2
    muffled = equalise(reference, torch.linspace(0, -5, 16))
    log_gains = torch.zeros(16, requires_grad=True)
    optimiser, scores = torch.optim.Adam([log_gains], 0.1), []
    for _ in range(steps):
        output = equalise(muffled, log_gains)
        f1 = audio_bert_score(output, reference, extractor=extractor, sample_rate=RATE).f1.mean()
        optimiser.zero_grad()
        (stft_loss(output, reference) + 3 * (1 - f1)).backward()
        optimiser.step()
        scores.append(f1.item())
    print(f"AudioBERTScore went from {scores[0]:.3f} to {scores[-1]:.3f} in {steps} steps.")
    return scores


if __name__ == "__main__":
    main()
