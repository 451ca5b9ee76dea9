import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

from tb_lr_plugin._format import chunks, framing


@given(
    st.lists(
        st.tuples(st.integers(1, 2**40), st.floats(), st.integers(1, 40)), min_size=1, max_size=20
    )
)
def test_a_chunk_keeps_every_bit(runs):
    gaps, rates, counts = zip(*runs, strict=True)
    steps, values = np.cumsum(np.repeat(gaps, counts)), np.repeat(rates, counts)
    blob, coded = chunks.encode_values(values)
    found_steps, found_values = chunks.decode(chunks.encode_steps(steps), blob, coded)
    assert (found_steps.tolist(), found_values.tobytes()) == (steps.tolist(), values.tobytes())
    assert len(blob) <= values.nbytes


@pytest.mark.parametrize(("first", "count"), [(-1, 3), (2**53, 3), (1, 65_537)])
def test_consecutive_steps_have_the_same_limits_as_others(first, count):
    blob = chunks.encode_steps(np.arange(first, first + count))
    with pytest.raises(ValueError, match="a chunk"):
        chunks.decode(blob, bytes(8 * count), runs=False)


def test_a_chunk_that_claims_billions_of_points_is_refused_before_it_is_unpacked():
    with pytest.raises(ValueError, match="4294967295 points"):
        chunks.decode((1).to_bytes(8, "little") + b"\xff" * 4, b"", runs=False)


@given(st.binary(max_size=200))
def test_the_checksum_is_tensorboards(data):
    assert framing.masked_crc(data) == masked_crc32c(data)
