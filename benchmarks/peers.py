"""What users would run without earmetrics, for speed.py.

Each function prepares a job from its input folder and returns `(work, scale)`. A peer that loops over items is given
a few, and `scale` says how many times that the whole input is. Imports are inside, as they count in a command's time.
"""

import time

import numpy as np

PAIRS, FITS, FILES, EXPLAINED_ROWS = 4, 4, 120, 200


def audio_files(folder):
    return [sorted((folder / side).glob("*.wav")) for side in ("generated", "reference")]


def transformers_embedder(model, weights, device):
    """Returns all hidden states of one clip. AST runs as its paper's authors run it; the others as fast as is plain."""
    import torch
    import transformers

    options = {"attn_implementation": "eager", "layer_norm_eps": 1e-6} if model == "ast" else {}
    network = transformers.AutoModel.from_pretrained(weights or model, **options).eval().to(device)
    preprocess = transformers.AutoFeatureExtractor.from_pretrained(weights or model)
    network = network.encoder if "whisper" in model else network

    def embed(clip):
        inputs = preprocess(clip.numpy(), sampling_rate=16000, return_tensors="pt").to(device)
        with torch.set_grad_enabled(model == "ast"):
            output = network(**inputs, output_hidden_states=True)
        rows = slice(2, None) if model == "ast" else slice(-(-len(clip) // 320))
        return [state[0, rows] for state in (*output.hidden_states, output.last_hidden_state)]

    return embed


def audio_bert_score(folder, device, model, layer, weights=None):
    import soundfile
    import torch
    import torchaudio

    embed, (generated, references) = transformers_embedder(model, weights, device), audio_files(folder)
    pairs = [
        [soundfile.read(file, dtype="float32", always_2d=True) for file in pair]
        for pair in zip(generated[:PAIRS], references, strict=False)
    ]

    def tokens(samples, rate):
        states = embed(torchaudio.functional.resample(torch.from_numpy(samples).mean(1), rate, 16000))
        return torch.nn.functional.normalize(states[min(layer, len(states) - 1)], dim=1)

    def work():
        scores = []
        for generation, reference in pairs:
            cosines = tokens(*generation) @ tokens(*reference).T
            sides = [cosines.amax(axis).mean() for axis in (1, 0)]
            if model == "ast":
                norms = [(cosines.clamp(min=0) ** 106).mean(axis) ** (1 / 106) for axis in (1, 0)]
                sides = [-3.5 * best + 4.5 * norm.mean() for best, norm in zip(sides, norms, strict=True)]
            scores.append((2 * sides[0] * sides[1] / sum(sides)).item())
        return scores

    return work, len(generated) / len(pairs)


def timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def helicality(folder, device):
    from helix_peers import scipy_score, triples

    features = np.load(folder / "features.npy", mmap_mode="r")
    points = triples(features[:, 0].astype(float))[:FITS]
    return lambda: [scipy_score(x) for x in points], features.shape[1] * 10 / FITS


def helicality_optuna(folder, device):
    """The paper's protocol, on one triple."""
    import optuna
    from helix_peers import helix, triples

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    features = np.load(folder / "features.npy", mmap_mode="r")
    points, t = triples(features[:, 0].astype(float))[0], np.arange(36.0)
    ranges = [
        (-2.3, 2),
        (0.05, 0.17),
        (1, 2),
        (-0.03, 0.03),
        (np.pi / 6, np.pi / 2),
        (-np.pi, np.pi),
        (0, np.pi),
        (-np.pi, np.pi),
    ]

    def error(trial):
        parameters = [trial.suggest_float(str(k), *interval) for k, interval in enumerate(ranges)]
        parameters[4] *= trial.suggest_categorical("sense", (-1, 1))
        return ((helix(parameters, t) - points) ** 2).sum(1).mean()

    def work():
        optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0)).optimize(error, n_trials=1000)

    return work, features.shape[1] * 10 * 3


def helicality_of_notes(folder, device, model):
    import torch
    from helix_peers import scipy_score, triples

    embed, clips = transformers_embedder(model, None, device), torch.from_numpy(np.load(folder / "notes.npy"))

    def work():
        means = torch.stack([torch.stack([state.mean(0) for state in embed(clip)[1:-1]]) for clip in clips]).cpu()
        points = np.concatenate([triples(layer.numpy()) for layer in means.double().unbind(1)])
        return {"skipped_seconds": timed(lambda: list(map(scipy_score, points[:FITS]))) * (len(points) / FITS - 1)}

    return work, 1


def sklearn_and_shap(tokens, labels):
    """Fit every class, and return the seconds that explaining the clips beyond the first few would add."""
    import shap
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import OneHotEncoder

    features, skipped = OneHotEncoder().fit_transform(tokens), 0
    for label in np.unique(labels):
        explainer = shap.LinearExplainer(LogisticRegression().fit(features, labels == label), features)
        rows = features[:EXPLAINED_ROWS]
        seconds = timed(lambda explainer=explainer, rows=rows: np.abs(explainer.shap_values(rows)).sum(0))
        skipped += seconds * (len(tokens) / rows.shape[0] - 1)
    return {"skipped_seconds": skipped}


def concentration(folder, device):
    tokens, labels = np.load(folder / "tokens.npy"), np.load(folder / "labels.npy")
    return lambda: sklearn_and_shap(tokens, labels), 1


def concentration_of_audio(folder, device, rate):
    import soundfile
    from scipy.signal import resample_poly, stft
    from sklearn.cluster import KMeans

    files = sorted(folder.glob("*/*.wav"))

    def patches(file):
        channels, own_rate = soundfile.read(file, dtype="float32", always_2d=True)
        clip = resample_poly(channels.mean(1), rate, own_rate)
        hop, window = len(clip) // 256, min(1024, round(0.032 * rate))
        power = np.abs(stft(clip, nperseg=window, noverlap=window - hop, nfft=1024)[2][:512, :256]) ** 2
        image = np.clip(10 * np.log10(power / power.max() + 1e-12) / 80 + 1, 0, 1)
        return image.reshape(16, 8, 4, 8, 4, 8).mean((2, 5)).transpose(0, 2, 1, 3).reshape(128, 32)

    def work():
        rows = np.concatenate(list(map(patches, files)))
        codebook = KMeans(256, max_iter=15, random_state=0).fit(rows[:: max(1, len(rows) // 32768)])
        return sklearn_and_shap(codebook.predict(rows).reshape(-1, 128), np.array([f.parent.name for f in files]))

    return work, 1


def titok(folder, device):
    """TiTok-B-64's encoder from torch's own layers, one image at a time."""
    import torch

    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, 0, "gelu", batch_first=True, norm_first=True)
    blocks = torch.nn.TransformerEncoder(layer, 12, enable_nested_tensor=False).eval().to(device)
    patch, others = torch.nn.Conv2d(3, 768, 16, 16).to(device), torch.randn(1, 65, 768, device=device)
    images = 2 * len(list(folder.glob("*/*.wav")))

    @torch.no_grad()
    def work():
        for image in torch.rand(min(images, 8), 1, 3, 256, 256, device=device):
            blocks(torch.cat([patch(image).flatten(2).mT, others], 1)).sum().item()

    return work, images / min(images, 8)


def cp_word(folder, device):
    """miditok's CPWord at its fastest: one stream, a sixteenth-note grid and no velocities."""
    import miditok

    config = miditok.TokenizerConfig(
        use_programs=True, use_velocities=False, use_time_signatures=False, beat_res={(0, 8): 4}
    )
    tokenizer, files = miditok.CPWord(config), sorted(folder.glob("*.mid"))
    sample = files[:: max(1, len(files) // FILES)]
    return lambda: [len(tokenizer(file).ids) for file in sample], len(files) / len(sample)


def throughput(folder, device, windows):
    """The same figures from torchmetrics' aggregators."""
    import resource

    import torch
    from torchmetrics import MaxMetric, SumMetric

    ids = torch.zeros(windows, 512, 16, dtype=torch.long, device=device)
    totals, memory = [SumMetric().to(device) for _ in range(5)], MaxMetric().to(device)

    def work():
        for _ in range(1000):
            real, start = ids[..., ::4] != 2, time.perf_counter()
            values = real.sum(), real[..., 0].sum(), len(ids), real[..., 0].numel(), time.perf_counter() - start
            for total, value in zip(totals, values, strict=True):
                total.update(value)
            memory.update(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        return (totals[0].compute() / totals[4].compute()).item()

    return work, 1
