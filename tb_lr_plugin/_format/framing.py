"""TFRecord framing: length, checksum of the length, data, checksum of the data."""

import struct
from collections.abc import Iterator
from typing import IO

import google_crc32c

HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")
#: A larger record in a file of ours is taken for damage, and is not read into memory.
MAX_OWN_RECORD = 64 << 20
#: What TFRecord adds to a checksum after rotating it.
MASK_OFFSET = 0xA282EAD8


def masked_crc(data: bytes) -> int:
    """Returns the CRC-32C of some bytes, in the rotated form that TFRecord stores."""
    crc: int = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + MASK_OFFSET) & 0xFFFFFFFF


def frame(data: bytes) -> bytes:
    """Returns the bytes as one TFRecord, with their length and both checksums."""
    length = struct.pack("<Q", len(data))
    return b"".join((length, FOOTER.pack(masked_crc(length)), data, FOOTER.pack(masked_crc(data))))


def intact_records(file: IO[bytes]) -> Iterator[bytes]:
    """Yields the records whose checksums hold, up to the first damaged length or the torn tail."""
    while len(header := file.read(HEADER.size)) == HEADER.size:
        length, checksum = HEADER.unpack(header)
        if checksum != masked_crc(header[:8]) or length > MAX_OWN_RECORD:
            return
        data = file.read(length)
        if file.read(FOOTER.size) == FOOTER.pack(masked_crc(data)):
            yield data
