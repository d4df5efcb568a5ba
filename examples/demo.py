"""Every metric on synthesised material, with no download. Give two audio files to score your own pair too."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from torchaudio.transforms import MelSpectrogram

import earmetrics
from earmetrics import midi, notes

RATE = 16000
COCHLEA = {"extractor": "cochlea", "sample_rate": RATE}


def melody(pitches, harmonics=8):
    return notes.additive(pitches, sample_rate=RATE, harmonics=harmonics)[:, : RATE // 2].flatten() / 2


def audio_bert_score(own_pair, ax):
    print("AudioBERTScore (cochlea): a melody against versions of itself")
    tune = [60, 64, 67, 72, 71, 67, 65, 62]
    reference, hiss = melody(tune), torch.randn(4 * RATE)
    burst = torch.cat([reference[: 2 * RATE], hiss[: RATE // 2] / 4, reference[5 * RATE // 2 :]])
    versions = {
        "itself": reference,
        "quieter, and 10 ms late": torch.cat([torch.zeros(RATE // 100), reference / 4]),
        "half a second lost to noise": burst,
        "a duller timbre": melody(tune, harmonics=2),
        "noise alone": hiss / 4,
    }
    pairs = {name: (version, reference) for name, version in versions.items()}
    if own_pair:
        pairs[f"{own_pair[0]} against {own_pair[1]}"] = own_pair
    metric = earmetrics.AudioBERTScore(**COCHLEA)
    for name, pair in pairs.items():
        print(f"  {metric(*pair):.3f}  {name}")
    earmetrics.similarity_timeline(burst, reference, **COCHLEA).plot(ax)
    ax.set_title("AudioBERTScore: noise from 2 to 2.5 s")


def distances():
    print("\nFAD and KAD (cochlea): 30 random melodies against 30 others")

    def melodies(harmonics):
        return [melody(torch.randint(55, 80, (3,)).tolist(), harmonics) for _ in range(30)]

    references = melodies(8)
    for name, generated in (("the same timbre", melodies(8)), ("a duller timbre", melodies(2))):
        kinds = earmetrics.FrechetAudioDistance, earmetrics.KernelAudioDistance
        fad, kad = (kind(**COCHLEA)(generated, references) for kind in kinds)
        print(f"  FAD {fad:5.2f}, KAD {kad:5.1f}  {name}")


def helicality(ax):
    print("\nHelicality (log-mel spectra): 36 notes, C3 to B5")
    mel = MelSpectrogram(RATE, n_fft=1024, n_mels=64)
    for name, octaves in (("pure tones", [0]), ("stacked octaves", [-1, 0, 1, 2])):
        stack = [[pitch + 12 * octave for pitch in notes.PITCHES] for octave in octaves]
        clips = sum(notes.additive(pitches, sample_rate=RATE, harmonics=1) for pitches in stack) / len(stack)
        metric = earmetrics.Helicality(lambda audio: (mel(audio) + 1e-3).log().mT)
        metric.update(clips, notes.PITCHES)
        summary = metric.summary()
        print(f"  {name}: {summary.verdict}")
    summary.plot(ax, label="Stacked octaves")


def token_concentration(ax):
    metric = earmetrics.TokenConcentration(top_k=40, tokenizer="kmeans", sample_rate=8000)
    for harmonics in (1, 3, 8):
        clips = notes.additive(sample_rate=8000, harmonics=harmonics)[:, :4000].repeat(2, 1)
        metric.update(clips + 0.003 * torch.randn(clips.shape), [harmonics] * len(clips))
    summary = metric.summary(permutations=39)
    print("\nTokenConcentration (k-means tokens): which of three timbres?")
    print(f"  {summary.concentration:.2f} in the top 40 of 128 positions, {summary.baseline:.2f} with shuffled labels")
    print(f"  {summary.held_out.concentration:.2f} of the held-out evidence, at an accuracy of {summary.accuracy:.2f}")
    summary.plot_grid(ax, evidence="held-out")
    ax.set_title("TokenConcentration: the held-out evidence")


def encodings(ax):
    print("\nEncodingLength and EncodingThroughput: 24 random pieces through a small BERT")
    pieces = []
    for count in torch.randint(300, 2000, (24,)).tolist():
        position = torch.arange(count) % 16
        fields = [position > 0, position, torch.randint(30, 60, (count,)), torch.randint(8, (count,))]
        pieces.append(midi.decode(torch.stack(fields, dim=1)))
    summaries = []
    for encoding, notes_per_step in (("cp", 1), ("measure", 4)):
        length, throughput = earmetrics.EncodingLength(encoding), earmetrics.EncodingThroughput()
        length.update(pieces)
        model = midi.MaskedNoteModel(midi.MidiBert("small", notes_per_step=notes_per_step))
        windows = midi.windows([midi.encode(piece, encoding) for piece in pieces])
        for batch in map(windows.select, midi.length_buckets(windows.mask, steps=2048)):
            with throughput.timing(batch):
                model(batch.ids).loss.backward()
        print(f"  {encoding}: {length.compute():.0f} steps a piece, {throughput.compute():,.0f} notes a second")
        summaries.append(length.summary())
    summaries[0].plot(ax, beside=(summaries[1],))
    ax.set_title("EncodingLength")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pair", nargs="*", metavar="FILE", help="a generated file and its reference")
    parser.add_argument("--picture", type=Path, default=Path("results/demo.png"))
    arguments = parser.parse_args(argv)
    if len(arguments.pair) not in (0, 2):
        parser.error("give two files, or none")
    torch.manual_seed(0)
    figure = plt.figure(figsize=(11, 7.5), layout="constrained")
    audio_bert_score(arguments.pair, figure.add_subplot(221))
    distances()
    helicality(figure.add_subplot(222, projection="3d"))
    token_concentration(figure.add_subplot(223))
    encodings(figure.add_subplot(224))
    arguments.picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(arguments.picture, dpi=90)
    print(f"\nSaved {arguments.picture}")


if __name__ == "__main__":
    main()
