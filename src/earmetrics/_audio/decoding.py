"""The one decoder of audio files: FFmpeg's libraries, through PyAV. A file is read whole or not at all."""

import os
import re
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from earmetrics._audio.limits import BLOCK_SAMPLES, LOWEST_RATE, check_duration

# With no protocol allowed, a playlist can open neither another file nor a URL.
_OPTIONS = {"protocol_whitelist": "none", "probesize": "2048"}
_BARE_FRAMES = ("mp3", "aac")  # These have no container, so `cat` joins them and their length may be a guess.
_TIMED = ("matroska,webm", "ogg", "mov,mp4,m4a,3gp,3g2,mj2")  # Their length includes any gaps.
_FRAME, _NEXT_PART = re.compile(rb"\0*\xff[\xe0-\xfe]"), re.compile(rb"ID3[\x02-\x04]\x00")
_TAG_OR_FILLER = re.compile(rb"ID3|TAG|APETAGEX|LYRICS|LAME|UUUU|\xaa{4}|\0+$")
_WAV_METADATA = re.compile(rb"\0*(ID3|TAG|APETAGEX|[\w ]{4}...\0)", re.DOTALL)
_UNKNOWN_SIZE = 2 * 10**9  # A program that writes to a pipe declares at least this.
_SLACK_SECONDS, _SLACK_FRAMES = 0.1, 3  # Lossy encoders differ in whether a length includes their padding.
_FRAMING_BYTES = 128  # A container needs no more between two packets.
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _DamageError(Exception):
    """Says what is wrong with a file, whose name the catcher adds."""


def read_blocks(path: str | os.PathLike) -> Iterator[tuple[Tensor, int]]:
    """Yield a file's default track as float32 (channels, time) blocks of `BLOCK_SAMPLES`, each with the sample rate."""
    import av

    name, queue, form = os.fspath(path), av.AudioFifo(), None
    with open(path, "rb") as file:
        try:
            for frame in _frames(file, name):
                if form not in (None, form := (frame.sample_rate, frame.layout.name, frame.format.name)):
                    raise ValueError(f"{name} changes its sample rate, channels or bit depth part way through.")
                frame.pts = None  # Or the queue refuses the seam between two parts.
                queue.write(frame)
                while queue.samples >= BLOCK_SAMPLES:
                    yield _samples(queue.read(BLOCK_SAMPLES))
        except _DamageError as error:
            raise ValueError(f"{name} is damaged: {error}.") from None
        except (av.FFmpegError, OSError) as error:
            raise ValueError(f"{name} is not readable as audio: {error.strerror}.") from error
    if queue.samples:
        yield _samples(queue.read())


def lowest_rate(files: Sequence[Path]) -> int:
    """The lowest sample rate among the files that open. The others are named when they are read."""
    rates = []
    for path in files:
        with suppress(Exception), open(path, "rb") as file, closing(_frames(file, str(path))) as frames:
            rates.append(next(frames).sample_rate)
    return min((rate for rate in rates if rate >= LOWEST_RATE), default=16000)


def _samples(frame: Any) -> tuple[Tensor, int]:
    stored = frame.to_ndarray()
    if not frame.format.is_planar:
        stored = stored.reshape(frame.samples, -1).T
    samples = stored.astype(np.float32, order="C")
    if stored.dtype == np.uint8:
        samples -= 128
    if stored.dtype.kind != "f":
        samples *= 2.0 ** (1 - 8 * stored.itemsize)
    return torch.from_numpy(samples), frame.sample_rate


def _frames(file: BinaryIO, name: str) -> Generator[Any]:
    """The decoded frames of a file, and of any that were joined on to it."""
    import av

    _check_ogg_pages(file)
    options, start, kind = _OPTIONS | _wav_options(file), 0, None
    while start is not None:
        file.seek(0)
        with av.open(file, "r", kind, container_options=options | {"skip_initial_bytes": str(start)}) as container:
            start, kind = (yield from _part(container, name)), container.format.name


def _part(container: Any, name: str) -> Generator[Any, None, Any]:
    """Yield the frames up to where another file was joined on, and return that place or None."""
    import av

    track = max(container.streams.audio, key=lambda t: bool(t.disposition & t.disposition.default), default=None)
    if track is None or track.cctx is None:
        raise ValueError(f"{name} is not readable as audio: it has no audio track that FFmpeg can decode.")
    kind, declared = container.format.name, _declared_seconds(container, track)
    check_duration(name, 0 if kind in _BARE_FRAMES else declared)
    track.cctx.options = {"err_detect": "crccheck+explode"}
    held, end, size, failed = 0.0, None, 0, None
    slack = 1e-3 if kind == "flac" else _SLACK_SECONDS
    for packet, is_after_unread in _packets(container, track):
        is_frame = kind not in _BARE_FRAMES or not packet.size or _FRAME.match(packet)
        if not is_frame and (seam := _NEXT_PART.search(packet)):
            yield from track.decode(None)
            return packet.pos + seam.start()
        if not is_frame and _TAG_OR_FILLER.match(packet):
            continue
        if packet.is_corrupt and declared and kind not in ("wav", "au"):  # Streamed, those end within a packet.
            raise _DamageError(f"it breaks off after {held:.2f} s")
        try:
            frames = track.decode(packet if packet.size else None)
        except av.FFmpegError:  # Stray bytes after the last frame are no damage.
            frames, failed = [], "frame" if is_frame and kind != "wav" else "stray"
        size += packet.size
        for frame in frames:
            if failed:
                raise _DamageError(f"decoding fails after {held:.2f} s")
            seconds, time = frame.samples / frame.sample_rate, frame.time or 0.0
            gap, end = time if end is None else max(time - end, 0), time + seconds
            # Joining files leaves gaps in time. So does damage, but FFmpeg has then passed over some bytes.
            if held and gap > slack and (kind == "flac" or (is_after_unread and kind == _TIMED[0])):
                raise _DamageError(f"{gap:.2f} s are missing after {held:.2f} s")
            held += seconds + gap * (kind in _TIMED or (kind == "flac" and not held))
            slack = slack if kind == "flac" else max(slack, _SLACK_FRAMES * seconds)
            yield frame
    # A guessed length is the bytes present over a bit rate. Only a real header can promise more bytes.
    if kind in _BARE_FRAMES and not (track.start_time and (declared - slack) * (track.cctx.bit_rate or 0) / 8 > size):
        declared = 0
    if declared > held + slack:
        raise _DamageError(f"it holds {held:.2f} s of {declared:.2f} s")
    if failed == "frame":
        raise _DamageError(f"decoding fails after {held:.2f} s")
    return None


def _packets(container: Any, track: Any) -> Iterator[tuple[Any, bool]]:
    """The track's packets, each with whether any bytes since the one before belong to no packet."""
    start, reach, is_after_unread = None, 0, False
    for packet in container.demux():
        if packet.pos not in (None, start):
            is_after_unread |= packet.pos > reach + _FRAMING_BYTES
            start = reach = packet.pos
        reach += packet.size
        if packet.stream.index == track.index:
            yield packet, is_after_unread
            is_after_unread = False


def _declared_seconds(container: Any, track: Any) -> float:
    """The length that the header gives, or 0."""
    if track.duration is not None:
        seconds = float(track.duration * track.time_base)
    elif clock := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", track.metadata.get("DURATION", "")):
        seconds = 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3])  # As WebM gives it.
    else:
        # The container's length is that of its longest track.
        seconds = (container.duration or 0) / 1e6 * (len(container.streams) == 1)
    return 0.0 if seconds * (track.cctx.bit_rate or 0) / 8 > max(_UNKNOWN_SIZE, container.size) else seconds


def _wav_options(file: BinaryIO) -> dict[str, str]:
    """FFmpeg reads a WAV file that is cut short as whole, and one that was streamed only as far as it declares."""
    file.seek(0)
    header, size = file.read(12), os.fstat(file.fileno()).st_size
    if (header[:4], header[8:]) != (b"RIFF", b"WAVE"):
        return {}
    declared = 8 + int.from_bytes(header[4:8], "little")
    if size + 8 < declared < _UNKNOWN_SIZE:  # Some writers count the header twice.
        raise _DamageError(f"it is cut short, at {size} bytes of {declared}")
    file.seek(declared)
    rest = file.read(1024)
    return {"ignore_length": str(int(len(rest) == 1024 and not _WAV_METADATA.match(rest)))}


def _check_ogg_pages(file: BinaryIO) -> None:
    """FFmpeg passes over a damaged page, and takes the last one that it finds for the end of the stream."""
    file.seek(0)
    unended: set[bytes] = set()
    while (header := file.read(27)).startswith(b"OggS"):
        sizes = file.read(header[-1])
        page = header[:22] + bytes(4) + header[26:] + sizes + file.read(sum(sizes))
        # Ogg's checksum is zlib's, with every bit in the opposite order and nothing inverted.
        mirrored = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
        if mirrored.to_bytes(4).translate(_REVERSED_BITS) != header[22:26]:
            raise _DamageError(f"the Ogg page before byte {file.tell()} is cut short or fails its checksum")
        (unended.discard if header[5] & 4 else unended.add)(header[14:18])
    if unended or (file.tell() > 27 and b"OggS" in file.read(2**17)):
        raise _DamageError("it lacks an Ogg page, or breaks off before the one that ends its stream")
