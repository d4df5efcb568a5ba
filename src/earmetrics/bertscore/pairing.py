"""Pairs generated files with their references."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from earmetrics._utils.files import comparable, find_audio


class Group(NamedTuple):
    """A reference, and each system's generation for it."""

    name: str
    reference: Path
    generated: dict[str, Path]


class Pairing(NamedTuple):
    groups: list[Group]
    problems: list[str]
    ignored: list[Path]


def pair_files(systems: Sequence[Path], reference: Path) -> Pairing:
    """Pair by relative path without extension, and name every file that gets no partner."""
    for path in (*systems, reference):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        if path.is_dir() != reference.is_dir():
            raise ValueError(f"Give only files or only folders, but got {path} and {reference}.")
    if len(set(systems)) < len(systems):
        raise ValueError("A system is given twice.")
    if not reference.is_dir():
        return Pairing([Group(reference.stem, reference, {str(path): path for path in systems})], [], [])

    pairing = Pairing([], [], [])
    references = _by_name(reference, pairing)
    generations = {str(folder): _by_name(folder, pairing) for folder in systems}
    for system, files in generations.items():
        pairing.problems.extend(f"{files[name]} has no reference" for name in files if name not in references)
        pairing.problems.extend(
            f"{references[name]} has no partner in {system}" for name in references if name not in files
        )
    for name, path in references.items():
        if generated := {system: files[name] for system, files in generations.items() if name in files}:
            pairing.groups.append(Group(name, path, generated))
    return pairing


def _by_name(folder: Path, pairing: Pairing) -> dict[str, Path]:
    files, others = find_audio(folder)
    pairing.ignored.extend(others)
    named = defaultdict(list)
    for file in files:
        named[comparable(file.relative_to(folder).with_suffix("").as_posix())].append(file)
    pairing.problems.extend(
        f"{' and '.join(map(str, paths))} have one name, so none is paired" for paths in named.values() if paths[1:]
    )
    return {name: paths[0] for name, paths in named.items() if not paths[1:]}
