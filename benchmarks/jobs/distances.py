"""FAD and KAD, against the shortest fast code in torch, and against fadtk's and kadtk's own functions.

Those toolkits pin old libraries. Install them with `pip install --no-deps --ignore-requires-python fadtk kadtk`, and
their functions are run from their files without the rest.
"""

import ast
import logging
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import scipy.linalg
import soundfile
import torch

import earmetrics
from earmetrics import functional
from jobs.harness import Job, Side
from jobs.sounds import save, score_command, sounds


@cache
def toolkit(package, module):
    """A module's functions and constants."""
    tree = ast.parse(Path(find_spec(package).origin).with_name(f"{module}.py").read_text())
    names = {"np": np, "torch": torch, "linalg": scipy.linalg, "scisqrt": np.emath.sqrt, "log": logging, "Path": Path}
    names["PathLike"] = Path
    constants = (node for node in tree.body if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant))
    tree.body = [*constants, *(node for node in tree.body if isinstance(node, ast.FunctionDef))]
    exec(compile(tree, module, "exec"), names)
    return names


def fadtk(x, y):
    functions = toolkit("fadtk", "fad")
    statistics = (value for side in (x, y) for value in functions["calc_embd_statistics"](side.cpu().numpy()))
    return functions["calc_frechet_distance"](*statistics)


def kadtk(x, y):
    """It takes the bandwidth from its second set."""
    return toolkit("kadtk", "kad")["calc_kernel_audio_distance"](x, y, (None, None), x.device).cpu()


def torch_fad(x, y):
    (a, b), gap = (side.double().T.cov() for side in (x, y)), (x.double().mean(0) - y.double().mean(0))
    return (gap @ gap + a.trace() + b.trace() - 2 * torch.linalg.eigvals(a @ b).sqrt().real.sum()).cpu()


def torch_kad(x, y):
    x, y = x - y.mean(0), y - y.mean(0)
    within = torch.cdist(y, y)
    width = within[torch.ones_like(within, dtype=torch.bool).triu_(1)].median()

    def mean(distances, diagonal):
        total = distances.square_().mul_(-0.5 / width**2).exp_().sum(1).double().sum()
        return (total - diagonal) / (distances.numel() - diagonal)

    return (100 * (mean(within, len(y)) + mean(torch.cdist(x, x), len(x)) - 2 * mean(torch.cdist(x, y), 0))).cpu()


DISTANCES = {
    "FAD": (functional.frechet_distance, earmetrics.FrechetAudioDistance, torch_fad, fadtk),
    "KAD": (functional.kernel_distance, earmetrics.KernelAudioDistance, torch_kad, kadtk),
}


def embeddings_job(bench, name, count):
    function, kind, peer, authors = DISTANCES[name]

    @cache
    def sets():
        generator = torch.Generator().manual_seed(0)
        return [(torch.randn(count, 768, generator=generator) / 8 + shift).to(bench.device) for shift in (0.01, 0)]

    def with_class():
        # Each clip holds 100 embeddings, end to end.
        metric = kind(lambda clip: clip.view(1, -1, 768), embedding="frames").to(bench.device)
        for batch in zip(*(side.view(-1, 76800).split(10) for side in sets()), strict=True):
            metric.update(*batch)
        return metric.compute().cpu()

    peers = [Side("torch", lambda: peer(*sets()))]
    if find_spec(authors.__name__):
        peers.append(Side(authors.__name__, lambda: authors(*sets()), is_authors=True))
    ours = [Side("function", lambda: function(*sets()).cpu(), 1, sets), Side("class", with_class)]
    return Job(f"{name}, {count:,} embeddings of 768 a side", ours, peers, 1e-4, count == 10000)


def table_job(bench, count, interface):
    """The peer has our tokens too, as no library has cochlea's, and makes one pass over the files for each metric."""
    folders = cache(lambda: [save(bench.folder(), sounds(count, 5, 48000, seed), 48000) for seed in range(3)])

    def figures(systems, value):
        return [value(means[name]) for means in systems.values() for name in ("f1", "fad", "kad")]

    def ours():
        if interface == "command":
            saved = score_command(bench, *folders(), "--extractor", "cochlea", "--metrics", "fad", "kad")
            return figures(saved["summary"]["systems"], lambda estimate: estimate["value"])
        result = earmetrics.compare(
            folders()[:2], folders()[2], extractor="cochlea", metrics=["fad", "kad"], device=bench.device
        )
        return figures(result.systems, lambda estimate: estimate.value)

    def theirs():
        earmetrics.clear_cache()
        *systems, target = (
            [soundfile.read(f, dtype="float32") for f in sorted(folder.iterdir())] for folder in folders()
        )
        means = [
            torch.stack([tokens.mean(0) for tokens in earmetrics.embed(side, "cochlea")]) for side in (*systems, target)
        ]
        scores = (functional.audio_bert_score(clips, target, extractor="cochlea").f1.mean() for clips in systems)
        return [
            [f1, torch_fad(own, means[-1]), torch_kad(own, means[-1])] for f1, own in zip(scores, means, strict=False)
        ]

    title = f"A table of AudioBERTScore, FAD and KAD on cochlea, 2 systems of {count} clips"
    return Job(
        title, [Side(interface, ours, 1, folders)], [Side("our functions in turn, without intervals", theirs)], 1e-3
    )


def jobs(bench):
    for name in DISTANCES:
        yield from map(partial(embeddings_job, bench, name), (1000, 10000))
    yield table_job(bench, 60, "function")
    yield table_job(bench, 600, "command")
