import contextlib
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

from tb_lr_plugin._format import chunks, chunks_v1, events, framing


def encoded(steps, columns):
    for header, blob in chunks.encode(np.array(steps), columns, None):
        yield events.encode(events.Entry(header, 0, 1.5, (blob,)))


def steps_of(chunk, rows):
    layout, first, last, stride, *_ = chunk
    if layout.header.uneven:
        return np.frombuffer(rows, layout.row)["step"]
    return np.arange(first, last + 1, stride)


@given(
    st.lists(
        st.tuples(st.integers(1, 2**40), st.floats(allow_nan=False), st.integers(1, 40)),
        min_size=1,
        max_size=20,
    ),
    st.text(max_size=200),
)
def test_a_chunk_keeps_every_bit(runs, name):
    gaps, rates, counts = zip(*runs, strict=True)
    steps, values = np.cumsum(np.repeat(gaps, counts)), np.repeat(rates, counts)
    columns = {("rates", name): values, ("metrics", name): -values}
    parser = chunks.Parser()
    (data,) = encoded(steps, columns)
    for chunk in (parser.parse(data), parser.parse(data)):  # By protobuf, and then without it.
        layout, *_, count, start, end = chunk
        assert steps_of(chunk, data[start:end]).tolist() == steps.tolist()
        for key, column in columns.items():
            assert layout.values(key, data[start:end], count).tobytes() == column.tobytes()


@pytest.mark.parametrize(("value", "size"), [(0.1, 8), (float(np.float32(0.1)), 4), (np.nan, 4)])
def test_a_value_takes_no_more_bytes_than_it_has(value, size):
    (data,) = encoded([1, 2], {("metrics", "loss"): np.array([value, 2 * value])})
    *_, start, end = chunks.Parser().parse(data)
    assert end - start == 2 * size


@pytest.mark.parametrize("steps", [[-1, 0], [2**53, 2**53 + 1], [3, 1, 2], [1, 1]])
def test_steps_that_no_run_can_have_are_refused(steps):
    (data,) = encoded(steps, {("rates", "a"): np.arange(float(len(steps)))})
    with pytest.raises(ValueError, match="a chunk"):
        chunks.Parser().parse(data)


@given(st.integers(0, 10**6), st.integers(1, 255))
def test_a_chunk_with_a_wrong_byte_is_refused_or_stays_within_its_event(place, change):
    (data,) = encoded([1, 2, 3], {("rates", "a"): np.array([0.1, 0.2, 0.3])})
    (parser := chunks.Parser()).parse(data)
    wrong = bytearray(data)
    wrong[place % len(data)] ^= change
    with contextlib.suppress(ValueError):
        if chunk := parser.parse(bytes(wrong)):
            *_, count, start, end = chunk
            assert 0 <= start <= end < len(data)
            assert len(steps_of(chunk, b"")) == count == 3


@pytest.mark.parametrize(("first", "count"), [(-1, 3), (2**53, 3), (1, 65_537)])
def test_in_version_1_consecutive_steps_have_the_same_limits_as_others(first, count):
    blob = struct.pack("<qIqI", first, 1, 1, count - 1)
    with pytest.raises(ValueError, match="a chunk"):
        chunks_v1.decode(blob, bytes(8 * count), runs=False)


def test_a_chunk_that_claims_billions_of_points_is_refused_before_it_is_unpacked():
    with pytest.raises(ValueError, match="4294967295 points"):
        chunks_v1.decode((1).to_bytes(8, "little") + b"\xff" * 4, b"", runs=False)


@given(st.binary(max_size=200))
def test_the_checksum_is_tensorboards(data):
    assert framing.masked_crc(data) == masked_crc32c(data)
