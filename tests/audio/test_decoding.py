"""Files as users save them are read whole, and damaged ones are named."""

import http.server
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import soundfile
import torch
from scipy.signal import correlate
from seeded import INPUTS, encode_file, noise

from earmetrics._audio.batches import split_batch
from earmetrics._audio.clips import AudioFormat, load_clips
from earmetrics._audio.decoding import read_blocks
from earmetrics._utils.files import find_audio

SOURCE = torch.from_numpy(soundfile.read(INPUTS / "source.wav", dtype="float32")[0])
CODECS = {
    "a.wav": None,
    "a.aiff": None,
    "a.caf": None,
    "a.w64": None,
    "a.flac": None,
    "a.mp3": None,
    "a.oga": "libopus",
    "a.opus": "libopus",
    "a.webm": "libopus",
    "a.aac": "aac",
    "a.m4a": "aac",
}


def load(path, rate=16000):
    return load_clips(split_batch(path, "clip"), AudioFormat(rate), torch.device("cpu"))[0]


def assert_is_the_source(clip, copies=1):
    """Each second of the source is in the clip, in its place but for an encoder's delay."""
    assert -0.01 < len(clip) / 16000 / copies - 2 <= 0.12
    for start in range(0, 32000 * copies, 16000):
        part, near = SOURCE[start % 32000 :][2000:14000], clip[start : start + 18000 + 2000 * copies]
        lag = correlate(near, part, "valid").argmax()
        assert np.corrcoef(near[lag : lag + len(part)], part)[0, 1] > 0.8


@pytest.mark.parametrize(
    "name",
    ["vbr-no-header.mp3", "joined.mp3", "chained.ogg", "padded-tag.mp3", "filler-at-end.mp3", "aac.m4a", "gsm.wav"],
)
def test_lossy_examples_are_read_whole(name):
    assert_is_the_source(load(INPUTS / name))


@pytest.mark.parametrize("name", ["source.wav", "unknown-length.flac", "anti-phase.flac", "chunk-past-size.wav"])
def test_lossless_examples_are_exact(name):
    torch.testing.assert_close(load(INPUTS / name), SOURCE, atol=2**-15, rtol=0)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"])
@pytest.mark.parametrize("channels", [1, 2, 16])
def test_samples_match_libsndfile(tmp_path, subtype, channels):
    soundfile.write(tmp_path / "a.wav", noise(150_000, channels).numpy(), 22050, subtype)
    blocks, rates = zip(*read_blocks(tmp_path / "a.wav"), strict=True)
    np.testing.assert_allclose(torch.cat(blocks, 1).T, soundfile.read(tmp_path / "a.wav", always_2d=True)[0], atol=1e-7)
    assert set(rates) == {22050}


def test_the_default_track_is_read():
    assert_is_the_source(load(INPUTS / "second-track-default.mka"))


def test_stray_bytes_after_the_last_frame():
    expected, rate = soundfile.read(INPUTS / "stray-bytes.wav", dtype="float32", always_2d=True)
    np.testing.assert_allclose(load(INPUTS / "stray-bytes.wav", rate), expected.mean(1), atol=1e-7)


def test_an_ogg_that_stops_at_a_page_is_damaged():
    with pytest.raises(ValueError, match=r"cut-at-page\.ogg is damaged"):
        load(INPUTS / "cut-at-page.ogg")


@pytest.mark.parametrize("name", ["a.webm", "a.opus"])
def test_parts_joined_without_decoding_may_leave_gaps_but_not_lose_bytes(tmp_path, name):
    import av

    part = encode_file(tmp_path / "part.webm", SOURCE, codec="libopus")
    with av.open(tmp_path / name, "w", options={"cluster_time_limit": "1000"}) as joined:
        for number in range(3):
            with av.open(part) as source:
                track = joined.streams[0] if number else joined.add_stream_from_template(source.streams[0])
                for packet in filter(lambda packet: packet.size, source.demux()):
                    packet.pts = packet.dts = packet.pts + 2400 * number
                    packet.stream = track
                    joined.mux(packet)
    assert_is_the_source(load(tmp_path / name), copies=3)
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2] + bytes(900) + whole[len(whole) // 2 + 900 :])
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        load(tmp_path / name)


def test_eight_planar_channels(tmp_path):
    soundfile.write(tmp_path / "a.ogg", SOURCE[:, None].expand(-1, 8).numpy(), 16000)
    assert_is_the_source(load(tmp_path / "a.ogg"))


@pytest.mark.parametrize("name", CODECS)
def test_each_format_is_read_whole_or_named_as_damaged(tmp_path, name):
    whole = encode_file(tmp_path / name, SOURCE, codec=CODECS[name]).read_bytes()
    assert_is_the_source(load(tmp_path / name))
    middle = len(whole) // 2
    damaged = [whole[: len(whole) * tenths // 10 + 1] for tenths in (1, 4, 7)]
    if name[2:] not in ("wav", "aiff", "caf", "w64", "m4a", "webm"):  # In those, any bytes may be samples.
        damaged.append(whole[:middle] + bytes(600) + whole[middle + 600 :])
    for content in damaged:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=f"{name} is (damaged|not readable)"):
            load(tmp_path / name)


def test_a_flac_that_lost_its_first_frames_is_damaged(tmp_path):
    whole = (INPUTS / "anti-phase.flac").read_bytes()
    for start in range(9000, len(whole) - 600, 1500):
        (tmp_path / "a.flac").write_bytes(whole[:start] + bytes(600) + whole[start + 600 :])
        with pytest.raises(ValueError, match=r"a\.flac is damaged"):
            load(tmp_path / "a.flac")


@pytest.mark.parametrize("size", [0, 4000, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_piped_wavs_sizes_are_no_damage(tmp_path, size):
    whole = (INPUTS / "source.wav").read_bytes()
    riff, data = (n.to_bytes(4, "little") for n in (min(size + 36, 0xFFFFFFFF), size))
    (tmp_path / "a.wav").write_bytes(whole[:4] + riff + whole[8:40] + data + whole[44:])
    assert torch.equal(load(tmp_path / "a.wav"), SOURCE)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.opus"])
def test_a_final_tag_is_no_audio(tmp_path, name):
    expected = load(encode_file(tmp_path / name, SOURCE, codec=CODECS[name]))
    with (tmp_path / name).open("ab") as file:
        file.write(b"TAG" + "café".encode("latin-1").ljust(125))
    assert torch.equal(load(tmp_path / name), expected)


def test_a_tag_that_is_not_utf8(tmp_path):
    with soundfile.SoundFile(tmp_path / "a.wav", "w", 16000, 1, "FLOAT") as file:
        file.title = "cafe"
        file.write(SOURCE.numpy())
    (tmp_path / "a.wav").write_bytes((tmp_path / "a.wav").read_bytes().replace(b"cafe", b"caf\xe9"))
    assert torch.equal(load(tmp_path / "a.wav"), SOURCE)


def test_joined_mp3s_with_cover_art(tmp_path):
    frames = encode_file(tmp_path / "a.mp3", SOURCE, id3v2_version="0").read_bytes()
    picture = b"ID3\3\0\0\0\2\0\0" + np.random.default_rng(0).bytes(2**15)
    (tmp_path / "a.mp3").write_bytes(3 * (picture + frames + b"TAG" + bytes(125)))
    assert_is_the_source(load(tmp_path / "a.mp3"), copies=3)


def test_parts_at_different_rates_are_refused(tmp_path):
    parts = [encode_file(tmp_path / "a.mp3", SOURCE, rate).read_bytes() for rate in (16000, 44100)]
    (tmp_path / "a.mp3").write_bytes(b"".join(parts))
    with pytest.raises(ValueError, match=r"a\.mp3 changes its sample rate"):
        load(tmp_path / "a.mp3")


@pytest.mark.parametrize("name", ["list.wav", "list.m3u8"])
def test_a_playlist_opens_nothing(tmp_path, name):
    requests = []

    class Recorder(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    encode_file(tmp_path / "other.mp3", SOURCE)
    with http.server.HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for entry in ("other.mp3", tmp_path / "other.mp3", f"http://127.0.0.1:{server.server_port}/other.mp3"):
            stream = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{entry}\n#EXT-X-ENDLIST\n"
            for text in (stream, f"ffconcat version 1.0\nfile {entry}\n"):
                (tmp_path / name).write_text(text)
                with pytest.raises(ValueError, match=f"{name} is not readable"):
                    load(tmp_path / name)
        server.shutdown()
    assert not requests


def test_decoding_stops_at_the_length_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("earmetrics._audio.limits.MAX_SECONDS", 10)
    declared = encode_file(tmp_path / "a.flac", SOURCE.repeat(50))
    with pytest.raises(ValueError, match=r"a\.flac lasts 100 s"):
        load(declared)
    with pytest.raises(ValueError, match=r"a\.mp3 lasts 17 s or more, past the limit of 10 s"):
        load(encode_file(tmp_path / "a.mp3", SOURCE.repeat(50), write_xing="0"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_many_channels_at_a_high_rate_are_never_held(tmp_path):
    with soundfile.SoundFile(tmp_path / "a.flac", "w", 192000, 8) as file:
        for _ in range(100):
            file.write(np.zeros((192000, 8), np.int16))
    script = (
        "import re, sys, test_decoding as t;"
        "peak = lambda: int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]) / 1024;"
        "t.load(t.INPUTS / 'gsm.wav', 8000); before = peak(); print(len(t.load(sys.argv[1])), peak() - before)"
    )
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.flac"], env=os.environ | paths)
    samples, mebibytes = map(float, output.split())
    assert samples == 100 * 16000
    assert mebibytes < 300  # Its float32 samples alone are 586.


def test_a_video_beside_its_own_audio_is_left_out(tmp_path):
    for name in ("a.flac", "a.mp4", "b.MP4", "c.oga", "d.txt"):
        (tmp_path / name).touch()
    found = [[file.name for file in files] for files in find_audio(tmp_path)]
    assert found == [["a.flac", "b.MP4", "c.oga"], ["a.mp4", "d.txt"]]


def test_real_clips_saved_without_a_header_keep_their_length(data, tmp_path):
    for file in sorted((data / "esc10").glob("*/*.ogg"))[::4]:
        samples, rate = soundfile.read(file, dtype="float32")
        soundfile.write(tmp_path / "a.mp3", samples, rate, bitrate_mode="VARIABLE", compression_level=0.5)
        content = (tmp_path / "a.mp3").read_bytes()
        (tmp_path / "a.mp3").write_bytes(content.replace(b"Xing", bytes(4), 1))
        assert b"Xing" in content
        assert 0 <= len(load(tmp_path / "a.mp3", rate)) - len(samples) < 0.1 * rate
