"""The warning during training."""

import math

import numpy as np
import pytest

from tb_lr_plugin._analysis.outcome.alarm import BlowUpAlarm


def warnings_of(values, size, name="loss", alarm=None):
    """What the alarm says when it is given one value for each step, `size` at a time."""
    alarm, steps = alarm or BlowUpAlarm(), np.arange(1, len(values) + 1)
    said = (
        alarm.see(name, steps[at : at + size], values[at : at + size])
        for at in range(0, len(values), size)
    )
    return list(filter(None, said))


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("bad", [1e6, math.inf, math.nan])
def test_a_blow_up_warns_once_with_its_step(bad, size):
    (warning,) = warnings_of([2.3] * 30 + [bad] * 100, size)
    assert "began at 2.3, blew up at step 31 " in warning


@pytest.mark.parametrize("size", [1, 7])
@pytest.mark.parametrize(
    "values",
    [
        [2.3, *[900] * 10, *[1.0] * 50],
        [2.3, math.nan] * 50,
        [1e-6, *[0.5] * 50],
        [-3.0, *[-900] * 50],
    ],
    ids=["a spike", "bad batches", "a lucky first batch", "a negative loss"],
)
def test_what_a_run_may_survive_is_silent(values, size):
    assert warnings_of(values, size) == []


def test_only_an_overall_loss_counts_and_an_agents_may_grow():
    growing = [1.0, *[1e4] * 50]
    assert warnings_of(growing, 1, "grad_norm") == warnings_of(growing, 1, "g_loss") == []
    alarm = BlowUpAlarm()
    alarm.see("episode_reward", [1], [3.0])
    assert warnings_of(growing, 1, alarm=alarm) == []
