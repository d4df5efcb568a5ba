"""Helicality: the fit, the octave, the tests of periodicity, transposition, and models' layers from notes."""

import json
import math
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from helix_peers import fourier_strengths, guided_score, helix, octave_dips, synthetic, triples

from earmetrics import Helicality, functional, notes
from earmetrics.helix.model import PRESETS
from earmetrics.helix.null import smooth_like
from jobs.harness import Job, Side, timed

MODEL, RATE = "openai/whisper-tiny", 16000
PEER_LAYERS = 72
SCIPY = "NumPy, SciPy"


@cache
def layers_of(count, dim=4800, pitches=36):
    """Helices in noisy walks. Ten times the layers repeat the first 72."""
    layers = [synthetic("helix", k, dim, pitches).astype(np.float32) for k in range(min(count, PEER_LAYERS))]
    return np.tile(np.stack(layers, 1), (1, count // len(layers), 1))


def on(bench, features):
    return torch.from_numpy(features).to(bench.device)


def fed(bench, features, **options):
    metric = Helicality(**options).to(bench.device)
    metric.update(on(bench, features), notes.PITCHES)
    return metric


def scipy_scores(features):
    return [guided_score(layer.astype(float)) for layer in features.swapaxes(0, 1)[:PEER_LAYERS]]


def optuna_score(features):
    """One of the paper's three runs, on one of a layer's ten triples."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    points, t, bounds = triples(features[:, 0].astype(float))[0], np.arange(36.0), PRESETS["jukebox-5b"]
    ranges = [*bounds[1:], bounds.omega, (-np.pi, np.pi), (0, np.pi), (-np.pi, np.pi)]

    def error(trial):
        parameters = [trial.suggest_float(str(k), *interval) for k, interval in enumerate(ranges)]
        parameters[4] *= trial.suggest_categorical("sense", (-1, 1))
        return ((helix(parameters, t) - points) ** 2).sum(1).mean()

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(error, n_trials=1000)
    return 1 / study.best_value


def fit_job(bench, count):
    features = partial(layers_of, count)
    ours = [
        Side("function", lambda: np.log(functional.helicality(on(bench, features())).cpu().numpy()), warm_up=features),
        Side("class", lambda: fed(bench, features()).summary(surrogates=0).score.log()),
    ]
    peers = [Side(SCIPY, lambda: np.log(scipy_scores(features())), scale=max(count / PEER_LAYERS, 1))]
    if count == PEER_LAYERS:
        # That search stops far from the optimum, so its number is shown and not checked.
        paper = {"scale": 30 * count, "tolerance": math.inf, "is_authors": True}
        peers.append(Side("Optuna", lambda: np.log(optuna_score(features())), **paper))
    return Job(f"Helicality of {count} x 36 x 4800 features", ours, peers, 0.01, is_headline=count == PEER_LAYERS)


def octave_job(bench, dim):
    features = partial(layers_of, PEER_LAYERS, dim)
    ours = Side("class", lambda: fed(bench, features(), score="octave").compute().item(), warm_up=features)
    peer = Side("NumPy", lambda: octave_dips(features()).max())

    def note(_seconds):
        metric = fed(bench, features(), score="octave")
        metric.compute_with_cache = False
        alone = timed(Side("compute", lambda: metric.compute().item()))[0][0]
        return f"`compute` alone takes {1000 * alone:.0f} ms; the limit is 50. The row includes `update`."

    return Job(f"Octave strength of {PEER_LAYERS} x 36 x {dim} features", [ours], [peer], 1e-4, note=note)


def p_values_beside_the_fit(bench):
    """The ratio is the fit's time over the p-values', which must be 0.1 or more. They have no numbers in common."""
    features = partial(layers_of, PEER_LAYERS)
    ours = [
        Side("function", lambda: functional.helicality_p_value(on(bench, features())).cpu(), warm_up=features),
        Side("class", lambda: fed(bench, features()).summary().p_value),
    ]
    fit = Side("our fit alone", lambda: functional.helicality(on(bench, features())).cpu(), tolerance=math.inf)

    def note(seconds):
        return (
            f"the p-values take {seconds / timed(fit)[0][0]:.1f} times the fit; the limit is 10. "
            "The class' row is the whole summary: the fit, the p-values, their correction and the null's band."
        )

    return Job("p-values of 72 layers, beside their fit", ours, [fit], 1e-6, note=note)


def scipy_periodicity(features, surrogates=199):
    """Strengths, after drawing and measuring as many surrogates as we do. The fit of their process is ours."""
    from scipy.stats import wishart

    waves = np.fft.fft(np.diff(np.eye(37), axis=0), axis=0)[1:20]
    strengths = []
    for layer in features.swapaxes(0, 1)[:PEER_LAYERS]:
        centred = (layer - layer.mean(0)).astype(float)
        values, vectors = np.linalg.eigh(gram := centred @ centred.T)
        process = smooth_like(gram, np.arange(37))
        draws = wishart.rvs(max(process.dimensions, 36), np.eye(36), surrogates, random_state=0)
        coloured = waves @ process.root
        powers = ((coloured @ draws) * coloured.conj()).sum(-1).real
        null = (powers[:, 2::3] / np.maximum(powers[:, 1::3], powers[:, 3::3])).max(1)
        strength = fourier_strengths(vectors * np.sqrt(values.clip(0)))
        strengths.append((strength, (null[:, None] >= strength).mean(0)))
    return [strength for strength, _ in strengths]


def periodicity_job(bench, count):
    features = partial(layers_of, count, pitches=37)
    ours = Side("function", lambda: functional.pitch_periodicity(on(bench, features())).strength, warm_up=features)
    peer = Side(SCIPY, lambda: scipy_periodicity(features()), scale=count / PEER_LAYERS)
    title = f"Periodicity of {count} x 37 x 4800 features, 199 surrogates"
    return Job(title, [ours], [peer], 1e-3, is_headline=count == PEER_LAYERS)


def transposition_job(bench, frames):
    @cache
    def inputs():
        features = layers_of(1, 1024)
        return fed(bench, features).summary(surrogates=0), np.resize(features, (frames, 1024))

    def ours():
        summary, features = inputs()
        return summary.transpose(on(bench, features), 5)[:100].cpu()

    def with_numpy():
        summary, features = inputs()
        fit, mean = summary.fit, summary.feature_mean[0].float().numpy()
        directions = torch.cat([summary.feature_axis, summary.feature_plane[0]]).float().numpy()
        local = (features - mean) @ np.linalg.pinv(directions)
        z = local[:, 1] + 1j * local[:, 2]
        move = z * ((1 + 5 * fit.r_slope.item() / np.abs(z)) * np.exp(5j * fit.omega.item()) - 1)
        moves = np.stack([np.full(frames, 5 * fit.h_pitch.item()), move.real, move.imag], 1, dtype=np.float32)
        return (features + moves @ directions)[:100]

    title = f"Transposing {frames:,} frames of 1024 features"
    return Job(title, [Side("class", ours, warm_up=inputs)], [Side("NumPy", with_numpy)], 1e-3)


def transformers_score(clips, takes, device):
    """The log of the best score over Whisper's layers. The clips are `takes` of each pitch in turn."""
    import transformers

    encoder = transformers.WhisperModel.from_pretrained(MODEL).encoder.eval().to(device)
    preprocess, means = transformers.WhisperFeatureExtractor.from_pretrained(MODEL), []
    for clip in clips:
        states = []
        with encoder.layers[-1].register_forward_hook(lambda *call, to=states: to.append(call[2])), torch.no_grad():
            mel = preprocess(clip, sampling_rate=RATE, return_tensors="pt").input_features.to(device)
            hidden = encoder(mel, output_hidden_states=True).hidden_states
        last = states[0][0] if isinstance(states[0], tuple) else states[0]
        frames = math.ceil(len(clip) / 320)
        means.append(torch.cat([*hidden[1:-1], last, hidden[-1]])[:, :frames].mean(1).cpu().numpy())
    return math.log(max(scipy_scores(np.reshape(means, (-1, takes, *means[0].shape)).mean(1))))


def notes_job(bench):
    clips = cache(lambda: notes.additive(sample_rate=RATE))

    def ours():
        return Helicality(MODEL).to(bench.device)(clips(), notes.PITCHES).log().item()

    peer = Side(f"transformers, {SCIPY}", lambda: transformers_score(clips().numpy(), 1, bench.device))
    return Job("Whisper tiny's layers, 36 notes", [Side("class", ours, warm_up=clips)], [peer], 0.02, is_headline=True)


def command_job(bench, takes=3):
    """The command also tests periodicity, which the peer's script leaves out."""

    @cache
    def folder():
        import soundfile

        path = bench.folder()
        for take in range(takes):
            for pitch, clip in enumerate(notes.additive(sample_rate=RATE, harmonics=6 + take), notes.PITCHES[0]):
                soundfile.write(path / f"tone_synthetic_000-{pitch:03}-{take:03}.wav", clip.numpy() / 2, RATE)
        return path

    def ours():
        output = bench.folder()
        options = "--device", bench.device, "--no-plots", "--no-controls", "--output", output
        bench.command("helicality", MODEL, "--notes", folder(), *options)
        return math.log(max(row["score"] for row in json.loads((output / "result.json").read_text())["layers"]))

    def script():
        command = [sys.executable, "-m", __name__, str(folder()), str(takes), bench.device]
        return float(subprocess.check_output(command, cwd=Path(__file__).parent.parent, stderr=subprocess.DEVNULL))

    title = f"Whisper tiny's layers, a folder of {36 * takes} notes"
    return Job(title, [Side("command", ours, warm_up=folder)], [Side(f"transformers, {SCIPY}", script)], 0.02)


def jobs(bench):
    yield from (fit_job(bench, count) for count in (1, 72, 720))
    yield from (octave_job(bench, dim) for dim in (1024, 4800))
    yield p_values_beside_the_fit(bench)
    yield from (periodicity_job(bench, count) for count in (72, 720))
    yield from (transposition_job(bench, frames) for frames in (10_000, 100_000))
    yield notes_job(bench)
    yield command_job(bench)


if __name__ == "__main__":
    import soundfile

    recordings = [soundfile.read(file, dtype="float32")[0] for file in sorted(Path(sys.argv[1]).iterdir())]
    print(transformers_score(recordings, int(sys.argv[2]), sys.argv[3]))
