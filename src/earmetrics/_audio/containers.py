"""What FFmpeg keeps to itself about WAV, FLAC and Ogg files: that they are cut short, or have lost a part."""

import os
import zlib
from typing import BinaryIO

TAGS = (b"ID3", b"id3", b"TAG", b"APETAGEX", b"LYRICS", b"LIST")
ID3V1_BYTES = 128
_UNKNOWN_SIZE = 2 * 10**9  # A program that writes to a pipe puts at least this.
_RIFF_HEADER, _OGG_HEADER = 8, 27
_STRAY_BYTES = 1024
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class DamageError(Exception):
    """Says what is wrong with a file, whose name the catcher adds."""


def wav_options(file: BinaryIO) -> dict[str, str]:
    """FFmpeg's options for a WAV file, or none for any other. One that is cut short is refused."""
    file.seek(0)
    header, size = file.read(12), os.fstat(file.fileno()).st_size
    if (header[:4], header[8:]) != (b"RIFF", b"WAVE"):
        return {}
    declared = _RIFF_HEADER + int.from_bytes(header[4:8], "little")
    if size + _RIFF_HEADER < declared < _UNKNOWN_SIZE:  # Some writers count the header twice.
        raise DamageError(f"it is cut short, at {size} bytes of {declared}")
    # A program that streams may declare only its first piece of audio.
    file.seek(declared)
    rest = file.read(_STRAY_BYTES)
    goes_on = len(rest) == _STRAY_BYTES and not rest.lstrip(b"\0").startswith(TAGS)
    return {"ignore_length": str(int(goes_on))}


def flac_frame_bytes(file: BinaryIO) -> int:
    """The bytes that a FLAC file's frames must fill, less room for a final tag. 0 for any other file."""
    file.seek(0)
    if file.read(4) != b"fLaC":
        return 0
    while len(header := file.read(4)) == 4:
        file.seek(int.from_bytes(header[1:], "big"), os.SEEK_CUR)
        if header[0] & 0x80:  # The last block of metadata.
            break
    return os.fstat(file.fileno()).st_size - file.tell() - ID3V1_BYTES


def check_ogg_pages(file: BinaryIO) -> None:
    """Refuse an Ogg file unless it is whole pages from end to end."""
    file.seek(0)
    while header := file.read(_OGG_HEADER):
        start = file.tell() - len(header)
        if not header.startswith(b"OggS") and (start == 0 or header.startswith(TAGS)):
            return
        sizes = file.read(header[-1])
        checksum, page = header[22:26], header[:22] + bytes(4) + header[26:] + sizes + file.read(sum(sizes))
        if not header.startswith(b"OggS") or _ogg_checksum(page) != checksum:
            raise DamageError(f"the Ogg page at byte {start} is cut short or fails its checksum")


def _ogg_checksum(page: bytes) -> bytes:
    """zlib's CRC, with every bit in the opposite order and nothing inverted."""
    mirrored = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return mirrored.to_bytes(4, "big").translate(_REVERSED_BITS)
