"""`earmetrics concentration`: TokenConcentration of a folder of labelled audio."""

import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from earmetrics.attribution.study import Study, concentration_options
from earmetrics.audio import AUDIO_SUFFIXES, check_sample_rate, open_audio, read_clip
from earmetrics.checks import check_integer
from earmetrics.cli.common import Report, choose_device, network_options, note_ignored, print_table, warn
from earmetrics.files import comparable, find_files
from earmetrics.summaries.token_concentration import TokenConcentrationSummary
from earmetrics.tokenizers.images import image_format
from earmetrics.tokenizers.kmeans import patches, quantise
from earmetrics.tokenizers.names import check_tokenizer, position_names

_BATCH = 16


class _Tokenizer(NamedTuple):
    """A built-in tokenizer on arrays. As in `TokenizerRecipe`, clips become rows, and all the rows become ids."""

    rows: Callable[[list[np.ndarray]], np.ndarray]
    tokens: Callable[[np.ndarray], np.ndarray]
    provenance: dict[str, Any]
    plot_reconstruction: Callable[[np.ndarray], Any] | None = None


def run(arguments: Namespace) -> int:
    report, options = Report(arguments), concentration_options(arguments.top_k, arguments.encoding)
    check_tokenizer(arguments.tokenizer, options.top_k, arguments.weights is not None or arguments.dtype != "float32")
    check_integer("permutations", arguments.permutations, 0)
    files, ignored = find_files(arguments.folder, AUDIO_SUFFIXES)
    note_ignored(ignored)
    labels = _labels(files, arguments.folder, arguments.pattern)
    rate = _lowest_rate(files) if arguments.sample_rate is None else arguments.sample_rate
    check_sample_rate(rate)
    tokenizer = _kmeans(rate) if arguments.tokenizer == "kmeans" else _network(arguments, rate)

    wanted = image_format(rate)
    used, rows, clips = [], [], []
    for file in tqdm(files, unit="file"):
        try:
            clips.append(read_clip(file, wanted))
            used.append(file)
        except (ValueError, OSError) as error:
            warn(error)
        if clips and (len(clips) == _BATCH or file == files[-1]):
            rows.append(tokenizer.rows(clips))
            clips = []
    if not used:
        raise ValueError("No file could be read.")
    names, numbered = np.unique([labels[file] for file in used], return_inverse=True)
    study = Study(tokenizer.tokens(np.concatenate(rows)), numbered, options)
    positions = position_names(arguments.tokenizer)
    summary = TokenConcentrationSummary.of(study, positions, arguments.permutations, names.tolist())

    _print(summary)
    plots: dict[str, Callable] = {"curve": summary.plot, "classes": summary.plot_classes}
    if plot := tokenizer.plot_reconstruction:
        plots["reconstruction"] = lambda: plot(read_clip(used[0], wanted))
    saved = ("concentration", "area", "accuracy", "majority_accuracy", "baseline", "p_value", "classes", "positions")
    result = {name: getattr(summary, name) for name in (*saved, "top_positions", "curve", "per_class")}
    left_out = sorted(set(files) - set(used))
    report.save(
        {"sample_rate": rate, **tokenizer.provenance}, {"clips": len(used), "left_out": left_out, **result}, plots
    )
    return 1 if left_out else 0


def _kmeans(rate: int) -> _Tokenizer:
    """It runs without torch, whose import would take longer than a thousand short files."""
    return _Tokenizer(partial(patches, sample_rate=rate), quantise, {"weights_sha256": None})


def _network(arguments: Namespace, rate: int) -> _Tokenizer:
    import torch

    from earmetrics.extractors.checkpoints import provenance
    from earmetrics.extractors.holder import Holder
    from earmetrics.tokenizers.reconstruction import round_trip
    from earmetrics.tokenizers.registry import tokenizer_recipe

    device = choose_device(arguments.device)
    recipe = tokenizer_recipe(arguments.tokenizer, rate, **network_options(arguments))
    network: Any = Holder(recipe).get(device)
    place = partial(torch.as_tensor, device=device)
    return _Tokenizer(
        lambda clips: network.rows(list(map(place, clips))).numpy(force=True),
        recipe.tokens,
        provenance(network.files, recipe.dtype),
        lambda clip: round_trip(network, place(clip)).plot(),
    )


def _labels(files: Sequence[Path], folder: Path, pattern: str | None) -> dict[Path, str]:
    try:
        expression = re.compile(comparable(pattern or r"^([^/]+)/"))
    except re.error as error:
        raise ValueError(f"--pattern is not a regular expression: {error}") from error
    labels = {}
    for file in files:
        match = expression.search(comparable(file.name if pattern else file.relative_to(folder).as_posix()))
        if match is None or match[min(expression.groups, 1)] is None:
            cause = "does not match --pattern" if pattern else "is in no sub-folder, and no --pattern is given"
            raise ValueError(f"{file} has no label: it {cause}.")
        labels[file] = match[min(expression.groups, 1)]
    if len(set(labels.values())) < 2:
        raise ValueError(f"A classifier needs two classes, but every file has the label {labels[files[0]]!r}.")
    return labels


def _lowest_rate(files: Sequence[Path]) -> int:
    """Above it some files would be blank, and a classifier would read the label off the sample rate."""
    rates = []
    for file in files:
        with suppress(ValueError, OSError), open_audio(file) as sound:  # Reported when it is read.
            rates.append(sound.samplerate)
    return min(rates, default=16000)


def _print(summary: TokenConcentrationSummary) -> None:
    rows: list[tuple] = [
        ("clips", len(summary.tokens)),
        (f"share of the top {summary.top_k} of {len(summary.positions)} positions", summary.concentration),
        ("  if all were equal", summary.top_k / len(summary.positions)),
        ("  with shuffled labels", "not run: add --permutations 39" if summary.baseline is None else summary.baseline),
        *([] if summary.p_value is None else [("  p-value", summary.p_value)]),
        ("area under the curve", summary.area),
        ("held-out accuracy", summary.accuracy),
        ("  of the largest class' label", summary.majority_accuracy),
    ]
    print_table(rows)
    print()
    counts = np.bincount(summary.labels).tolist()
    print_table(
        zip(summary.classes, counts, summary.top_positions.values(), strict=True), ["class", "clips", "top position"]
    )
