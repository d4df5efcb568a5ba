"""Score generated audio against references with AudioBERTScore."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import earmetrics
from earmetrics._utils.messages import warn
from earmetrics._utils.saving import check_output, save_figures
from earmetrics.cli.common import add_scoring_options, print_table, say, scoring_options


def define(parser: ArgumentParser) -> None:
    parser.add_argument("generated", type=Path, nargs="+", help="a file or folder; several are ranked")
    parser.add_argument("reference", type=Path, help="a file or folder, paired by relative path without extension")
    add_scoring_options(parser)
    parser.add_argument("--layer", type=_layer, help="default: the extractor's preset")
    parser.add_argument("--p", type=float, help="the power of the p-norm")
    parser.add_argument("--lam", type=float, help="the weight of the maximum against the p-norm")
    parser.add_argument("--score", choices=("f1", "precision", "recall"), default="f1", help="what to rank by")
    parser.add_argument("--output", type=Path, help="a .csv or .json file for every pair's scores")
    parser.add_argument("--plot", type=Path, help="an image of the lowest-scoring pair's similarity over time")
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")


def _layer(text: str) -> int | str:
    return int(text) if text.lstrip("-").isdigit() else text


def run(arguments: Namespace) -> int:
    if arguments.plot is not None:
        if arguments.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"{arguments.plot} must end in .png or .svg or .pdf.")
        check_output(arguments.plot, arguments.overwrite)
    options = {name: getattr(arguments, name) for name in ("layer", "p", "lam", "score", "output", "overwrite")}
    options |= scoring_options(arguments)
    with _rank() as rank:
        result = earmetrics.compare(
            arguments.generated, arguments.reference, distributed=rank is not None, progress=True, **options
        )
    if rank:
        return 0
    _print(result)
    if arguments.plot:
        save_figures({arguments.plot: result.plot_lowest}, result.settings)
    if result.problems:
        warn(f"{len(result.pairs)} pairs were scored; problems named above: {len(result.problems)}")
    return 1 if result.problems else 0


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


def _print(result: "earmetrics.Comparison") -> None:
    say("Means, with 95% bootstrap intervals")
    rows = ([system, *means.values()] for system, means in result.systems.items())
    print_table(rows, ["system", "pairs", "precision", "recall", "f1"])
    if result.ranking:
        say(f"\nRanking on the {result.shared_references} references that all systems have")
        rows = (
            [k, row["system"], row[result.score], row["lead_over_next"] or ""]
            for k, row in enumerate(result.ranking, 1)
        )
        print_table(rows, ["rank", "system", result.score, "lead over the next (paired)"])
    elif len(result.systems) > 1:
        say("\nNo ranking: no reference was scored for every system.")
