"""The one decoder of audio files: FFmpeg's libraries, through PyAV. A file is read whole or not at all."""

import os
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from earmetrics._audio.containers import ID3V1_BYTES, TAGS, DamageError, check_ogg_pages, flac_frame_bytes, wav_options
from earmetrics._audio.limits import BLOCK_SAMPLES, LOWEST_RATE, check_duration

# With no protocol allowed, a playlist can open neither another file nor a URL.
_OPTIONS = {"protocol_whitelist": "none", "probesize": "2048"}
_BARE_FRAMES = ("mp3", "aac")  # These have no container, so `cat` joins them and their length may be a guess.
_STREAMED = ("wav", "au")
_NEXT_PART = re.compile(rb"ID3[\x02-\x04]\x00")
_LOSSY_SLACK_SECONDS, _LOSSY_SLACK_FRAMES = 0.1, 3  # Encoders differ in whether a length includes their padding.


def read_blocks(path: str | os.PathLike) -> Iterator[tuple[Tensor, int]]:
    """Yield a file's samples as float32 (channels, time) blocks, each with the sample rate."""
    import av

    name, queue, form = os.fspath(path), av.AudioFifo(), None
    with open(path, "rb") as file:
        try:
            for frame in _frames(file, name):
                if form not in (None, form := (frame.sample_rate, frame.layout.name, frame.format.name)):
                    raise ValueError(f"{name} changes its sample rate, channels or bit depth part way through.")
                frame.pts = None  # Or the queue refuses the seam between two parts.
                queue.write(frame)
                if queue.samples >= BLOCK_SAMPLES:
                    yield _samples(queue.read())
        except DamageError as error:
            raise ValueError(f"{name} is damaged: {error}.") from None
        except av.FFmpegError as error:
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
    import av

    if frame.format.is_planar and frame.layout.nb_channels >= 8:  # PyAV 17 crashes on so many planes.
        (frame,) = av.AudioResampler(frame.format.packed).resample(frame)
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
    """The decoded frames of every part of a file."""
    import av

    check_ogg_pages(file)
    expected_bytes = flac_frame_bytes(file)
    options = _OPTIONS | wav_options(file)
    # Before version 19, PyAV raises on a tag that is not UTF-8.
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    start: int | None = 0
    kind = None
    while start is not None:
        file.seek(0)
        part_options = options | {"skip_initial_bytes": str(start)}
        with av.open(file, "r", kind, container_options=part_options, **lenient) as container:
            if not container.streams.audio or container.streams.audio[0].codec_context is None:
                raise ValueError(f"{name} is not readable as audio: it has no audio track that FFmpeg can decode.")
            part = _Part(container, name)
            yield from part.frames()
            start, kind = part.next_start, container.format.name
    if part.bytes_read < expected_bytes:
        raise DamageError(f"{expected_bytes - part.bytes_read} of its bytes are no valid frames")


class _Part:
    """A file's first audio track, up to where another file was joined on."""

    def __init__(self, container: Any, name: str) -> None:
        self.container, self.stream, self.name = container, container.streams.audio[0], name
        self.is_bare = container.format.name in _BARE_FRAMES
        self.is_flac, self.size = container.format.name == "flac", container.size
        self.next_start: int | None = None
        self.bytes_read = 0

    def frames(self) -> Iterator[Any]:
        import av

        declared = self._declared_seconds()
        if not self.is_bare:
            check_duration(self.name, declared)
        self.stream.codec_context.options = {"err_detect": "crccheck+explode"}
        decoded, longest, first, end = 0.0, 0.0, None, 0.0
        for packet in self._packets():
            # A WAV that was streamed also ends within a packet.
            if packet and packet.is_corrupt and declared and self.container.format.name not in _STREAMED:
                raise DamageError(f"it breaks off after {decoded:.2f} s")
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError as error:
                raise DamageError(f"decoding fails after {decoded:.2f} s") from error
            for frame in frames:
                seconds, time = frame.samples / frame.sample_rate, frame.time
                decoded, longest = decoded + seconds, max(longest, seconds)
                if time is not None:
                    first, end = time if first is None else first, time + seconds
                yield frame
        self._check_whole(decoded, declared, first or 0.0, end, longest)

    def _packets(self) -> Iterator[Any]:
        """The packets that hold audio, then None, which drains the decoder."""
        import av

        for packet in self.container.demux(self.stream):
            content = bytes(packet) if self.is_bare or self.is_flac else b""
            if self.is_flac and content[-ID3V1_BYTES:].startswith(b"TAG") and packet.pos + packet.size == self.size:
                packet = av.Packet(content[:-ID3V1_BYTES])  # FFmpeg 8 takes the tag for a bad checksum.
            if content.startswith(TAGS):
                if seam := _NEXT_PART.search(content):
                    self.next_start = packet.pos + seam.start()
                    break
            elif packet.size and (not self.is_bare or any(content)):  # Tag editors pad with zeros.
                self.bytes_read += packet.size
                yield packet
        yield None

    def _declared_seconds(self) -> float:
        """The length that the header gives, or 0."""
        if self.stream.duration is not None:
            seconds = float(self.stream.duration * self.stream.time_base)
        elif clock := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", self.stream.metadata.get("DURATION", "")):
            seconds = 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3])  # As WebM gives it.
        else:
            # The container's length is that of its longest track.
            seconds = (self.container.duration or 0) / 1e6 * (len(self.container.streams) == 1)
        # A program that writes to a pipe cannot know the size, and puts about 2 or 4 GB.
        declared_bytes = seconds * (self.stream.codec_context.bit_rate or 0) / 8
        return 0.0 if declared_bytes > max(2e9, self.size) else seconds

    def _check_whole(self, decoded: float, declared: float, first: float, end: float, longest_frame: float) -> None:
        """FFmpeg passes over much damage without an error. It shows as less audio than the file promises."""
        slack = max(_LOSSY_SLACK_SECONDS, _LOSSY_SLACK_FRAMES * longest_frame)
        if self.is_flac:
            # A segment's header counts from the start of the stream that it was cut from.
            declared, slack = declared - first, 1e-3
        if self.is_bare:
            # A guessed length is the bytes present over a bit rate. Only a real header can promise more bytes.
            bytes_per_second = (self.stream.codec_context.bit_rate or 0) / 8
            is_guess = (declared - slack) * bytes_per_second <= self.bytes_read
            if is_guess or self.next_start is not None or not self.stream.start_time:
                return
        if (promised := max(declared, end - first)) > decoded + slack:
            raise DamageError(f"it holds {decoded:.2f} s of {promised:.2f} s")
