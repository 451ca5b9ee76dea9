"""Turns an answer into bytes: JSON, or JSON with its columns of numbers kept binary.

A line's columns stay NumPy arrays until they are encoded here. frontend/src/data/columns.ts reads
the binary form.
"""

import json
import struct
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]


def to_json(body: object, column: Callable[[Column], object] = np.ndarray.tolist) -> bytes:
    """Encodes a response as JSON, in which a float that is not finite is null.

    `column` gives what stands in the place of each NumPy array.
    """
    try:
        return msgspec.json.encode(body, enc_hook=column)
    except UnicodeEncodeError:  # A file name that is not UTF-8.
        text = json.dumps(msgspec.to_builtins(body, enc_hook=column))
        return json.dumps(json.loads(text, parse_constant=lambda _: None)).encode()


def to_columns(body: object) -> bytes:
    """Encodes a response in binary: a count, its arrays' numbers, and JSON that refers to them.

    The count and the numbers are little-endian float64. In the place of each array, the JSON has
    the start and the end of its numbers.
    """
    columns: list[Column] = []
    count = 0

    def set_aside(column: Column) -> tuple[int, int]:
        nonlocal count
        columns.append(np.ascontiguousarray(column, "<f8"))
        count += len(column)
        return count - len(column), count

    text = to_json(body, set_aside)
    return b"".join([struct.pack("<d", count), *(column.data for column in columns), text])
