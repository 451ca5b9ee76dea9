"""Parses the scalars of one third-party event with protobuf. Tests hold `bulk` equal to this."""

from __future__ import annotations

import struct
from typing import NamedTuple, TypeVar

from google.protobuf.message import DecodeError, Message
from tensorboard.compat.proto import event_pb2, summary_pb2, types_pb2

from tb_lr_plugin._read.events import wire
from tb_lr_plugin._storage.scan import ReadAt

_M = TypeVar("_M", bound=Message)

#: No summary value of more bytes is a scalar, so none is read.
MAX_VALUE = 8 << 10

#: For each type: its layout in `tensor_content`, and the field that holds it otherwise.
_NUMBERS = {
    types_pb2.DT_FLOAT: ("<f", "float_val"),
    types_pb2.DT_DOUBLE: ("<d", "double_val"),
    types_pb2.DT_HALF: ("<e", "half_val"),
    types_pb2.DT_INT32: ("<i", "int_val"),
    types_pb2.DT_INT64: ("<q", "int64_val"),
}


class Scalar(NamedTuple):
    """One logged value, with its tag, step and wall time."""

    tag: str
    step: int
    value: float
    time: float


def parse(data: bytes) -> list[Scalar]:
    """Returns the scalars in a serialized Event. Raises ValueError if the bytes are no Event."""
    event = _message(event_pb2.Event, data)
    return [
        Scalar(value.tag, event.step, number, event.wall_time)
        for value in event.summary.value
        if (number := _number(value)) is not None
    ]


def parse_large(read: ReadAt, start: int, length: int) -> list[Scalar]:
    """Returns the scalars of a large record, without reading its images or histograms.

    TensorFlow 1 puts those in one event with scalars.
    """
    clock: dict[int, bytes] = {}
    found = []
    for field in wire.fields(read, start, start + length):
        if field.key in (wire.WALL_TIME, wire.STEP):
            clock[field.key] = bytes([field.key]) + read(field.start, field.size)
        elif field.key == wire.SUMMARY:
            for inner in wire.fields(read, field.start, field.end):
                if inner.key == wire.VALUE and inner.size <= MAX_VALUE:
                    value = _message(summary_pb2.Summary.Value, read(inner.start, inner.size))
                    if (number := _number(value)) is not None:
                        found.append((value.tag, number))
    if not found:
        return []
    event = _message(event_pb2.Event, b"".join(clock.values()))
    return [Scalar(tag, event.step, number, event.wall_time) for tag, number in found]


def _message(kind: type[_M], data: bytes) -> _M:
    """Parses bytes as a protobuf message of this class. Raises ValueError."""
    try:
        return kind.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise ValueError(wire.MALFORMED) from error


def _number(value: summary_pb2.Summary.Value) -> float | None:
    """Returns the number in a `Summary.Value`, or None if it is no scalar."""
    kind = value.WhichOneof("value")
    if kind == "simple_value":
        return float(value.simple_value)
    if kind != "tensor" or value.metadata.plugin_data.plugin_name not in ("", "scalars"):
        return None
    tensor = value.tensor
    if tensor.dtype not in _NUMBERS or any(dim.size != 1 for dim in tensor.tensor_shape.dim):
        return None
    layout, field = _NUMBERS[tensor.dtype]
    content = tensor.tensor_content
    if not content and len(listed := getattr(tensor, field)) == 1:
        if field != "half_val":
            return float(listed[0])
        content = struct.pack("<H", listed[0] & 0xFFFF)
    if len(content) != struct.calcsize(layout):
        return None
    return float(struct.unpack(layout, content)[0])
