import math
import random

import numpy as np
import pytest

from tb_lr_plugin._analysis.model import Readings, RunData, Segment
from tb_lr_plugin._server import curves

noise = random.Random(0)
LOSSES = {step: noise.random() for step in range(1, 6001)} | {2000: math.nan}


def attempt(number, start, end):
    def readings(points):
        return Readings(
            np.array([*points]), np.array([*points.values()]), np.full(len(points), np.nan)
        )

    metrics = {
        "batch_loss": readings({step: LOSSES[step] for step in range(start + 1, end + 1)}),
        "loss": readings({end: 9.0}),
        "val_loss": readings({end: 1 / end}),
    }
    return Segment(number, start, end, metrics=metrics)


@pytest.mark.parametrize("weight", [0.6, 0.999])
@pytest.mark.parametrize("window", [{}, {"low": 3001, "high": 3012}])
def test_smoothing_is_of_every_raw_point_and_carries_over_a_resume(weight, window):
    expected, total, count = {2000: math.nan}, 0.0, 0.0
    for step, loss in LOSSES.items():
        if step != 2000:
            total, count = total * weight + loss, count * weight + 1
            expected[step] = total / count

    run = RunData("run", (attempt(0, 0, 3000), attempt(1, 3000, 6000)))
    drawn = curves.of_run(run, curves.View("val_loss", "min", width=20, smoothing=weight, **window))
    (line,) = drawn.smoothed
    assert 10 < len(line.y) < 200
    assert line.y == pytest.approx([expected[step] for step in line.step], rel=1e-9, nan_ok=True)
    assert drawn.twin.name == "batch_loss"
    assert list(drawn.metric[0].y) == [1 / 3000, 1 / 6000]
