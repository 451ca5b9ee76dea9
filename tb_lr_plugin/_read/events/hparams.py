"""Reads the settings that Keras, PyTorch and Lightning log for TensorBoard's HParams plugin."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2

from tb_lr_plugin._format.records import Setting
from tb_lr_plugin._read.events.scanner import Block

if TYPE_CHECKING:
    from google.protobuf.struct_pb2 import Value

TAG = "_hparams_/session_start_info"
#: A larger record of settings is left unread. Chosen by eye.
MAX_RECORD = 1 << 20

_TAG_BYTES = TAG.encode()
#: The tag comes this early in its record, after the time and the step.
_HEAD = 128


def in_block(block: Block) -> dict[str, Setting]:
    """Returns the hyperparameters in a block's records. A damaged record gives none."""
    found: dict[str, Setting] = {}
    for index in _candidates(block):
        start, length = int(block.starts[index]), int(block.lengths[index])
        tagged = length <= MAX_RECORD and _TAG_BYTES in block.read(start, min(length, _HEAD))
        if tagged and (data := block.data(start, length)):
            found.update(_parse(data))
    return found


def _candidates(block: Block) -> Iterator[int]:
    """Yields the index of each record with the HParams tag, and of the last, which may be cut."""
    last, at = len(block.starts) - 1, -1
    while (at := block.buffer.find(_TAG_BYTES, at + 1)) >= 0:
        if 0 <= (index := int(block.starts.searchsorted(at)) - 1) < last:
            yield index
    if last >= 0:
        yield last


def _parse(data: bytes) -> dict[str, Setting]:
    """Returns the hyperparameters in a serialized Event, and none if it is malformed."""
    # Most logs have no settings, and need not wait for this import.
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    try:
        sessions = [
            HParamsPluginData.FromString(value.metadata.plugin_data.content).session_start_info
            for value in event_pb2.Event.FromString(data).summary.value
            if value.tag == TAG
        ]
    except (DecodeError, UnicodeDecodeError):
        return {}
    # A protobuf map has no order.
    return {name: _plain(each.hparams[name]) for each in sessions for name in sorted(each.hparams)}


def _plain(value: Value) -> Setting:
    """Converts a protobuf `Value` to a number, a text, a bool or None."""
    kind = value.WhichOneof("kind")
    if kind == "number_value":
        number: float = value.number_value
        if not math.isfinite(number):
            return str(number)
        # The plugin stores a batch size of 32 as 32.0.
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return getattr(value, kind) if kind in ("string_value", "bool_value") else None
