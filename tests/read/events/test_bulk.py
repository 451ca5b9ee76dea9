"""The fast path is taken where it should be. test_fuzz.py holds it equal to protobuf."""

from unittest import mock

import numpy as np
import pytest

from tb_lr_plugin._format.framing import frame
from tb_lr_plugin._read.events import scalars, scanner
from tests.read.logs import event, framed, opened


@pytest.mark.parametrize("tensor", [False, True])
def test_a_long_log_is_read_exactly_with_hardly_any_parsing(tmp_path, tensor):
    tags = ["loss_a", "loss_b", "val_loss"]
    (tmp_path / "events.out.tfevents.1").write_bytes(
        b"".join(
            frame(event(tag, step + index / 4, step, tensor=tensor).SerializeToString())
            for step in range(1, 20_001)
            for index, tag in enumerate(tags)
        )
    )
    with mock.patch.object(scalars, "parse", wraps=scalars.parse) as parse:
        run = opened(tmp_path).runs()["."]
    assert parse.call_count < 100
    for index, tag in enumerate(tags):
        assert run.metric(tag).steps.tolist() == list(range(1, 20_001))
        assert run.metric(tag).values.tolist() == [step + index / 4 for step in range(1, 20_001)]


def test_two_equal_corruptions_do_not_cancel_in_the_joint_checksum(tmp_path):
    records = [
        bytearray(frame(event("val_loss", 1.0, step).SerializeToString()))
        for step in range(200, 500)
    ]
    for index in (100, 101):
        records[index][-5] ^= 0x7F
    (tmp_path / "events.out.tfevents.1").write_bytes(b"".join(records))
    directory = opened(tmp_path)
    assert directory.runs()["."].metric("val_loss").values.tolist() == [1.0] * 298
    assert len(directory.problems) == 2


def test_one_checksum_over_a_block_sees_any_flipped_bit_of_data_or_footer():
    datas = [b"first", b"", b"x", bytes(range(40)), bytes(9)]
    buffer, lengths = b"".join(map(framed, datas)), np.array(list(map(len, datas)))
    starts = (lengths + 16).cumsum() - lengths - 4
    assert scanner.all_intact(buffer, starts, lengths)
    for start, length in zip(starts, lengths, strict=True):
        for bit in range(8 * start, 8 * (start + length + 4)):
            damaged = bytearray(buffer)
            damaged[bit // 8] ^= 1 << bit % 8
            assert not scanner.all_intact(bytes(damaged), starts, lengths)
