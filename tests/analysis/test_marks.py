import math

import pytest

from tb_lr_plugin._analysis.marks import format_rate, marks
from tests.logs import only_run, record


def marked(log_dir):
    return [(mark.kind, mark.step) for mark in marks(only_run(log_dir)._data)]


def test_resumes_restarts_drops_and_non_finite_values(tmp_path):
    record(tmp_path, [1.0])
    record(tmp_path, [1.0, 1.0, math.nan, math.nan])
    record(tmp_path, [1.0, 1.0], first_epoch=3, rate=lambda epoch: 0.1 if epoch == 3 else 0.01)
    assert marked(tmp_path) == [("restart", 0), ("non-finite", 30), ("resume", 20), ("drop", 31)]


def test_a_long_staircase_is_not_marked_stair_by_stair(tmp_path):
    record(tmp_path, [1.0] * 20, rate=lambda epoch: 0.5**epoch)
    assert marked(tmp_path) == []


@pytest.mark.parametrize(
    ("rate", "text"),
    [(4.7e-5, "4.7e-5"), (1e-3, "1e-3"), (0.01, "0.01"), (0, "0"), (9.999e-4, "1e-3")],
)
def test_a_small_rate_never_reads_as_zero(rate, text):
    assert format_rate(rate) == text
