"""TokenConcentration as a user would write it with public libraries. As a script it prints a folder's two shares."""

import json
import math
import sys
from pathlib import Path

import numpy as np
import scipy.fft
import soundfile
from scipy.sparse import csr_matrix
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

TOP_K = 40
_POOL = np.repeat(np.eye(128, dtype=np.float32), 4, 0) / 4


def one_hot(tokens):
    """The features of the codes that occur, and each token's column."""
    codes = tokens + (tokens.max() + 1) * np.arange(tokens.shape[1])
    columns = (np.cumsum(np.bincount(codes.ravel()) > 0, dtype=np.int32) - 1)[codes]
    starts = np.arange(0, columns.size + 1, columns.shape[1], dtype=np.int32)
    return csr_matrix((np.ones(columns.size), columns.ravel(), starts)), columns


def fitted_weights(features, truth):
    model = LogisticRegression(solver="newton-cg", tol=1e-6)
    return (model.fit(features, is_class).coef_[0] for is_class in truth)


def paper_share(tokens, labels):
    features, columns = one_hot(tokens)
    values = (weights[columns] for weights in fitted_weights(features, np.unique(labels)[:, None] == labels))
    evidence = sum(np.abs(x - x.mean(0)).mean(0) for x in values)
    return np.sort(evidence)[-TOP_K:].sum() / evidence.sum()


def held_out_share(tokens, labels):
    features, columns = one_hot(tokens)
    truth, folds = np.unique(labels)[:, None] == labels, []
    for seen, unseen in StratifiedKFold(5, shuffle=True, random_state=0).split(tokens, labels):
        fits = zip(truth[:, unseen], fitted_weights(features[seen], truth[:, seen]), strict=True)
        folds.append(sum((is_class - is_class.mean()) @ weights[columns[unseen]] for is_class, weights in fits))
    total = sum(folds)
    return min(1, sum(fold[np.argsort(total - 2 * fold)[-TOP_K:]].sum() for fold in folds) / total.sum())


def authors_share(tokens, labels):
    import shap
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder()
    features, evidence = encoder.fit_transform(tokens), 0
    firsts = np.cumsum([0, *map(len, encoder.categories_[:-1])])
    for label in np.unique(labels):
        explainer = shap.LinearExplainer(LogisticRegression().fit(features, labels == label), features)
        evidence += np.abs(np.add.reduceat(explainer.shap_values(features), firsts, 1)).mean(0)
    return np.sort(evidence)[-TOP_K:].sum() / evidence.sum()


def on_grid(clips, bins):
    return np.stack([clip[:, (2 * np.arange(bins) + 1) * clip.shape[1] // (2 * bins)].ravel() for clip in clips])


def find(folder):
    files = sorted(Path(folder).glob("*/*.wav"))
    return files, [file.parent.name for file in files]


def spectrogram(file):
    """(256 times, 512 frequencies) in 0..1."""
    channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
    clip, window = sum(channels.T), min(1024, round(0.032 * rate))
    count = 256 * math.ceil(len(clip) / (128 * window))
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(clip, (window // 2, window)), window)
    frames = frames[(2 * np.arange(count) + 1) * len(clip) // (2 * count)] * np.hanning(window + 1)[:-1].astype("f")
    power = (np.abs(scipy.fft.rfft(frames, 1024, workers=-1)[:, :512]) ** 2).reshape(256, -1, 512).sum(1)
    return np.log10(np.maximum(power / power.max(), 1e-8)) / 8 + 1


def kmeans_tokens(files):
    small = np.stack([spectrogram(file).reshape(32, 8, 512).mean(1) @ _POOL for file in files])
    grid = (255 * small).round().reshape(-1, 8, 4, 2, 8, 8)[:, :, :, :, ::-1, ::-1]
    patches = grid.transpose(0, 3, 4, 1, 5, 2).reshape(-1, 128, 32)
    # The same random start as earmetrics', so that the two sides can be compared.
    drawn = np.random.default_rng(0).choice(128 * len(files), min(128 * len(files), 32768), replace=False)
    sample = patches[np.argsort(patches.sum((1, 2)))[drawn // 128], drawn % 128]
    codebook = KMeans(256, init=sample[:256], max_iter=15).fit(sample)
    return codebook.predict(patches.reshape(-1, 32)).reshape(-1, 128)


def titok_encoder(weights, device):
    """TiTok-B-64 from torch's own layers: from a spectrogram to the (2, 64) ids of its halves."""
    import torch
    import torch.nn.functional as F

    w = {key.removeprefix("encoder."): value.to(device) for key, value in weights.items()}
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, 0, "gelu", batch_first=True, norm_first=True)
    blocks = torch.nn.TransformerEncoder(layer, 12, enable_nested_tensor=False).eval().to(device)
    names = {
        "transformer": "layers",
        "attn": "self_attn",
        "ln_": "norm",
        "mlp.c_fc": "linear1",
        "mlp.c_proj": "linear2",
    }
    state = {key: value for key, value in w.items() if key.startswith("transformer")}
    for old, new in names.items():
        state = {key.replace(old, new): value for key, value in state.items()}
    blocks.load_state_dict(state)

    def affine(name):
        return w[f"{name}.weight"], w[f"{name}.bias"]

    @torch.inference_mode()
    def encode(spectrogram):
        images = torch.from_numpy(spectrogram).to(device).T.reshape(2, 1, 256, 256).flip(2).expand(-1, 3, -1, -1)
        patches = F.conv2d(images, *affine("patch_embed"), stride=16).flatten(2).mT
        x = torch.cat([w["class_embedding"].expand(2, 1, -1), patches], 1) + w["positional_embedding"]
        x = torch.cat([x, (w["latent_tokens"] + w["latent_token_positional_embedding"]).expand(2, -1, -1)], 1)
        x = F.layer_norm(blocks(F.layer_norm(x, [768], *affine("ln_pre")))[:, -64:], [768], *affine("ln_post"))
        latents = F.conv2d(x.reshape(2, 768, 64, 1), *affine("conv_out"))[..., 0].mT
        return (latents @ F.normalize(w["quantize.embedding.weight"], dim=1).T).argmax(2)

    return encode


if __name__ == "__main__":
    files, labels = find(sys.argv[1])
    tokens = kmeans_tokens(files)
    print(json.dumps([float(share(tokens, labels)) for share in (paper_share, held_out_share)]))
