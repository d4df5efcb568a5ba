import pytest

from earmetrics import notes


def read(folder, name, pattern=None):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).touch()
    (recording,) = notes.recorded(folder, pattern=pattern)
    return recording


@pytest.mark.parametrize(
    ("name", "pattern", "pitch", "instrument"),
    [
        ("audio/synth_lead_synthetic_010-060-100.wav", None, 60, "synth_lead_synthetic_010"),
        ("bass_acoustic_000-024-025.FLAC", None, 24, "bass_acoustic_000"),
        ("Strings/Vn-ord-A#4-mf.wav", r"-([A-G]#?\d)-", 70, "Strings"),
        ("Piano.ff.Bb0.aiff", r"(?P<instrument>\w+)\.ff\.(?P<pitch>.+)", 22, "Piano"),
        ("cello_Cs3.mp3", r"_(.+)", 49, ""),
        ("Cb4.wav", ".+", 59, ""),
        ("c-1.wav", ".+", 0, ""),
        ("Flu\u0302te/note 61.m4a", r"\d+", 61, "Flûte"),
    ],
)
def test_names(tmp_path, name, pattern, pitch, instrument):
    assert read(tmp_path, name, pattern) == (tmp_path / name, pitch, instrument)


@pytest.mark.parametrize(
    ("name", "pattern", "message"),
    [
        ("C4.wav", None, "NSynth's form"),
        ("C4.wav", "x(.)", "does not match `pattern`"),
        ("440.wav", r"\d+", "neither a MIDI number"),
        ("H4.wav", ".+", "neither a MIDI number"),
        ("take2_60.wav", r"\d+", r"finds \[2, 60\]"),
        ("a60.wav", r"(a)(\d+)", "which group is the pitch"),
        ("60.wav", "(", "not a regular expression"),
    ],
)
def test_unreadable_names(tmp_path, name, pattern, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, name, pattern)


def test_an_instrument_is_chosen_by_whole_words(tmp_path):
    recording = read(tmp_path, "bassoon_acoustic_010-060-100.wav")
    assert all(map(recording.is_of, ["bassoon", "bassoon_acoustic", "bassoon_acoustic_010"]))
    assert not any(map(recording.is_of, ["bass", "acoustic", "bassoon_acoustic_01"]))
