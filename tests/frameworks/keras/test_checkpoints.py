"""The best epoch is kept, the user's own saves are noticed, and training is left as it was."""

import copy
import os
import pathlib
import pickle

import numpy as np
import pytest

from tb_lr_plugin import load
from tests.frameworks.keras.toy import (
    FLAVOR,
    LEGACY,
    LRCurveCallback,
    build,
    fit,
    keras,
    keras3_only,
    schedules,
    val_loss,
)

ModelCheckpoint = keras.callbacks.ModelCheckpoint


def run_of(log_dir):
    return load(log_dir).runs["."]


def restored_loss(checkpoint):
    return val_loss(keras.models.load_model(checkpoint.path))


def kept(log_dir):
    return sorted(name[:8] for name in os.listdir(log_dir / "lr_curve" / "best"))


def test_one_callback_records_every_metric_and_keeps_the_best_epochs(tmp_path):
    model = build(schedules.InverseTimeDecay(0.03, 20, 1.0))
    losses = fit(model, LRCurveCallback(tmp_path, keep_best=2))
    order = np.argsort(losses)
    assert order[0] < len(losses) - 1, "the model should overfit"

    run = run_of(tmp_path)
    by_epoch = {name: s.values.tolist() for name, s in run.metrics.items() if name != "batch_loss"}
    assert by_epoch == model.history.history
    best = run.best()
    assert (best.value, best.epoch, best.step) == (min(losses), order[0] + 1, 4 * (order[0] + 1))
    assert restored_loss(best.checkpoint) == pytest.approx(best.value, rel=1e-5)
    assert kept(tmp_path) == sorted(f"epoch_{index + 1:02d}" for index in order[:2])
    setup = run._data.segments[0].setup
    assert (setup.replicas, setup.device, setup.steps_per_epoch, setup.last_step) == (
        1,
        "CPU",
        4,
        32,
    )


def test_training_is_bit_identical_and_the_model_is_left_as_it_was(tmp_path):
    def trained(*ours):
        model = build(schedules.CosineDecay(0.03, 30), extra=[keras.layers.Dropout(0.3, seed=1)])
        fit(model, *ours, epochs=3)
        return model

    plain, recorded = trained(), trained(LRCurveCallback(tmp_path))
    for ours, theirs in zip(recorded.get_weights(), plain.get_weights(), strict=True):
        assert ours.tobytes() == theirs.tobytes()
    assert set(vars(recorded.optimizer)) == set(vars(plain.optimizer))
    assert {"save", "save_weights", "evaluate"}.isdisjoint(vars(recorded))
    assert type(recorded.train_function) is type(plain.train_function)


def test_the_model_pickles_and_clones_during_fit(tmp_path):
    copies = []

    def duplicate(epoch, logs):
        copies.extend([pickle.loads(pickle.dumps(model)), copy.deepcopy(model)])
        keras.models.clone_model(model)

    model = build()
    losses = fit(
        model,
        LRCurveCallback(tmp_path),
        keras.callbacks.LambdaCallback(on_epoch_end=duplicate),
        epochs=1,
    )
    assert [val_loss(other) for other in copies] == pytest.approx(losses * 2, rel=1e-5)


@pytest.mark.parametrize("ours_first", [True, False])
def test_a_users_saves_are_recorded_and_not_made_again(ours_first, tmp_path):
    callbacks = [
        LRCurveCallback(tmp_path / "run"),
        ModelCheckpoint(str(tmp_path / "{epoch}.keras")),
    ]
    losses = fit(build(), *(callbacks if ours_first else callbacks[::-1]), epochs=4)
    assert [
        (c.epoch, c.step, c.path, c.status, c.metrics["val_loss"])
        for c in run_of(tmp_path / "run").checkpoints
    ] == [(e, 4 * e, str(tmp_path / f"{e}.keras"), "present", losses[e - 1]) for e in (1, 2, 3, 4)]


def test_a_restarted_save_best_only_cannot_destroy_the_best(tmp_path):
    def attempt(rate):
        saver = ModelCheckpoint(str(tmp_path / "best.keras"), save_best_only=True)
        return min(fit(build(rate), saver, LRCurveCallback(tmp_path / "run"), epochs=4))

    first, second = attempt(0.03), attempt(0.0001)
    assert first < second
    run = run_of(tmp_path / "run")
    assert run.best().value == first
    assert restored_loss(run.best().checkpoint) == pytest.approx(first, rel=1e-5)
    assert [c.status for c in run.checkpoints].count("present") == 2
    assert run.learning_rates["default"].steps.tolist() == list(range(1, 17))


def test_a_save_between_validations_has_no_score(tmp_path):
    saver = ModelCheckpoint(str(tmp_path / "last.keras"), save_best_only=False)
    losses = fit(build(), saver, LRCurveCallback(tmp_path / "run"), epochs=3, validation_freq=2)
    run = run_of(tmp_path / "run")
    assert [c.metrics.get("val_loss") for c in run.checkpoints] == [None, losses[0], None]
    assert restored_loss(run.best().checkpoint) == pytest.approx(losses[0], rel=1e-5)


def test_a_first_nan_is_not_best_and_blocks_nothing(tmp_path):
    scores = iter([np.nan, 0.5, 0.9, 0.7])
    scorer = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda _, logs: logs.update(val_f1=next(scores))
    )
    losses = fit(build(), LRCurveCallback(tmp_path, monitor="val_f1"), scorer, epochs=4)
    best = run_of(tmp_path).best()
    assert (best.metric, best.mode, best.epoch) == ("val_f1", "max", 3)
    assert restored_loss(best.checkpoint) == pytest.approx(losses[2], rel=1e-5)


@pytest.mark.filterwarnings("error::tb_lr_plugin.LRCurveWarning")
def test_a_save_that_is_renamed_before_its_score_is_made_again(tmp_path, capsys):
    def save_and_score(epoch, logs):
        model.save(tmp_path / "partial.keras")
        (tmp_path / "partial.keras").replace(tmp_path / "last.keras")
        logs["val_f1"] = [0.5, 0.9, 0.7][epoch]

    model, saver = build(), keras.callbacks.LambdaCallback(on_epoch_end=save_and_score)
    losses = fit(model, saver, LRCurveCallback(tmp_path / "run", monitor="val_f1"), epochs=3)
    best = run_of(tmp_path / "run").best(restorable=True)
    assert best.epoch == 2
    assert restored_loss(best.checkpoint) == pytest.approx(losses[1], rel=1e-5)
    assert len(list(tmp_path.glob("run/lr_curve/best/epoch_*"))) == 1
    assert "not kept" not in capsys.readouterr().err


def test_weights_that_a_callback_changed_do_not_get_the_epochs_score(tmp_path):
    def halve(epoch, logs):
        model.set_weights([weights / 2 for weights in model.get_weights()])

    model = build()
    meddler = keras.callbacks.LambdaCallback(on_epoch_end=halve)
    saver = ModelCheckpoint(str(tmp_path / "a.keras"))
    with pytest.warns(UserWarning, match="changed between a validation and the save"):
        losses = fit(
            model, meddler, saver, LRCurveCallback(tmp_path / "a", "loss", "max"), epochs=2
        )
    run = run_of(tmp_path / "a")
    assert [c.metrics for c in run.checkpoints if c.path == saver.filepath] == [{}, {}]
    assert restored_loss(run.best(restorable=True).checkpoint) == pytest.approx(losses[1], rel=1e-5)

    losses = fit(model, meddler, LRCurveCallback(tmp_path / "b"), epochs=1)
    assert restored_loss(run_of(tmp_path / "b").best().checkpoint) == pytest.approx(
        losses[0], rel=1e-5
    )


def test_a_monitor_that_never_appears_gets_one_warning_with_the_names(tmp_path):
    with pytest.warns(
        UserWarning, match="'val_accuracy' has not appeared.*loss, val_loss"
    ) as caught:
        fit(build(), LRCurveCallback(tmp_path, monitor="val_accuracy"), epochs=3)
    assert sum("tb_lr_plugin" in str(warning.message) for warning in caught) == 1


def test_early_stopping_is_marked_and_its_restored_weights_are_no_checkpoint(tmp_path):
    stopper = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    losses = fit(build(), stopper, LRCurveCallback(tmp_path), epochs=30)
    run = run_of(tmp_path)
    assert run._data.segments[0].outcome == "early-stop"
    assert [c.epoch for c in run.checkpoints if c.status == "present"] == [np.argmin(losses) + 1]


class Crash(keras.callbacks.Callback):
    def __init__(self, epoch, batch, error):
        super().__init__()
        self.at, self.error = (epoch, batch), error

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch + 1

    def on_train_batch_end(self, batch, logs=None):
        if (self.epoch, batch + 1) == self.at:
            raise self.error


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_exception_flushes_everything_and_fit_can_be_called_again(error, tmp_path):
    model, ours = build(), LRCurveCallback(tmp_path)
    with pytest.raises(error):
        fit(model, Crash(2, 3, error), ours)
    run = run_of(tmp_path)
    assert run.learning_rates["default"].steps.tolist() == list(range(1, 8))
    assert run._data.segments[0].outcome == "interrupted"
    assert "save" not in vars(model)

    fit(model, ours, initial_epoch=2, epochs=3)
    assert run_of(tmp_path).learning_rates["default"].steps.tolist() == list(range(1, 12))


def test_ctrl_c_in_validation_ends_the_attempt_and_a_failure_that_is_caught_does_not(tmp_path):
    class Meddler(keras.callbacks.Callback):
        validations = 0

        def on_epoch_end(self, epoch, logs=None):
            with pytest.raises(ValueError, match="data"):
                self.model.evaluate(object())

        def on_test_begin(self, logs=None):
            self.validations += 1
            if self.validations == 3:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(build(), Meddler(), LRCurveCallback(tmp_path, keep_best=0))
    (attempt,) = run_of(tmp_path)._data.segments
    assert (len(attempt.rates["default"]), attempt.outcome) == (12, "interrupted")


def test_a_model_that_cannot_be_saved_whole_is_kept_as_weights(tmp_path):
    def refuse(path):
        pathlib.Path(path).write_text("half a file")
        raise NotImplementedError

    model = build()
    model.save = refuse
    losses = fit(model, LRCurveCallback(tmp_path), epochs=1)
    path = pathlib.Path(run_of(tmp_path).best().checkpoint.path)
    assert sorted(os.listdir(path.parent)) == ["epoch_01.weights.h5", "kept.json"]
    (other := build(seed=9)).load_weights(str(path))
    assert val_loss(other) == pytest.approx(losses[0], rel=1e-5)


def test_backup_and_restore_resumes_at_its_step_and_offers_no_checkpoint(tmp_path):
    def callbacks():
        backup = keras.callbacks.BackupAndRestore(str(tmp_path / "backup"))
        return LRCurveCallback(tmp_path / "run", keep_best=0), backup

    with pytest.raises(RuntimeError):
        fit(build(), *callbacks(), Crash(3, 2, RuntimeError))
    model = build()
    if not LEGACY:
        model.optimizer.build(model.trainable_variables)
    fit(model, *callbacks(), epochs=4)

    run = run_of(tmp_path / "run")
    assert run.checkpoints == []
    assert run.metrics["val_loss"].steps.tolist() == [4, 8, 12, 16]
    assert [(s.start, s.end, s.abandoned) for s in run._data.segments] == [
        (0, 8, False),
        (8, 10, True),
        (8, 16, False),
    ]


@pytest.mark.parametrize("initial_epoch", [0, 2])
def test_fine_tuning_with_a_new_optimizer_carries_on_the_steps(initial_epoch, tmp_path):
    model = build(0.5)
    fit(model, LRCurveCallback(tmp_path, keep_best=0), epochs=2)
    model.compile(keras.optimizers.SGD(0.25), "mse")
    fit(
        model,
        LRCurveCallback(tmp_path, keep_best=0),
        epochs=initial_epoch + 1,
        initial_epoch=initial_epoch,
    )
    run = run_of(tmp_path)
    rates = run.learning_rates["default"]
    assert rates.steps.tolist() == list(range(1, 13))
    assert rates.values.tolist() == [0.5] * 8 + [0.25] * 4
    assert run._data.active[-1].scales["epoch"].to_x(np.array([12])) == [3]


@keras3_only
@pytest.mark.parametrize("on_epoch", [False, True])
def test_with_swapped_averages_the_kept_file_has_the_validated_weights(on_epoch, tmp_path):
    def trained(*ours):
        model = build(use_ema=True, ema_momentum=0.8)
        return model, fit(model, *ours, keras.callbacks.SwapEMAWeights(on_epoch), epochs=3)

    (plain, _), (model, losses) = trained(), trained(LRCurveCallback(tmp_path))
    assert restored_loss(run_of(tmp_path).best().checkpoint) == pytest.approx(min(losses), rel=1e-4)
    assert [w.tobytes() for w in model.get_weights()] == [w.tobytes() for w in plain.get_weights()]


@pytest.mark.skipif(FLAVOR != "tensorflow", reason="once is enough")
def test_a_fault_warns_once_of_the_log_and_once_of_the_best_and_training_goes_on(tmp_path):
    ours = LRCurveCallback(tmp_path / "run")
    (tmp_path / "run").write_text("now a file stands in the way")
    with pytest.warns(UserWarning, match="Training goes on|was not kept") as caught:
        assert len(fit(build(), ours, epochs=3)) == 3
    assert sum("tb_lr_plugin" in str(warning.message) for warning in caught) == 2
    assert any("was not kept" in str(warning.message) for warning in caught)
