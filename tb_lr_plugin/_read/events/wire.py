"""Steps through a protobuf message's fields without reading their contents."""

from collections.abc import Iterator
from typing import NamedTuple

from tb_lr_plugin._storage.scan import ReadAt

#: A message with more fields is refused, since stepping through them is slow. Chosen by eye.
MAX_FIELDS = 100_000

# A key is a field's number, times eight, plus its wire type.
WALL_TIME, STEP, SUMMARY = 0x09, 0x10, 0x2A
VALUE = 0x0A
TAG, SIMPLE_VALUE, TENSOR, METADATA = 0x0A, 0x15, 0x42, 0x4A
DTYPE, SHAPE, CONTENT, FLOAT_VAL, DOUBLE_VAL = 0x08, 0x12, 0x22, 0x2A, 0x32

MALFORMED = "it is not an Event message"


class Field(NamedTuple):
    """The key and the position of one field of a protobuf message."""

    key: int
    #: Where its content begins and ends. The key and any length come before that.
    start: int
    end: int

    @property
    def size(self) -> int:
        """The length of the field's content in bytes."""
        return self.end - self.start


def fields(read: ReadAt, start: int, end: int) -> Iterator[Field]:
    """Yields the fields of the message between two offsets.

    Raises ValueError if it is malformed.
    """
    for _ in range(MAX_FIELDS + 1):
        if start == end:
            return
        head = read(start, min(20, end - start))
        key, used = _varint(head, 0)
        if key & 7 == 0:
            size = _varint(head, used)[1] - used
        elif key & 7 == 2:
            size, used = _varint(head, used)
        elif key & 7 in (1, 5):
            size = 8 if key & 7 == 1 else 4
        else:
            raise ValueError(MALFORMED)
        field = Field(key, start + used, start + used + size)
        if field.end > end:
            raise ValueError(MALFORMED)
        yield field
        start = field.end
    raise ValueError(f"it has more than {MAX_FIELDS:,} fields")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Decodes the variable-length integer at a position. Returns it, and the position after it."""
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError(MALFORMED)
