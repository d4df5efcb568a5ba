"""The command line's grammar."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path

from earmetrics import __version__

_EXTRACTORS = "ast, atst-frame, byol-a, or the hub name or folder of a transformers audio model"


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="earmetrics", description="Audio and music metrics.")
    parser.add_argument("--version", action="version", version=f"earmetrics {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary, define in (
        ("score", "score generated audio against references with AudioBERTScore", _score),
        ("calibrate", "find the AudioBERTScore settings that agree best with listeners", _calibrate),
        ("helicality", "measure how helical pitch is in each layer of a model", _helicality),
        ("concentration", "measure how few token positions carry a label", _concentration),
        ("encoding", "compare the lengths of MIDI encodings", _encoding),
    ):
        define(commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."))
    return parser


def _layer(text: str) -> int | str:
    return int(text) if text.lstrip("-").isdigit() else text


def _network(parser: ArgumentParser) -> None:
    parser.add_argument("--weights", type=Path, help="a local checkpoint or folder, instead of the download")
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    parser.add_argument("--device", help="default: cuda if there is one, otherwise cpu")


def _scoring(parser: ArgumentParser) -> None:
    parser.add_argument("--extractor", default="ast", help=f"{_EXTRACTORS} (default: %(default)s)")
    parser.add_argument("--arithmetic", choices=("exact", "reference"), default="exact")
    parser.add_argument(
        "--score-padding",
        action=BooleanOptionalAction,
        help="score AST's padding, and zeros after both clips end (default: only with --arithmetic reference)",
    )
    _network(parser)


def _report(parser: ArgumentParser, name: str) -> None:
    parser.add_argument(
        "--output", type=Path, help=f"a new folder for the plots and the JSON result (default: results/{name}-N)"
    )
    parser.add_argument("--no-plots", dest="plots", action="store_false", help="save the JSON result alone")
    parser.add_argument("--overwrite", action="store_true", help="replace results that exist")


def _score(parser: ArgumentParser) -> None:
    parser.add_argument("generated", type=Path, nargs="+", help="a file or folder; several are ranked")
    parser.add_argument("reference", type=Path, help="a file or folder, paired by relative path without extension")
    _scoring(parser)
    parser.add_argument("--layer", type=_layer, help="default: the extractor's preset")
    parser.add_argument("--p", type=float, help="the power of the p-norm")
    parser.add_argument("--lam", type=float, help="the weight of the maximum against the p-norm")
    parser.add_argument("--score", choices=("f1", "precision", "recall"), default="f1", help="what to rank by")
    parser.add_argument("--output", type=Path, help="a .csv or .json file for every pair's scores")
    parser.add_argument("--plot", type=Path, help="an image of the lowest-scoring pair's similarity over time")
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")


def _calibrate(parser: ArgumentParser) -> None:
    parser.add_argument("ratings", type=Path, help="a table with the columns generated, reference and a rating")
    parser.add_argument("--rating", help="the rating's column, if there are several")
    parser.add_argument("--encoding", help="the table's, such as cp1252 (default: UTF-8, or its byte-order mark's)")
    parser.add_argument("--root", type=Path, help="the folder that file names start from (default: the table's)")
    _scoring(parser)
    parser.add_argument(
        "--objective",
        choices=("pearson", "spearman", "within-reference"),
        default="pearson",
        help="the correlation to maximise",
    )
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--trials", type=int, default=40, help="Optuna trials after the grid")
    _report(parser, "calibrate")


def _helicality(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=f"facebook/musicgen-small, jukebox-5b, {_EXTRACTORS}")
    parser.add_argument("--sound-font", type=Path, help="an .sf2 file (default: built-in additive tones)")
    parser.add_argument("--program", type=int, help="the font's General MIDI program (default: 0, piano)")
    parser.add_argument("--pitches", type=int, nargs=2, default=(48, 83), metavar=("LOWEST", "HIGHEST"))
    parser.add_argument("--bounds", help="a preset of the paper's Table A.1, or fifths")
    parser.add_argument("--refine-trials", type=int, default=0, help="Optuna trials on each layer's best fit")
    parser.add_argument("--surrogates", type=int, default=0, help="draws for the p-values, such as 199")
    _network(parser)
    _report(parser, "helicality")


def _concentration(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="audio files, in one sub-folder for each label")
    parser.add_argument("--pattern", help="a regular expression whose group is the label in a file's name")
    parser.add_argument("--tokenizer", default="kmeans", help="kmeans, titok-b64, one-d-piece-b, ...")
    parser.add_argument("--encoding", choices=("onehot", "ordinal"), default="onehot")
    parser.add_argument("--top-k", type=int, default=40)
    parser.add_argument("--sample-rate", type=int, help="the rate to analyse at (default: the files' lowest)")
    parser.add_argument("--permutations", type=int, default=0, help="label shuffles for the baseline, such as 39")
    _network(parser)
    _report(parser, "concentration")


def _encoding(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="MIDI files")
    parser.add_argument("--notes-per-step", type=int, default=4, help="of the Measure encoding")
    parser.add_argument("--window", type=int, default=512, help="steps in a window")
    parser.add_argument("--exact-midibert", action="store_true", help="reproduce MidiBERT's preprocessing")
    _report(parser, "encoding")
