"""Pairs generated files with their references, by their names or from a manifest."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from earmetrics._utils.files import comparable, find_audio, name_under
from earmetrics._utils.tables import AudioFinder, read_table

Location = str | os.PathLike


class Pair(NamedTuple):
    system: str
    name: str
    generated: str
    reference: str
    classes: tuple[str, ...] = ()


class Pairing(NamedTuple):
    """The pairs, and all the files of each system and of the references, paired or not."""

    pairs: list[Pair]
    systems: dict[str, list[str]]
    references: list[str]
    problems: list[str]
    ignored: list[Path]

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys([*self.references, *(file for own in self.systems.values() for file in own)]))


def named_systems(systems: Mapping[str, Location] | Sequence[Location] | Location) -> dict[str, Path]:
    """A system without a name gets its folder's, with as many of the folders above as tell it from the others."""
    if isinstance(systems, Mapping):
        return {str(name): Path(path) for name, path in systems.items()}
    paths = list(map(Path, [systems] if isinstance(systems, Location) else systems))
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    if len(set(parts)) < len(paths):
        raise ValueError("A system is given twice.")
    endings = [[own[start:] for start in reversed(range(len(own)))] for own in parts]
    unique = (next(end for end in own if sum(end in other for other in endings) == 1) for own in endings)
    return {Path(*end).as_posix(): path for end, path in zip(unique, paths, strict=True)}


def pair_files(systems: Mapping[str, Path], reference: Path, *, may_be_unpaired: bool) -> Pairing:
    """Pair by relative path without extension, and name every file that gets no partner. A sub-folder is a class."""
    for path in (*systems.values(), reference):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        if path.is_dir() != reference.is_dir():
            raise ValueError(f"Give only files or only folders, but got {path} and {reference}.")
    if not reference.is_dir():
        pairs = [Pair(system, reference.stem, str(path), str(reference)) for system, path in systems.items()]
        return Pairing(pairs, {pair.system: [pair.generated] for pair in pairs}, [str(reference)], [], [])

    reference_files, ignored = find_audio(reference)
    references, problems = _by_name(reference, reference_files)
    pairs, files = [], {}
    for system, folder in systems.items():
        found, others = find_audio(folder)
        files[system], ignored = list(map(str, found)), ignored + others
        named, twins = _by_name(folder, found, spelt_as=references)
        if may_be_unpaired and named.keys().isdisjoint(references):
            continue
        problems += twins
        problems += [f"{path} has no reference" for name, path in named.items() if name not in references]
        problems += [f"{path} has no partner in {system}" for name, path in references.items() if name not in named]
        for name in filter(references.__contains__, named):
            pairs.append(Pair(system, name, named[name], references[name], tuple(name.split("/")[:-1][:1])))
    if not pairs and not (may_be_unpaired and systems):
        raise ValueError("No generated file has a reference of the same name. FAD and KAD need none: see --metrics.")
    pairs.sort(key=lambda pair: pair.reference)
    return Pairing(pairs, files, list(map(str, reference_files)), problems if pairs else [], ignored)


def _by_name(folder: Path, files: list[Path], spelt_as: Mapping[str, str] = {}) -> tuple[dict[str, str], list[str]]:
    """The files by name, and the problems. A name that differs from one of `spelt_as` only in case becomes that."""
    spellings, named = defaultdict(list), defaultdict(list)
    for name in spelt_as:
        spellings[name.casefold()].append(name)
    for file in files:
        name = comparable(name_under(folder, file).removesuffix(file.suffix))
        alike = spellings[name.casefold()]
        named[alike[0] if len(alike) == 1 else name].append(str(file))
    twins = [f"{' and '.join(paths)} have one name, so none is paired" for paths in named.values() if paths[1:]]
    return {name: paths[0] for name, paths in named.items() if not paths[1:]}, twins


def read_manifest(path: Path, root: Path | None, encoding: str | None) -> Pairing:
    """Read a table with the columns `generated` and `reference`, and optionally `system` and `class`."""
    table = read_table(path, ("generated", "reference"), encoding)
    find = AudioFinder(root or path.parent)
    systems = table.systems(known=("generated", "reference", "class")) or ["generated"] * len(table.rows)
    labels = table.names("class") or [""] * len(table.rows)
    pairs: dict[tuple, Pair] = {}
    files: dict[str, dict] = defaultdict(dict)
    for (line, row), system, label in zip(table.rows.items(), systems, labels, strict=True):
        try:
            if not system:
                raise ValueError("the system is empty.")
            generated, reference = (find(row[table.header.index(side)]) for side in ("generated", "reference"))
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
        name = reference.relative_to(find.root) if reference.is_relative_to(find.root) else reference
        pair = Pair(system, comparable(name.with_suffix("").as_posix()), str(generated), str(reference))
        classes = pairs.get(pair, pair).classes + (label,) * bool(label)
        pairs[pair] = files[system][pair.generated] = pair._replace(classes=classes)
    references = list(dict.fromkeys(pair.reference for pair in pairs.values()))
    return Pairing(list(pairs.values()), {system: list(own) for system, own in files.items()}, references, [], [])
