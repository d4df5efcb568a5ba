"""Pairs generated files with their references, by their names or from a manifest."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from earmetrics._utils.files import comparable, find_audio
from earmetrics._utils.tables import AudioFinder, read_table


class Pair(NamedTuple):
    system: str
    name: str
    generated: Path
    reference: Path
    label: str | None
    """Its class."""


class Pairing(NamedTuple):
    """The pairs, and all the files of each system and of the references, paired or not."""

    pairs: list[Pair]
    systems: dict[str, list[Path]]
    references: list[Path]
    problems: list[str]
    ignored: list[Path]


def pair_files(systems: Mapping[str, Path], reference: Path, *, may_be_unpaired: bool) -> Pairing:
    """Pair by relative path without extension, and name every file that gets no partner. A sub-folder is a class."""
    for path in (*systems.values(), reference):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        if path.is_dir() != reference.is_dir():
            raise ValueError(f"Give only files or only folders, but got {path} and {reference}.")
    if not reference.is_dir():
        pairs = [Pair(system, reference.stem, path, reference, None) for system, path in systems.items()]
        return Pairing(pairs, {system: [path] for system, path in systems.items()}, [reference], [], [])

    reference_files, ignored = find_audio(reference)
    references, problems = _by_name(reference, reference_files)
    pairs, files = [], {}
    for system, folder in systems.items():
        files[system], others = find_audio(folder)
        ignored += others
        named, twins = _by_name(folder, files[system])
        if may_be_unpaired and named.keys().isdisjoint(references):
            continue
        problems += twins
        problems += [f"{path} has no reference" for name, path in named.items() if name not in references]
        problems += [f"{path} has no partner in {system}" for name, path in references.items() if name not in named]
        for name in filter(references.__contains__, named):
            label = name.partition("/")[0] if "/" in name else None
            pairs.append(Pair(system, name, named[name], references[name], label))
    pairs.sort(key=lambda pair: pair.reference)
    return Pairing(pairs, files, reference_files, problems if pairs or not may_be_unpaired else [], ignored)


def _by_name(folder: Path, files: list[Path]) -> tuple[dict[str, Path], list[str]]:
    named = defaultdict(list)
    for file in files:
        named[comparable(file.relative_to(folder).with_suffix("").as_posix())].append(file)
    twins = [
        f"{' and '.join(map(str, paths))} have one name, so none is paired" for paths in named.values() if paths[1:]
    ]
    return {name: paths[0] for name, paths in named.items() if not paths[1:]}, twins


def read_manifest(path: Path, root: Path | None, encoding: str | None) -> Pairing:
    """Read a table with the columns `generated` and `reference`, and optionally `system` and `class`."""
    table = read_table(path, ("generated", "reference"), encoding)
    find = AudioFinder(root or path.parent)
    systems = table.text("system") or ["generated"] * len(table.rows)
    labels = table.text("class") or [""] * len(table.rows)
    pairs = {}
    files: dict[str, dict] = defaultdict(dict)
    for (line, row), system, label in zip(table.rows.items(), systems, labels, strict=True):
        try:
            if not system:
                raise ValueError("the system is empty.")
            generated, reference = (find(row[table.header.index(side)]) for side in ("generated", "reference"))
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
        name = reference.relative_to(find.root) if reference.is_relative_to(find.root) else reference
        pair = Pair(system, comparable(name.with_suffix("").as_posix()), generated, reference, label or None)
        pairs[system, generated, reference] = files[system][generated] = pair
    references = list(dict.fromkeys(pair.reference for pair in pairs.values()))
    return Pairing(list(pairs.values()), {system: list(own) for system, own in files.items()}, references, [], [])
