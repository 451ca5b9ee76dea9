"""Steps, epochs and attempts of third-party logs."""

import pytest

from tb_lr_plugin import load
from tests.read.logs import LOSSES, Log, by_epoch, notes, only_run


def loop(log, losses=LOSSES, first_step=0, first_epoch=0, done=0):
    """Four updates an epoch. The rate is logged by step, and the validation loss by epoch."""
    for epoch, loss in enumerate(losses, done):
        for step in range(epoch * 4, epoch * 4 + 4):
            log.add(step + first_step, {"lr": step + 1})
        log.add(epoch + first_epoch, {"val_loss": loss})
    return log


def shape(run):
    return [(part.attempt, part.start, part.end, part.abandoned) for part in run.segments]


@pytest.mark.parametrize("first_step", [0, 1])
@pytest.mark.parametrize("first_epoch", [0, 1])
def test_wall_time_aligns_epochs_with_steps(tmp_path, first_step, first_epoch):
    loop(Log(tmp_path), first_step=first_step, first_epoch=first_epoch)
    run = load(tmp_path).runs["."]
    rates = run.learning_rates["lr"]
    assert rates.steps.tolist() == rates.values.tolist() == list(range(1, 21))
    assert run.metrics["val_loss"].steps.tolist() == [4, 8, 12, 16, 20]
    assert (run.best().step, run.best().epoch) == (12, 3)
    assert "wall time" in notes(tmp_path)


@pytest.mark.parametrize("epochs", [1, 2])
def test_a_run_is_aligned_from_its_first_epoch(tmp_path, epochs):
    loop(Log(tmp_path), LOSSES[:epochs])
    best = load(tmp_path).best()
    assert (best.step, best.epoch) == (4 * epochs, epochs)


def test_a_validation_before_training_is_epoch_0(tmp_path):
    loop(Log(tmp_path).add(0, {"val_loss": 9.0}), first_epoch=1)
    logs = load(tmp_path)
    assert (logs.best().step, logs.best().epoch) == (12, 3)
    assert (logs.best(mode="max").step, logs.best(mode="max").epoch) == (0, 0)


@pytest.mark.parametrize("tick", [0, 10], ids=["one time for all", "one tag after the other"])
def test_what_nothing_aligns_gets_separate_axes(tmp_path, tick):
    log = Log(tmp_path, tick=tick)
    for step in range(20):
        log.add(step, {"lr": 0.1})
    for epoch, loss in enumerate(LOSSES):
        log.add(epoch, {"val_loss": loss})
    run = only_run(tmp_path)
    assert run.separate_axes == ("epoch", "step")
    assert "separate axes" in notes(tmp_path)
    assert load(tmp_path).best().epoch == 3


def test_an_epoch_scalar_aligns_where_time_does_not(tmp_path):
    log = Log(tmp_path, tick=0)
    for step in range(20):
        log.add(step, {"lr": 0.1, "epoch": step // 4})
    for epoch, loss in enumerate(LOSSES):
        log.add(epoch, {"val_loss": loss})
    assert only_run(tmp_path).separate_axes is None
    assert (load(tmp_path).best().step, load(tmp_path).best().epoch) == (12, 3)


@pytest.mark.parametrize("logged_after", [0, 1], ids=["in the loop", "after counting up"])
def test_a_validation_by_step_sits_at_the_completed_updates(tmp_path, logged_after):
    log = Log(tmp_path)
    for step in range(20):
        log.add(step, {"lr": 0.1})
        if step % 4 == 3:
            log.add(step + logged_after, {"val_loss": LOSSES[step // 4]})
    assert (load(tmp_path).best().step, load(tmp_path).best().epoch) == (12, None)


def test_a_rate_by_epoch_joins_a_validation_by_step(tmp_path):
    log = Log(tmp_path)
    for epoch, loss in enumerate(LOSSES, 1):
        log.add(epoch * 100, {"val_loss": loss}).add(epoch, {"lr": epoch})
    rates = load(tmp_path).runs["."].learning_rates["lr"]
    assert rates.steps.tolist() == [100 * rate for rate in rates.values]


def test_a_step_that_counts_batches_within_the_epoch_is_no_restart(tmp_path):
    log = Log(tmp_path)
    for epoch, loss in enumerate(LOSSES):
        for batch in range(4):
            log.add(batch, {"lr": 0.1})
        log.add(epoch, {"val_loss": loss})
    assert shape(only_run(tmp_path)) == [(0, 0, 20, False)]
    assert load(tmp_path).best().step == 12


def test_a_tag_that_is_logged_by_step_and_by_epoch_is_no_restart(tmp_path):
    log = Log(tmp_path)
    for epoch, loss in enumerate(LOSSES):
        for step in range(epoch * 4, epoch * 4 + 4):
            log.add(step, {"lr": 0.1, "loss": 1.0})
        log.add(epoch, {"loss": 1.0, "val_loss": loss})
    run = load(tmp_path).runs["."]
    assert run.metrics["val_loss"].steps.tolist() == [4, 8, 12, 16, 20]
    assert len(run.learning_rates["lr"]) == 20


@pytest.mark.parametrize("new_file", [False, True])
def test_a_restart_is_a_side_branch_that_can_hold_the_best(tmp_path, new_file):
    log = loop(Log(tmp_path))
    loop(log.again() if new_file else log, [0.75, 0.5])
    assert shape(only_run(tmp_path)) == [(0, 0, 20, True), (1, 0, 8, False)]
    run = load(tmp_path).runs["."]
    assert run.metrics["val_loss"].values.tolist() == [0.75, 0.5]
    assert (run.best().value, run.best().step) == (0.125, 12)


def test_a_resume_keeps_what_led_to_it(tmp_path):
    loop(loop(Log(tmp_path)).again(), [0.0625, 1.0], done=3)
    assert shape(only_run(tmp_path)) == [(0, 0, 12, False), (0, 12, 20, True), (1, 12, 20, False)]
    run = load(tmp_path).runs["."]
    assert run.learning_rates["lr"].steps.tolist() == list(range(1, 21))
    assert run.metrics["val_loss"].values.tolist() == [*LOSSES[:3], 0.0625, 1.0]
    assert (run.best().step, run.best().epoch) == (16, 4)


def test_a_restart_after_one_epoch_is_seen_though_no_step_goes_back(tmp_path):
    by_epoch(by_epoch(tmp_path, [0.0625]).again())
    assert shape(only_run(tmp_path)) == [(0, 0, 1, True), (1, 0, 5, False)]


def test_an_attempt_that_died_before_validating_takes_none_from_the_next(tmp_path):
    log = Log(tmp_path).add(0, {"lr": 1}).add(1, {"lr": 2})
    loop(log.again())
    assert shape(only_run(tmp_path)) == [(0, 0, 2, True), (1, 0, 20, False)]
    assert load(tmp_path).runs["."].metrics["val_loss"].values.tolist() == LOSSES


def test_a_later_validation_at_step_0_neither_abandons_the_run_nor_takes_its_best(tmp_path):
    log = Log(tmp_path)
    for epoch, loss in enumerate(LOSSES):
        log.add(epoch * 4 + 3, {"lr-SGD": 0.1, "val_loss": loss, "epoch": epoch})
    log.again().add(0, {"val_loss": min(LOSSES), "epoch": 0})
    run = load(tmp_path).runs["."]
    assert run.metrics["val_loss"].values.tolist() == LOSSES
    assert (run.best().step, run.best().epoch) == (12, 3)


def test_a_rate_that_is_logged_several_times_a_step_counts_once(tmp_path):
    log = Log(tmp_path)
    for step in (1, 1, 1, 2, 2, 2):
        log.add(step, {"lr": step})
    assert load(tmp_path).runs["."].learning_rates["lr"].steps.tolist() == [1, 2]


def test_keras_that_validates_every_other_epoch_still_places_every_rate(tmp_path):
    log = Log(tmp_path)
    for epoch in range(5):
        if epoch % 2:
            log.add(epoch * 7 + 7, {"evaluation_loss_vs_iterations": 1.0}, "validation")
            log.add(epoch, {"epoch_loss": 1.0}, "validation")
        log.add(epoch, {"epoch_loss": 1.0, "epoch_learning_rate": 0.1}, "train")
    run = load(tmp_path).runs["."]
    assert run.learning_rates["epoch_learning_rate"].steps.tolist() == [7, 14, 21, 28, 35]
    assert list(run.metrics) == ["loss", "val_loss"]


def test_the_best_of_a_long_log_is_exact_and_never_nan(tmp_path):
    losses = [float("nan"), *[1.0] * 1500, 0.5, *[1.0] * 700, 0.5]
    by_epoch(tmp_path, losses, first=1)
    best = load(tmp_path).best()
    assert (best.value, best.step) == (0.5, 1502)
