"""Reads the chunks of format version 1: one group's steps and rates, as two blobs."""

import struct

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._format.fields import MAX_STEP

MAX_POINTS = 65_536

_STEP_RUNS = np.dtype([("value", "<i8"), ("count", "<u4")])
_VALUE_RUNS = np.dtype([("value", "<u8"), ("count", "<u4")])
_TWO_RUNS = struct.Struct("<qIqI")


def decode(
    step_blob: bytes, value_blob: bytes, runs: bool
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Returns the steps and the rates in a chunk's blobs. With `runs`, rates are run-length coded.

    Raises ValueError unless the blobs hold equally many points, at rising steps.
    """
    steps = _decode_steps(step_blob)
    values = (
        _from_runs(value_blob, _VALUE_RUNS) if runs else np.frombuffer(value_blob, "<u8")
    ).view("<f8")
    if len(values) != len(steps):
        raise ValueError(f"a chunk has {len(steps)} steps but {len(values)} rates")
    return steps, values


def _decode_steps(blob: bytes) -> NDArray[np.int64]:
    """Returns the steps from their run-length coded differences. Raises ValueError if invalid."""
    if len(blob) == _TWO_RUNS.size:  # Nearly always: a first step, and then every one.
        first, once, stride, more = _TWO_RUNS.unpack(blob)
        if once == stride == 1 and more < MAX_POINTS and 0 <= first <= MAX_STEP - more:
            return np.arange(first, first + more + 1, dtype=np.int64)
    differences = _from_runs(blob, _STEP_RUNS)
    if differences[0] < 0 or differences[1:].min(initial=1) < 1:
        raise ValueError("a chunk's steps do not rise")
    steps = np.cumsum(differences, dtype=np.int64)
    # The first sum cannot overflow, and the second does not round.
    if differences.sum(dtype=np.float64) > MAX_STEP or steps[-1] > MAX_STEP:
        raise ValueError(f"a chunk's steps exceed {MAX_STEP}")
    return steps


def _from_runs(blob: bytes, layout: np.dtype[np.void]) -> NDArray[np.int64]:
    """Expands a blob of (value, count) pairs into the repeated values."""
    runs = np.frombuffer(blob, layout)
    total = int(runs["count"].sum(dtype=np.uint64))
    if not 0 < total <= MAX_POINTS:
        raise ValueError(f"a chunk has {total} points, where 1 to {MAX_POINTS} are allowed")
    return np.repeat(runs["value"], runs["count"])
