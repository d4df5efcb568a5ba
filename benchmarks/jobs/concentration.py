"""TokenConcentration beside scikit-learn's newton-cg with the closed form of linear SHAP."""

import json
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import soundfile
import torch

import earmetrics
from earmetrics.functional import token_concentration
from jobs import concentration_peer as peer
from jobs.harness import Job, Side

BENCHMARKS = Path(__file__).parent.parent
CLASSES, BINS = 6, 32
SOLVER = "scikit-learn's newton-cg, closed-form SHAP"
AUDIO_PEER = f"soundfile, SciPy, KMeans, {SOLVER}"


@cache
def labelled_tokens(clips):
    """128 positions of 4,096 codes, of which 8 tell the class."""
    tokens, labels = np.random.default_rng(clips).integers(4096, size=(clips, 128)), np.arange(clips) % CLASSES
    tokens[:, :8] = tokens[:, :8] % 200 + 50 * labels[:, None]
    return tokens, labels


@cache
def codec_tokens(clips):
    """Eight codebooks of 1,024 codes, 1 to 5 s at 75 steps a second, and names as labels."""
    generator = np.random.default_rng(clips)
    tokens = [generator.integers(1024, size=(8, steps)) for steps in generator.integers(75, 375, clips)]
    for k, clip in enumerate(tokens):
        clip[0] = clip[0] % 60 + 20 * (k % CLASSES)
    return tokens, [f"class {k % CLASSES}" for k in range(clips)]


@cache
def labelled_audio(bench, clips, seconds=(0.3, 0.6), rate=8000, channels=1):
    """A sub-folder for each class. The classes differ in how smooth their noise is."""
    generator, folder = np.random.default_rng(clips), bench.folder()
    for k in range(clips):
        time = np.arange(round(generator.uniform(*seconds) * rate))[:, None] / rate
        tone = 0.3 * np.sin(2 * np.pi * generator.uniform(100, 1500) * time)
        hiss = 0.03 * generator.standard_normal((len(time), channels))
        (folder / str(k % CLASSES)).mkdir(exist_ok=True)
        smooth = sum(np.roll(hiss, shift, 0) for shift in range(1 + k % CLASSES))
        soundfile.write(folder / f"{k % CLASSES}/{k}.wav", tone + smooth, rate)
    return folder


def computed(bench, tokens, labels, **options):
    metric = earmetrics.TokenConcentration(**options).to(bench.device)
    metric.update(tokens, labels)
    return metric.compute().item()


def token_job(bench, title, make, tolerance, is_headline, authors=(), **options):
    share = peer.held_out_share if options.get("evidence") else peer.paper_share

    def by_peer():
        tokens, labels = make()
        return share(peer.on_grid(tokens, BINS) if "time_bins" in options else tokens, labels)

    ours = [
        Side("class", lambda: computed(bench, *make(), **options), warm_up=make),
        Side("function", lambda: token_concentration(*make(), **options).item()),
    ]
    return Job(title, ours, [Side(SOLVER, by_peer), *authors], tolerance, is_headline)


def kmeans_job(bench, title, make, rate, is_headline):
    def by_class():
        return computed(bench, *peer.find(make()), tokenizer="kmeans", sample_rate=rate)

    def by_peer():
        files, labels = peer.find(make())
        return peer.paper_share(peer.kmeans_tokens(files), labels)

    # Our centres are whole numbers, so the two codebooks drift apart.
    return Job(title, [Side("class", by_class, warm_up=make)], [Side(AUDIO_PEER, by_peer)], 0.05, is_headline)


def command_job(bench, title, make):
    def by_command():
        output = bench.folder()
        bench.command("concentration", make(), "--device", bench.device, "--output", output, "--no-plots")
        result = json.loads((output / "result.json").read_text())
        return result["concentration"], result["held_out"]["concentration"]

    def by_script():
        script = [sys.executable, peer.__file__, make()]
        return json.loads(subprocess.run(script, capture_output=True, check=True).stdout)

    return Job(title, [Side("command", by_command, warm_up=make)], [Side(AUDIO_PEER, by_script)], 0.05, True)


def encodec_job(bench, clips):
    @cache
    def inputs():
        """EnCodec's 24 kHz architecture. Seeded weights take the same time as trained ones."""
        from transformers import EncodecConfig, EncodecModel

        torch.manual_seed(0)
        model = EncodecModel(EncodecConfig()).eval().requires_grad_(False)
        residual = model.encoder(0.1 * torch.randn(1, 1, 24000))[0].T
        for stage in model.quantizer.layers:
            stage.codebook.embed.copy_(residual.mean(0) + residual.std(0) * torch.randn(1024, 128))
            residual = residual - stage.codebook.decode(stage.codebook.encode(residual))
        audio = [0.1 * torch.randn(8000 + 320 * (k % 25)) for k in range(clips)]
        return model.to(bench.device), [clip.to(bench.device) for clip in audio], np.arange(clips) % CLASSES

    def by_class():
        model, audio, labels = inputs()
        return computed(bench, audio, labels, tokenizer=model, time_bins=BINS, codebooks=8)

    def by_peer():
        model, audio, labels = inputs()
        with torch.inference_mode():
            codes = [model.encode(clip[None, None], bandwidth=6.0).audio_codes[0, 0].cpu().numpy() for clip in audio]
        return peer.paper_share(peer.on_grid(codes, BINS), labels)

    ours, theirs = Side("class", by_class, warm_up=inputs), Side(f"transformers, {SOLVER}", by_peer)
    return Job(f"EnCodec, {clips} clips of 0.3 to 0.7 s", [ours], [theirs], 5e-3)


def titok_job(bench, clips):
    @cache
    def inputs():
        from safetensors.torch import save_file

        sys.path.append(str(BENCHMARKS.parent / "tests"))
        from seeded import known, seeded_weights

        weights, folder = seeded_weights(known("image-tokenizers")["cases"]["titok_b64"]["shapes"]), bench.folder()
        save_file(weights, folder / "model.safetensors")
        metric = earmetrics.TokenConcentration(tokenizer="titok-b64", sample_rate=8000, weights=folder)
        files = peer.find(labelled_audio(bench, clips))[0]
        metric.to(bench.device).update(files[0], [0])
        return metric, peer.titok_encoder(weights, bench.device), files

    def by_class():
        metric, _, files = inputs()
        metric.reset()
        metric.update(files, [0] * clips)
        return torch.cat(metric.metric_state["tokens"])[:, :1].cpu()

    def by_peer():
        _, encode, files = inputs()
        return [encode(peer.spectrogram(file))[0, 0].item() for file in files[:2]]

    # Each clip's first token is compared, as a near tie among the others may round either way.
    theirs = Side("torch's own layers", by_peer, scale=clips / 2)
    return Job(f"TiTok-B-64, {clips} files", [Side("class", by_class, warm_up=inputs)], [theirs], 0, clips > 2)


def jobs(bench):
    for clips in (300, 3000, 30000):
        make, title = partial(labelled_tokens, clips), f"{clips} clips x 128 tokens"
        with_shap = Side(
            "scikit-learn, shap", lambda make=make: peer.authors_share(*make()), tolerance=0.05, is_authors=True
        )
        yield token_job(bench, title, make, 2e-3, clips == 3000, [with_shap] * (clips == 300))
    for clips in (600, 6000):
        title = f"held out, {clips} clips x 128 tokens"  # The two sides draw different folds.
        yield token_job(bench, title, partial(labelled_tokens, clips), 0.05, clips == 6000, evidence="held-out")
    for clips in (600, 6000):
        title = f"codec tokens, {clips} clips of 1 to 5 s"
        yield token_job(bench, title, partial(codec_tokens, clips), 2e-3, clips == 6000, time_bins=BINS)
    for clips in (300, 3000):
        title = f"k-means, {clips} files of 0.3 to 0.6 s"
        yield kmeans_job(bench, title, partial(labelled_audio, bench, clips), 8000, clips == 3000)
    stereo = partial(labelled_audio, bench, 120, (1, 5), 44100, 2)
    yield kmeans_job(bench, "k-means, 120 files of 1 to 5 s, 44.1 kHz stereo", stereo, 44100, False)
    yield command_job(bench, "both shares, k-means, 6000 files", partial(labelled_audio, bench, 6000))
    yield from (encodec_job(bench, clips) for clips in (12, 120))
    yield from (titok_job(bench, clips) for clips in (2, 20))
