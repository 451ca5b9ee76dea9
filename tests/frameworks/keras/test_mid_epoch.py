"""A validation that a callback of the user's makes within an epoch."""

import numpy as np
import pytest

from tb_lr_plugin import load
from tests.frameworks.keras.toy import (
    FLAVOR,
    USER_CODE,
    Halving,
    LRCurveCallback,
    build,
    fit,
    keras,
    val_loss,
)
from tests.support import run_snippets

RESUME = """
rest = slice(batches_done * 8, None)
model.fit(x[rest], y[rest], initial_epoch=initial_epoch, epochs=initial_epoch + 1, **FIT)
model.fit(x, y, initial_epoch=initial_epoch + 1, epochs=3, callbacks=callbacks, **FIT)
result = model.get_weights()
"""


class Validating(keras.callbacks.Callback):
    """It reports after each step, and makes the score of the step `best` the lowest."""

    def __init__(self, curve, best):
        super().__init__()
        self.curve, self.best, self.losses = curve, best, []

    def on_train_batch_end(self, batch, logs=None):
        self.losses.append(val_loss(self.model))
        step = len(self.losses)
        if step % 2 == 0:
            self.curve.log_metrics({"val_error": abs(step - self.best), "real": self.losses[-1]})


def run_here(cases):
    """The snippets' text is the same on each backend, so one new process is enough."""
    scopes = {name: {"__name__": "user"} for name in cases}
    for name, parts in cases.items():
        exec("\n".join(parts), scopes[name])
    return {name: scope["result"] for name, scope in scopes.items()}


def test_a_step_within_an_epoch_is_the_best_and_resumes_exactly(tmp_path):
    curve, model = LRCurveCallback(tmp_path, monitor="val_error"), build(Halving(0.03))
    validating = Validating(curve, best=6)
    fit(model, curve, validating, epochs=3)
    untouched = build(Halving(0.03))
    fit(untouched, epochs=3)

    run = load(tmp_path).runs["."]
    best = run.best()
    assert (best.step, best.epoch, best.checkpoint.status) == (6, None, "present")
    assert run.metrics["val_error"].steps.tolist() == [2, 4, 6, 8, 10, 12]
    assert run.metrics["val_loss"].steps.tolist() == [4, 8, 12]
    cases = {
        "restore": (USER_CODE, best.checkpoint.snippet(), "result = val_loss(model)"),
        "resume": (USER_CODE, best.checkpoint.snippet("resume"), RESUME),
    }
    results = run_snippets(cases) if FLAVOR == "tensorflow" else run_here(cases)
    assert results["restore"] == pytest.approx(validating.losses[5], rel=1e-6)
    weights = results["resume"], model.get_weights(), untouched.get_weights()
    for resumed, recorded, expected in zip(*weights, strict=True):
        np.testing.assert_array_equal(recorded, expected)
        np.testing.assert_allclose(resumed, expected, rtol=1e-5, atol=1e-7)


def test_a_validation_after_an_epochs_last_batch_resumes_with_the_next_epoch(tmp_path):
    curve = LRCurveCallback(tmp_path, monitor="val_error")
    fit(build(), Validating(curve, best=8), curve, epochs=3)
    snippet = load(tmp_path).best().checkpoint.snippet("resume")
    assert "initial_epoch = 2\n" in snippet
    assert "batches_done" not in snippet


def test_a_validation_in_on_epoch_end_belongs_to_that_epoch(tmp_path):
    curve = LRCurveCallback(tmp_path, monitor="val_error")
    report = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: curve.log_metrics({"val_error": abs(epoch - 1)})
    )
    fit(build(), report, curve, epochs=3)
    best = load(tmp_path).best()
    assert (best.epoch, best.step, best.checkpoint.status) == (2, 8, "present")


def test_outside_a_fit_it_warns(tmp_path):
    with pytest.warns(UserWarning, match="only during the epochs"):
        LRCurveCallback(tmp_path).log_metrics({"val_loss": 1.0})
