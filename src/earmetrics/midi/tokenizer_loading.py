"""Makes a miditok tokenizer from its name and options, or from the file that it was saved to."""

import ast
import inspect
import json
import os
import re
from pathlib import Path
from typing import Any

from earmetrics.midi.built_in import BUILT_IN
from earmetrics.midi.reading import midi_library

MAX_BYTES = 2**28
# miditok takes any keyword without complaint. These are the ones that single tokenizers read.
_EXTRA_OPTIONS = (
    *("max_bar_embedding", "use_bar_end_tokens", "add_trailing_bars", "max_duration", "base_tokenizer"),
    *("use_microtiming", "ticks_per_quarter", "max_microtiming_shift", "num_microtiming_bins", "use_position_toks"),
)


def load_tokenizer(source: str | os.PathLike) -> Any:
    """Return a miditok tokenizer. Nothing is downloaded.

    Args:
        source: A class's name, such as `"Octuple"`; a name with options of `miditok.TokenizerConfig`, such as
            `"REMI:use_tempos=true,num_velocities=8"`; or the file or folder that a tokenizer was saved to.

    Examples:
        >>> load_tokenizer("TSD:num_velocities=8,pitch_range=(40,80)").config.pitch_range
        (40, 80)
    """
    classes = _classes()
    name, _, options = os.fspath(source).partition(":")
    if isinstance(source, str) and name in classes:
        return _from_options(classes[name], options)
    if not os.path.exists(source):
        raise ValueError(
            f"`encoding` must be one of {', '.join(BUILT_IN)}; one of miditok's {', '.join(classes)}; "
            f"or the file of a saved tokenizer, but got {os.fspath(source)!r}."
        )
    return _from_file(Path(source, "tokenizer.json") if os.path.isdir(source) else Path(source), classes)


def _classes() -> dict[str, type]:
    miditok = midi_library("miditok")
    return {name: getattr(miditok, name) for name in sorted(miditok.tokenizations.__all__)}


def _from_options(kind: type, text: str) -> Any:
    from miditok import TokenizerConfig

    known = {name: option.default for name, option in inspect.signature(TokenizerConfig).parameters.items()}
    options = {}
    # A comma starts a new option only before a name, so a value may be a tuple.
    for option in filter(None, re.split(r",\s*(?=[A-Za-z_]\w*\s*(?:=|,|$))", text)):
        name, _, value = (part.strip() for part in option.partition("="))
        if name not in (*known, *_EXTRA_OPTIONS) or not value:
            raise ValueError(f"{option!r} must be NAME=VALUE, with a name that miditok's TokenizerConfig takes.")
        options[name] = _value(value)
        # Any other word would count as true.
        if isinstance(known.get(name), bool) and options[name] not in (True, False):
            raise ValueError(f"`{name}` must be true or false, but got {value!r}.")
    try:
        return kind(TokenizerConfig(**options))
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"miditok cannot make {kind.__name__} with the options {options}: {error!r}") from error


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false") else text)
    except ValueError, SyntaxError:
        return text


def _from_file(path: Path, classes: dict[str, type]) -> Any:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(f"{path} has {size} bytes, past the limit of {MAX_BYTES} for a tokenizer.")
    try:
        return classes[json.loads(path.read_bytes())["tokenization"]](params=path)
    except Exception as error:  # The tokenizers library raises a bare Exception for a damaged model.
        raise ValueError(f"{path} is not a tokenizer as miditok saves it: {repr(error)[:200]}") from error
