"""Turns records into TensorBoard's `Event` messages, and back."""

import json
import math
from collections.abc import Mapping
from functools import cache

import msgspec
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2, types_pb2

from tb_lr_plugin._format.fields import MAX_STEP
from tb_lr_plugin._format.records import KINDS, PLUGIN_NAME, VERSION, Record

TAG_PREFIX = f"{PLUGIN_NAME}/"
MAX_NESTING = 64

_TAGS = {kind: TAG_PREFIX + name for name, kind in KINDS.items()}
_MARK = PLUGIN_NAME.encode()
#: The metadata, which protobuf puts last in each of our events.
ENDING = b"J\x0c\n\n\n\x08" + _MARK
_OPENING = b'{"version":%d,' % VERSION
_FLOAT32_MAX = 3.4028234e38


class NewerVersionError(ValueError):
    """The record was written by a later release."""


class Entry(msgspec.Struct, frozen=True, gc=False):
    """A log record, with the step, the time and the binary data of its TensorBoard event."""

    record: Record
    step: int
    wall_time: float
    blobs: tuple[bytes, ...] = ()


def file_version(wall_time: float) -> bytes:
    """Returns the serialized event that every event file begins with."""
    data: bytes = event_pb2.Event(
        wall_time=wall_time, file_version="brain.Event:2"
    ).SerializeToString()
    return data


def encode(entry: Entry) -> bytes:
    """Returns a record as a serialized `Event` message."""
    event = event_pb2.Event(wall_time=entry.wall_time, step=entry.step)
    value = event.summary.value.add(tag=_TAGS[type(entry.record)])
    # With no data class, TensorBoard's own loaders do not hold these tensors in memory.
    value.metadata.plugin_data.plugin_name = PLUGIN_NAME
    fields = {"version": VERSION, **msgspec.to_builtins(entry.record)}
    value.tensor.dtype = types_pb2.DT_STRING
    value.tensor.tensor_shape.dim.add(size=1 + len(entry.blobs))
    value.tensor.string_val.append(json.dumps(fields, separators=(",", ":")).encode())
    value.tensor.string_val.extend(entry.blobs)
    data: bytes = event.SerializeToString()
    return data


def encode_scalars(scalars: Mapping[str, float], step: int, wall_time: float) -> bytes:
    """Returns a serialized event of plain scalars, for a TensorBoard without the plugin."""
    event = event_pb2.Event(wall_time=wall_time, step=step)
    for tag, value in scalars.items():
        too_big = abs(value) > _FLOAT32_MAX
        event.summary.value.add(tag=tag, simple_value=value * math.inf if too_big else value)
    data: bytes = event.SerializeToString()
    return data


def may_be_ours(data: bytes) -> bool:
    """Whether a serialized event may hold a record. It rules out plain scalars without parsing."""
    return _MARK in data


def decode(data: bytes) -> Entry | None:
    """Returns the record in a serialized event, or None if that is not ours or of an unknown kind.

    Raises ValueError, with the cause, for one that is malformed or of a newer version.
    """
    try:
        event = event_pb2.Event.FromString(data)
    except DecodeError as error:
        raise ValueError("it is not an Event message") from error
    values = event.summary.value
    if len(values) != 1:
        return None
    value = values[0]
    if value.metadata.plugin_data.plugin_name != PLUGIN_NAME:
        return None
    text, *blobs = value.tensor.string_val[:] or [b""]
    kind = KINDS.get(value.tag.removeprefix(TAG_PREFIX))
    record = _as_written(text, kind) if kind else None
    fields = _parse(text) if record is None else None
    if kind is None:
        return None
    step, wall_time = event.step, event.wall_time
    if not 0 <= step <= MAX_STEP or not math.isfinite(wall_time):
        raise ValueError("its step or its time is out of range")
    try:
        return Entry(record or msgspec.convert(fields, kind), step, wall_time, tuple(blobs))
    except (msgspec.ValidationError, OverflowError) as error:
        raise ValueError(f"{value.tag}: {error}") from error


def _as_written(text: bytes, kind: type[Record]) -> Record | None:
    """Decodes a record in one pass, if it is just as this release writes it. Else returns None."""
    if not text.startswith(_OPENING) or text.count(b"[") + text.count(b"{") > MAX_NESTING:
        return None
    try:
        return _decoder(kind).decode(text)
    except (ValueError, msgspec.DecodeError):
        return None


@cache
def _decoder(kind: type[Record]) -> "msgspec.json.Decoder[Record]":
    """Returns the cached JSON decoder for one type of record."""
    return msgspec.json.Decoder(kind)


def _parse(text: bytes) -> dict[str, object]:
    """Returns a record's JSON fields. Raises ValueError for a wrong version or deep nesting."""
    too_deep = f"it is nested more than {MAX_NESTING} deep"
    try:
        fields = _loads(text)
    except RecursionError:
        raise ValueError(too_deep) from None
    version = fields.get("version") if isinstance(fields, dict) else None
    if not isinstance(fields, dict) or not isinstance(version, int) or version < 1:
        raise ValueError("it has no format version")
    if version > VERSION:
        raise NewerVersionError(
            f"it has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade tb_lr_plugin"
        )
    if text.count(b"[") + text.count(b"{") > MAX_NESTING and _depth(fields) > MAX_NESTING:
        raise ValueError(too_deep)
    return fields


def _loads(text: bytes) -> object:
    """Parses JSON with msgspec, or with the standard library where msgspec refuses it."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, msgspec.DecodeError):
        # It is much faster, but refuses NaN and file names that are not UTF-8.
        return json.loads(text)


def _depth(fields: object) -> int:
    """Returns how deeply lists and dicts are nested in parsed JSON."""
    depth, level = 0, [fields]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [
            child
            for item in level
            if isinstance(item, dict | list)
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    return depth
