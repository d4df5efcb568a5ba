import json
import shutil
import subprocess
import sys
from pathlib import Path

import miditok
import pytest
from scores import score_of
from seeded import INPUTS

from earmetrics.cli import main

RELEASED_FIELDS = (
    "encoding pieces notes steps steps_per_piece notes_per_step windows padding_share window_ratio attention_ratio "
    "drum_notes moved_notes"
)


@pytest.fixture(autouse=True)
def _one_piece(tmp_path, monkeypatch):
    """A note in each of 80 bars, a twentieth of a beat late, and 20 drum notes."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    notes, drums = [(4 * k + 0.05, 1, 60 + k % 3) for k in range(80)], [(k, 0.5, 36) for k in range(20)]
    score_of(notes, drums=drums).dump_midi("in/a.mid")


def rows_of(*arguments, code=0):
    assert main(["encoding", "in", "--output", "out", "--overwrite", *arguments]) == code
    return json.loads(Path("out/result.json").read_text())["encodings"]


def test_names_and_saved_files_in_one_comparison(capsys, recwarn):
    tokenizer = miditok.REMI()
    tokenizer.train(vocab_size=len(tokenizer) + 10, files_paths=[Path("in/a.mid")])
    tokenizer.save("$b_p$e.json")
    Path("in/bad.mid").write_text("not MIDI")
    names = ["cp", "measure", "REMI", "Octuple", "Octuple:max_bar_embedding=80"]
    rows = rows_of("--encodings", *names, "$b_p$e.json", code=1)
    assert [row["label"] for row in rows[:5]] == names
    assert [row["steps"] for row in rows[:5]] == [80, 20, 80 * 6, 60, 80]
    assert rows[5]["steps"] < rows[2]["steps"]
    assert [row["surviving_share"] for row in rows] == [1, 1, 1, 0.75, 1, 1]
    assert [row["onset_error"] for row in rows] == pytest.approx([0.05] * 6)
    assert {path.name for path in Path("out").iterdir()} == {"result.json", "lengths.png", "fidelity.png"}
    printed = capsys.readouterr()
    assert "bad.mid is not a MIDI file" in printed.err
    assert all(text in printed.out for text in ("75.00%", "0.050 beats", "velocity, rests", "different numbers"))
    assert not [warning for warning in recwarn if "miditok" in str(warning.message)]


def test_the_default_keeps_the_released_rows_and_fields():
    rows = rows_of("--no-plots")
    assert [(row["encoding"], row["steps"]) for row in rows] == [("cp", 80), ("measure", 20), ("remi", 320)]
    assert list(rows[0])[:12] == RELEASED_FIELDS.split()


def test_the_command_says_which_remi_it_took(capsys):
    assert [row["label"] for row in rows_of("--encodings", "remi", "REMI", "--no-plots")] == ["cp-remi", "REMI"]
    assert capsys.readouterr().err.count("by its letter case") == 2
    assert len(rows_of("--encodings", "cp-remi", "miditok.REMI", "--no-plots")) == 2
    assert not capsys.readouterr().err


def test_drums_and_no_fidelity():
    cp, remi = rows_of("--encodings", "cp", "REMI", "--drums", "--no-fidelity")
    assert (cp["notes"], remi["notes"], cp["surviving_share"]) == (80, 100, None)
    assert not Path("out/fidelity.png").exists()


def test_pieces_without_notes_still_give_a_report():
    score_of([]).dump_midi("in/a.mid")
    assert [(row["steps"], row["onset_error"]) for row in rows_of("--encodings", "cp", "TSD")] == [(0, None)] * 2


@pytest.mark.parametrize("encoding", ["octuple", "REMI:tempos=true", "in/a.mid", "in"])
def test_a_bad_encoding_is_one_line_and_leaves_nothing(encoding, capsys):
    assert main(["encoding", "in", "--encodings", "cp", encoding, "--output", "out"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert encoding.removeprefix("REMI:") in line
    assert not Path("out").exists()


def test_the_built_in_encodings_need_no_torch():
    program = "import sys; from earmetrics.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program, "encoding", "in", "--no-plots"]).returncode == 0


def test_a_file_that_a_tokenizer_cannot_decode_is_named_and_left_out(capsys):
    shutil.copy(INPUTS / "pedal.mid", "in")
    timing = "use_microtiming=true,ticks_per_quarter=480,max_microtiming_shift=0.125,num_microtiming_bins=30"
    assert len(rows_of("--encodings", "cp", f"PerTok:use_sustain_pedals=true,{timing}", code=1)) == 2
    assert "pedal.mid fails in miditok's PerTok" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["cp", "REMI"])
def test_a_python_without_symusic_gets_one_clear_error(encoding, monkeypatch, capsys):
    for name in ("symusic", "miditok"):
        monkeypatch.setitem(sys.modules, name, None)
    assert main(["encoding", "in", "--encodings", encoding]) == 2
    assert "symusic has no build for Python 3.15" in capsys.readouterr().err


def test_a_song_of_pop909(data):
    shutil.copy(data / "pop909/001/001.mid", "in/a.mid")
    rows = rows_of("--encodings", "cp", "REMI", "--no-plots")
    assert [(row["notes"], row["surviving_share"]) for row in rows] == [(1556, 1)] * 2
    assert rows[1]["onset_error"] < rows[0]["onset_error"] < 1 / 8
