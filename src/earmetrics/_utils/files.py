"""Finds users' files by the names that they give them."""

import glob
import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".webm", ".mp4", ".mka"),
    *(".aif", ".aiff", ".aifc", ".au", ".caf", ".sph", ".w64", ".wma", ".wv"),
)
MIDI_SUFFIXES = (".mid", ".midi", ".kar")
_VIDEO_SUFFIXES = (".mp4", ".webm")
_FADTK_COPY = re.compile(r"(^|/)convert/\d{4,6}/[^/]+$")  # It keeps a resampled one beside each file.


def find_files(folder: Path, suffixes: Collection[str]) -> tuple[list[Path], list[Path]]:
    """The visible files under a folder that have one of the suffixes, in any letter case, and the others."""
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder.")
    paths = sorted(folder / name for name in glob.glob("**", root_dir=folder, recursive=True))
    files = [path for path in paths if not path.is_dir()]
    wanted = [file for file in files if file.suffix.lower() in suffixes]
    if not wanted:
        raise FileNotFoundError(f"{folder} holds no {', '.join(suffixes)} files.")
    return wanted, [file for file in files if file.suffix.lower() not in suffixes]


def audio_among(files: Sequence[Path]) -> list[Path]:
    """The files that hold audio. A video beside an audio file of its name is a second copy, and is left out."""
    files = [file for file in files if file.suffix.lower() in AUDIO_SUFFIXES]
    plain = {file.with_suffix("") for file in files if file.suffix.lower() not in _VIDEO_SUFFIXES}
    return [file for file in files if file.suffix.lower() not in _VIDEO_SUFFIXES or file.with_suffix("") not in plain]


def find_audio(folder: Path) -> tuple[list[Path], list[Path]]:
    """The visible audio files under a folder, and the other files."""
    files, others = find_files(folder, AUDIO_SUFFIXES)
    audio = audio_among([file for file in files if not _FADTK_COPY.search(name_under(folder, file))])
    return audio, sorted({*files, *others} - {*audio})


def name_under(folder: Path, file: Path) -> str:
    """What `relative_to` gives, ten times as fast."""
    return "/".join(file.parts[len(folder.parts) :])


def comparable(name: str) -> str:
    """macOS stores accented names decomposed, and other systems composed."""
    return unicodedata.normalize("NFC", name)


def printable(text: object, encoding: str = "utf-8") -> str:
    """Text with an escape for whatever an encoding cannot hold, such as the bytes of a name that is not UTF-8."""
    return str(text).encode(encoding, "backslashreplace").decode(encoding)
