"""Compare systems with references, by AudioBERTScore and any other metrics that you add."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import earmetrics
from earmetrics._utils.messages import warn
from earmetrics._utils.plotting import literal
from earmetrics._utils.saving import check_output, save_figures, write_text
from earmetrics.cli.common import EXTRACTORS, add_scoring_options, print_table, say, scoring_options


def define(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        type=Path,
        nargs="+",
        metavar="PATH",
        help="each system's file or folder, or NAME=PATH to rename it, and then the references', "
        "paired by relative path without extension; "
        "or one manifest, with the columns system, generated, reference and optionally class",
    )
    parser.add_argument("--extractor", default="ast", help=f"{EXTRACTORS} (default: %(default)s)")
    parser.add_argument(
        "--metrics",
        nargs="+",
        default=[],
        metavar="NAME",
        help="add fad, kad, si-sdr, sdr, si-snr, snr, pesq, stoi, ...",
    )
    add_scoring_options(parser)
    parser.add_argument("--layer", type=_layer, help="default: the extractor's preset")
    parser.add_argument("--p", type=float, help="the power of the p-norm; it does nothing while --lam is 1")
    parser.add_argument("--lam", type=float, help="the weight of the maximum against the p-norm")
    parser.add_argument("--score", default="f1", help="rank by f1, precision, recall, or one of --metrics")
    parser.add_argument("--by-class", action="store_true", help="also give the means for each sub-folder or class")
    parser.add_argument("--root", type=Path, help="the folder that a manifest's names start from (default: its own)")
    parser.add_argument("--encoding", help="a manifest's, such as cp1252 (default: UTF-8, or its byte-order mark's)")
    parser.add_argument("--output", type=Path, help="a .csv or .json file for every pair's scores")
    parser.add_argument("--resume", action="store_true", help="go on from the scores that --output already has")
    parser.add_argument("--table", type=Path, action="append", default=[], help="a .tex or .md file for the table")
    parser.add_argument("--plot-ranking", type=Path, help="an image of the ranking with its intervals")
    parser.add_argument("--plot", type=Path, help="an image of the lowest-scoring pair's similarity over time")
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")


def _layer(text: str) -> int | str:
    return int(text) if text.lstrip("-").isdigit() else text


def run(arguments: Namespace) -> int:
    wanted = [(path, (".png", ".svg", ".pdf")) for path in (arguments.plot, arguments.plot_ranking) if path]
    for path, suffixes in [*wanted, *((path, (".tex", ".md")) for path in arguments.table)]:
        if path.suffix.lower() not in suffixes:
            raise ValueError(f"{path} must end in {' or '.join(suffixes)}.")
        check_output(path, arguments.overwrite)
    scoring = {name: getattr(arguments, name) for name in ("layer", "p", "lam")} | scoring_options(arguments)
    options = {
        name: getattr(arguments, name) for name in ("score", "root", "encoding", "output", "overwrite", "resume")
    }
    options["metrics"] = [name.lower() for given in arguments.metrics for name in given.split(",")]
    options["score"] = arguments.score.lower()
    *folders, last = arguments.paths
    with _rank() as rank:
        systems, reference = (_systems(folders), last) if folders else (last, None)
        result = earmetrics.compare(
            systems, reference, distributed=rank is not None, progress=True, **scoring, **options
        )
    if rank:
        return 0

    by_class = [False, True] if arguments.by_class and result.classes else [False]
    say("\n\n".join(result.text(by_class=flag) for flag in by_class))
    if arguments.by_class and not result.classes:
        warn("there are no classes: they come from sub-folders, or from a manifest's column named class")
    _print_ranking(result)
    for path in arguments.table:
        check_output(path, arguments.overwrite)  # Another run may have written it since.
        render = result.latex if path.suffix.lower() == ".tex" else result.markdown
        write_text(path, "\n".join(render(by_class=flag) for flag in by_class))
    if arguments.plot_ranking:
        save_figures({arguments.plot_ranking: result.plot}, result.settings)
    if arguments.plot:
        save_figures({arguments.plot: lambda: _plot_lowest(result, scoring)}, result.settings)
    if result.problems:
        warn(f"{len(result.pairs)} pairs were scored; problems named above: {len(result.problems)}")
    return 1 if result.problems else 0


def _systems(paths: list[Path]) -> dict[str, Path]:
    from earmetrics.comparison.pairing import named_systems

    # A folder may have an equals sign in its name, as in lr=0.1.
    given = {path: str(path).partition("=") for path in paths if "=" in str(path) and not path.exists()}
    automatic = {path: name for name, path in named_systems([path for path in paths if path not in given]).items()}
    systems = {automatic.get(p) or given[p][0]: Path(given[p][2]).expanduser() if p in given else p for p in paths}
    if len(systems) < len(paths):
        raise ValueError("Two systems have one name.")
    return systems


def _plot_lowest(result: earmetrics.Comparison, scoring: dict[str, Any]) -> tuple[Any, Any]:
    if not result.pairs:
        raise ValueError("--plot needs a pair of files with the same name.")
    lowest = min(result.pairs, key=lambda row: getattr(row, result.score, row.f1))
    figure, ax = earmetrics.similarity_timeline(lowest.generated, lowest.reference, **scoring).plot()
    ax.set_title(literal(lowest.generated))
    return figure, ax


@contextmanager
def _rank() -> Iterator[int | None]:
    """This process's rank under torchrun."""
    import torch.distributed as dist

    if not dist.is_available() or not dist.is_torchelastic_launched():
        yield None
        return
    dist.init_process_group("gloo")
    try:
        yield dist.get_rank()
    finally:
        dist.destroy_process_group()


def _print_ranking(result: earmetrics.Comparison) -> None:
    if result.ranking:
        say(f"\nRanking on the {result.shared_references} references that all systems have")
        rows = (
            [k, row["system"], row[result.score], row["lead_over_next"] or ""]
            for k, row in enumerate(result.ranking, 1)
        )
        print_table(rows, ["rank", "system", result.score, "lead over the next (paired)"])
    elif len(result.systems) > 1 and result.pairs:
        say("\nNo ranking: no reference was scored for every system.")
