"""A miditok tokenizer as an encoding, made from its name and options, or from the file that it was saved to."""

import ast
import hashlib
import inspect
import json
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from earmetrics.midi.built_in import BUILT_IN
from earmetrics.midi.fidelity import ASPECTS, kept_aspects, onsets_of, survival
from earmetrics.midi.pieces import Encoded, Piece
from earmetrics.midi.reading import midi_library
from earmetrics.midi.vocabulary import IdTable

# miditok has one such token for each note.
_NOTE_TOKENS = ("Pitch_", "PitchDrum_", "NoteOn_", "DrumOn_", "PitchIntervalTime_", "PitchIntervalChord_")
_DRUMS = -1  # Among miditok's programs.
_LONGEST_SHOWN = 30
MAX_BYTES = 2**28
# miditok takes any keyword without complaint. These are the ones that single tokenizers read.
_EXTRA_OPTIONS = (
    *("max_bar_embedding", "use_bar_end_tokens", "add_trailing_bars", "max_duration", "base_tokenizer"),
    *("use_microtiming", "ticks_per_quarter", "max_microtiming_shift", "num_microtiming_bins", "use_position_toks"),
)


def load_tokenizer(source: str | os.PathLike) -> Any:
    """Return a miditok tokenizer. Nothing is downloaded.

    Args:
        source: A class's name, such as `"Octuple"` or `"miditok.REMI"`; a name with options of
            `miditok.TokenizerConfig`, such as `"REMI:use_tempos=true,num_velocities=8"`; or the file or folder that a
            tokenizer was saved to.

    Raises:
        ValueError: If the name or an option is unknown, or the file is not a tokenizer's.

    Examples:
        >>> load_tokenizer("TSD:num_velocities=8,pitch_range=(40,80)").config.pitch_range
        (40, 80)
    """
    classes = _classes()
    name, _, options = os.fspath(source).removeprefix("miditok.").partition(":")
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
    TokenizerConfig = midi_library("miditok").TokenizerConfig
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


class TokenizerEncoding:
    """`fields` holds the size of the vocabulary of each id in a step, and `settings` identifies it in plain values."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer, self.name = tokenizer, type(tokenizer).__name__
        self.fields = _fields(tokenizer)
        self._vocabularies = tokenizer.vocab if tokenizer.is_multi_voc else [tokenizer.vocab]
        self._padding = tuple(vocabulary["PAD_None"] for vocabulary in self._vocabularies)
        # BEAT has a pitch token for each beat in which a pitch sounds, then a pattern whose 1s in base 3 are onsets.
        self._has_patterns = _miditok_class(tokenizer).__name__ == "BEAT"

    @cached_property
    def settings(self) -> dict[str, Any]:
        vocabulary = _digest([self.tokenizer.vocab, self._learnt[1]])
        return {"tokenizer": self.name, "options": _changed_options(self.tokenizer), "vocabulary": vocabulary}

    @cached_property
    def label(self) -> str:
        options = ",".join(f"{name}={_shown(value)}" for name, value in self.settings["options"].items())
        model, learnt = self._learnt
        return self.name + (f":{options}" if options else "") + (f" + {model} #{_digest(learnt)[:6]}" if model else "")

    @cached_property
    def _learnt(self) -> tuple[str | None, list[Any] | None]:
        """A trained tokenizer's kind of model, and its vocabulary and merges."""
        saved = self.tokenizer.to_dict().get("_model", "{}")
        # Saving and loading changes the last digit of Unigram's scores.
        model = json.loads(saved, parse_float=lambda text: round(float(text), 6)).get("model")
        return (model["type"], [model["vocab"], model.get("merges")]) if model else (None, None)

    def check_unchanged(self) -> None:
        if _fields(self.tokenizer) != self.fields:
            raise ValueError(f"This {self.name}'s vocabulary has changed. Train it first, and then make the metric.")

    def encode(self, piece: Piece, *, fidelity: bool) -> Encoded:
        with self._blaming(piece):
            sequences = self._sequences(piece)
            # The tokens are counted, not the score's notes: Octuple, for one, stops after 60 bars.
            notes = sum(self._notes_of(sequence) for sequence in sequences)
            survived = survival(piece.onsets, onsets_of(self._decode(sequences))) if fidelity else None
        return Encoded(notes, [len(sequence.ids) for sequence in sequences], survived)

    def ids(self, piece: Piece) -> np.ndarray:
        """The piece's sequences in turn, with a step of padding between two."""
        with self._blaming(piece):
            sequences = [sequence.ids for sequence in self._sequences(piece) if sequence.ids]
        if not self.tokenizer.is_multi_voc:
            return np.array([step for ids in sequences for step in (*self._padding, *ids)][1:], np.int64)
        steps = [step for ids in sequences for step in ((), *ids)][1:]
        # MuMIDI's steps may lack their last fields.
        return np.array([(*step, *self._padding[len(step) :]) for step in steps], np.int64).reshape(
            -1, len(self.fields)
        )

    @cached_property
    def id_table(self) -> IdTable:
        notes = [np.zeros(size, np.int64) for size in self.fields]
        if self.tokenizer.is_trained:
            for learnt_id in range(len(notes[0])):
                sequence = midi_library("miditok").TokSequence(ids=[learnt_id], are_ids_encoded=True)
                self.tokenizer.decode_token_ids(sequence)
                notes[0][learnt_id] = sum(map(self._notes_started, sequence.tokens))
        else:
            for counts, vocabulary in zip(notes, self._vocabularies, strict=True):
                counts[list(vocabulary.values())] = list(map(self._notes_started, vocabulary))
        field = int(np.argmax([counts.sum() for counts in notes]))
        return IdTable(self.label, self.fields, self._padding, field, notes[field])

    @cached_property
    def aspects(self) -> dict[str, bool]:
        config = self.tokenizer.config
        with warnings.catch_warnings(action="ignore"), suppress(Exception):  # The user never gave this piece.
            return kept_aspects(
                lambda score: self._decode(_as_list(self.tokenizer.encode(score))),
                pitch=sum(config.pitch_range) // 2,
                drum=sum(config.drums_pitch_range) // 2,
                programs=sorted(set(config.programs) - {_DRUMS})[:2],
            )
        warnings.warn(f"{self.label} cannot decode a test piece, so it is shown to keep no aspect.", stacklevel=1)
        return dict.fromkeys(ASPECTS, False)

    @contextmanager
    def _blaming(self, piece: Piece) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A fault in a tokenizer can raise anything.
            raise ValueError(f"{piece.name} fails in miditok's {self.label}: {error!r}") from error

    def _sequences(self, piece: Piece) -> list[Any]:
        prepared = self.tokenizer.preprocess_score(piece.score)
        if not prepared.note_num():
            return []
        if not len(prepared.tempos):  # MuMIDI fails without one, and this is MIDI's default.
            prepared.tempos.append(midi_library("symusic").Tempo(0, 120))
        return _as_list(self.tokenizer.encode(prepared, no_preprocess_score=True))

    def _notes_of(self, sequence: Any) -> int:
        tokens = chain.from_iterable(sequence.tokens) if self.tokenizer.is_multi_voc else sequence.tokens
        return sum(count * self._notes_started(token) for token, count in Counter(tokens).items())

    def _notes_started(self, token: str) -> int:
        if not self._has_patterns:
            return token.startswith(_NOTE_TOKENS)
        kind, _, pattern = token.partition("_")
        return np.base_repr(int(pattern), 3).count("1") if kind == "Pattern" else 0

    def _decode(self, sequences: list[Any]) -> Any:
        """From the ids alone, which are all that a model sees."""
        TokSequence = midi_library("miditok").TokSequence
        # Octuple gives a track that starts past its last bar an empty sequence, and then fails on it.
        bare = [TokSequence(ids=one.ids, are_ids_encoded=one.are_ids_encoded) for one in sequences if one.ids]
        if not bare:
            return midi_library("symusic").Score()
        return self.tokenizer.decode(bare[0] if self.tokenizer.one_token_stream else bare)


def _as_list(result: Any) -> list[Any]:
    """miditok gives one sequence, or one for each track."""
    return result if isinstance(result, list) else [result]


def _fields(tokenizer: Any) -> tuple[int, ...]:
    return tuple(tokenizer.len) if tokenizer.is_multi_voc else (len(tokenizer),)


def _miditok_class(tokenizer: Any) -> type:
    return next(kind for kind in type(tokenizer).__mro__ if kind.__module__.startswith("miditok."))


def _changed_options(tokenizer: Any) -> dict[str, Any]:
    """Those that differ from the class's defaults, so that an option that a later miditok adds changes nothing."""
    try:
        defaults = _options(_miditok_class(tokenizer)().config)
    except KeyError, ValueError, TypeError, NotImplementedError:  # MMM and PerTok cannot do without options.
        defaults = _options(midi_library("miditok").TokenizerConfig())
    return {name: value for name, value in _options(tokenizer.config).items() if value != defaults.get(name)}


def _options(config: Any) -> dict[str, Any]:
    options = config.to_dict(serialize=True)
    options |= options.pop("additional_params")
    for name in ("programs", "use_note_duration_programs"):  # Sets, which come in any order.
        options[name] = sorted(options[name])
    # Training a Unigram model adds a twin of each.
    options["special_tokens"] = [token for token in options["special_tokens"] if not token.endswith("-unigram")]
    return json.loads(json.dumps(dict(sorted(options.items())), default=str))


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return text if len(text) <= _LONGEST_SHOWN else f"#{_digest(value)[:6]}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
