import copy
import math
from xml.etree import ElementTree

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from torch.optim import lr_scheduler as lr

from tb_lr_plugin import Recorder, load, preview
from tests.analysis.findings.loops import sgd, train
from tests.analysis.findings.plain import STEPS, by_hand, found, only
from tests.frameworks.torch.oracle import falls
from tests.server.test_routes import server


def test_a_torch_scheduler_is_left_as_it_was_and_then_does_as_planned():
    optimizer = sgd(0.1, 0.5)
    scheduler = lr.OneCycleLR(optimizer, [0.1, 0.5], total_steps=30)
    falls(optimizer, scheduler, 5)
    before = copy.deepcopy((scheduler.state_dict(), optimizer.state_dict()["param_groups"]))
    plan = preview(scheduler, 25)
    assert (scheduler.state_dict(), optimizer.state_dict()["param_groups"]) == before

    applied = []
    for _ in range(25):
        applied.append([group["lr"] for group in optimizer.param_groups])
        falls(optimizer, scheduler, 1)
    assert plan.steps.tolist() == list(range(6, 31))
    assert np.transpose([series.values for series in plan.groups.values()]).tolist() == applied
    assert plan.values.tolist() == plan.groups["default"].values.tolist()


def sgd_of_optax(schedule, steps, folder):
    """Returns the applied rates."""
    optimizer, weight, applied = optax.sgd(schedule), jnp.zeros(()), []
    state = optimizer.init(weight)
    with Recorder(folder) as recorder:
        recorder.watch(optimizer)
        for _ in range(steps):
            update, state = optimizer.update(jnp.ones(()), state, weight)
            recorder.step(state)
            applied.append(-float(update))
    return applied


def test_an_optax_schedule_does_as_planned(tmp_path):
    schedule = optax.warmup_cosine_decay_schedule(0, 0.1, 10, 40)
    plan = preview(schedule, 40, tmp_path)
    np.testing.assert_allclose(plan.values, sgd_of_optax(schedule, 40, tmp_path), atol=1e-7)
    assert not found(tmp_path)


@pytest.mark.parametrize(
    ("schedule", "code"),
    [
        (optax.cosine_decay_schedule(0.1, 4), "rate-zero"),
        (optax.warmup_cosine_decay_schedule(0, 0.1, 100, 400), "warmup-unfinished"),
        (optax.warmup_cosine_decay_schedule(0, 0.1, 4, 400), "decay-unfinished"),
        (optax.linear_schedule(0.1, 0, 400), "decay-unfinished"),
    ],
)
def test_a_mistake_shows_in_the_preview_and_warns_once_when_training_starts(
    tmp_path, schedule, code
):
    assert f"{code}: " in repr(preview(schedule, 20, tmp_path))
    only(tmp_path, code)
    with pytest.warns(UserWarning, match=f"{code} in the plan") as caught:
        sgd_of_optax(schedule, 20, tmp_path)
    assert len(caught) == 1
    only(tmp_path, code)


def test_a_function_is_given_the_count_of_finished_updates():
    plan = preview(lambda step: 1 if step < 2 else math.sqrt(step), np.int64(5))
    assert plan.steps.tolist() == [1, 2, 3, 4, 5]
    assert plan.values.tolist() == [1, 1, 2**0.5, 3**0.5, 2]


def test_an_object_that_keeps_state_is_left_as_it_was():
    class Halving:
        def __init__(self):
            self.given = [2.0]

        def __call__(self, step):
            self.given.append(self.given[-1] / 2)
            return self.given[-1]

    schedule = Halving()
    assert preview(schedule, 3).values.tolist() == [1, 0.5, 0.25]
    assert schedule.given == [2.0]


@pytest.mark.parametrize(
    ("schedule", "steps", "error", "cause"),
    [
        (lr.ReduceLROnPlateau(sgd()), 5, ValueError, "depends on the metric"),
        (optax.contrib.reduce_on_plateau(), 5, ValueError, "depends on the metric"),
        (sgd(), 5, TypeError, "not a SGD"),
        (lambda _: None, 5, TypeError, r"schedule\(0\) gave None"),
        (lambda _: 0.1, 0, ValueError, "1 or more"),
        (lambda _: 0.1, 2.5, TypeError, "whole number"),
    ],
)
def test_what_has_no_plan_raises_and_writes_nothing(tmp_path, schedule, steps, error, cause):
    with pytest.raises(error, match=cause):
        preview(schedule, steps, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_notebook_gets_a_chart_with_a_line_for_each_group():
    optimizer = sgd(0.1, 0.05)
    optimizer.param_groups[1]["name"] = "<b>head"
    plan = preview(lr.LinearLR(optimizer, 1, 0, 4999), 5000)
    chart = ElementTree.fromstring(plan._repr_svg_())
    first, second = (
        np.array([point.split(",") for point in line.get("points").split()], float)[:, 1]
        for line in chart.findall(".//{*}polyline")
    )
    assert first[-1] == second[-1]
    assert first[-1] - first[0] == pytest.approx(2 * (second[-1] - second[0]))
    assert {"<b>head", "0.1", "5,000"} <= set(chart.itertext())
    assert "In the plan, the rate of default fell from 0.1 to 0." in plan._repr_html_()


def test_a_preview_is_a_run_with_no_training_and_the_latest_one_counts(tmp_path):
    preview(lambda _: 0.5, 10, tmp_path / "plan")
    preview(lambda _: 0.25, 3, tmp_path / "plan")
    assert load(tmp_path).runs["plan"].learning_rates == {}
    get = server(tmp_path)
    (run,) = get("runs")["runs"]
    assert (run["steps"], run["story"]) == (0, "In the plan, the rate stayed at 0.25.")
    (line,) = get("curves", run="plan")["runs"][0]["plan"][0]["lines"]
    assert (line["x"], line["y"]) == ([1, 2, 3], [0.25] * 3)


def test_a_preview_into_a_trained_run_is_compared_with_it_and_changes_nothing_else(tmp_path):
    with Recorder(tmp_path, monitor="score", mode="max") as recorder:
        for epoch, score in enumerate([1, 3, 2], 1):
            recorder.step(lr=0.1)
            recorder.log_metrics({"score": score}, epoch=epoch)
            (tmp_path / "last.bin").write_text(str(epoch))
            recorder.log_checkpoint(tmp_path / "last.bin")
    preview(lambda _: 0.2, 3, tmp_path)
    best = load(tmp_path).best()
    assert (best.metric, best.epoch, best.checkpoint.status) == ("score", 2, "present")
    assert only(tmp_path, "off-plan").step == 1


def test_a_preview_holds_across_a_resume(tmp_path):
    preview(lambda _: 0.1, STEPS, tmp_path)
    train(tmp_path, None, last=5)
    train(tmp_path, None, optimizer=sgd(0.2), first=6)
    assert only(tmp_path, "off-plan").step == 101


def test_the_tab_gets_each_finding_with_its_place_on_the_axis(tmp_path):
    train(tmp_path / "a", lambda o: lr.PolynomialLR(o, 39))
    by_hand(tmp_path / "b", lambda _: 0.1)
    get = server(tmp_path)
    a, b = get("runs")["runs"]
    (finding,) = a["findings"]
    assert (finding["code"], finding["step"], finding["problem"]) == ("rate-zero", 40, True)
    assert b["findings"] == []
    assert get("curves", run="a", x="epoch")["runs"][0]["findings"] == [
        finding | {"x": 2, "about_metric": False}
    ]
