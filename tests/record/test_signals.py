"""A job's signal handlers, at any instant. A profiler hook only picks the instant."""

import os
import signal
import sys
import traceback
import warnings
from pathlib import Path

import pytest

from tb_lr_plugin import Recorder
from tests.logs import only_run
from tests.support import run_python

# The forks below are of this small process, and not of one that has loaded a framework.
SWEEP = "import sys; from tests.record import test_signals as t; t.sweep(*sys.argv[1:])"
INSTANTS = 30


def save(recorder, name, text):
    Path(name).write_text(text)
    recorder.log_checkpoint(name)


def job(handler, instant):
    """Returns how many instants its second epoch has."""
    calls = []

    def aim(frame, event, argument):
        calls.append(event)
        if len(calls) == instant:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGTERM)

    with Recorder("run") as recorder:
        if handler:
            signal.signal(signal.SIGTERM, lambda *_: handler(recorder))
        for epoch, loss in enumerate([0.9, 0.5, 0.7], 1):
            for _ in range(10):
                recorder.step(0.1)
            Path("last.bin").write_text(f"epoch {epoch}")
            sys.setprofile(aim if epoch == 2 else None)
            recorder.log_metrics({"val_loss": loss}, epoch=epoch)
            recorder.log_checkpoint("last.bin")
            sys.setprofile(None)
            if epoch == 2 and instant and len(calls) < instant:  # The count varies a little.
                signal.raise_signal(signal.SIGTERM)
    return len(calls)


def save_and_go_on(recorder):
    save(recorder, "last.bin", "epoch 2, preempted")


def save_and_die(recorder):
    save(recorder, "preempted.bin", "epoch 2, preempted")
    recorder.close()
    os._exit(0)


def save_and_exit(recorder):
    save(recorder, "preempted.bin", "epoch 2, preempted")
    sys.exit(0)


def check(name):
    before = only_run("run")
    if name != "save_and_go_on":
        with Recorder("run") as recorder:
            recorder.step(0.1)
            recorder.log_metrics({"val_loss": 0.8}, epoch=3)
            save(recorder, "last.bin", "epoch 3")
    run = only_run("run")
    if name == "nobody":  # SIGTERM's own action ends the process on the spot.
        logged = any(saved.epoch == 2 for saved in before.checkpoints)
    else:
        logged = before.best().epoch == 2
        assert any("preempted" in Path(c.path).read_text() for c in run.checkpoints) or (
            name == "save_and_go_on"
        )
        assert len(before.learning_rates["default"]) == (30 if name == "save_and_go_on" else 20)
    if logged:
        assert Path(run.best().checkpoint.path).read_text().startswith("epoch 2")
    for folder in Path("run/lr_curve/best").iterdir():
        assert list(folder.glob("kept*.json")), f"{folder} is left over"


def sweep(name, root):
    warnings.simplefilter("error")
    os.chdir(root)
    total = job(None, None)
    for instant in range(1, total, total // INSTANTS):
        os.mkdir(f"{root}/{instant}")
        os.chdir(f"{root}/{instant}")
        if (child := os.fork()) == 0:
            try:
                job(globals().get(name), instant)
            except Exception:
                traceback.print_exc()
                os._exit(1)
            finally:
                os._exit(0)
        assert os.waitpid(child, 0)[1] == (signal.SIGTERM if name == "nobody" else 0)
        check(name)


@pytest.mark.parametrize("handler", ["save_and_go_on", "save_and_die", "save_and_exit", "nobody"])
def test_sigterm_at_any_instant_loses_nothing(handler, tmp_path):
    run_python(SWEEP, handler, tmp_path)
    assert len(list(tmp_path.glob("*/run"))) >= INSTANTS


def test_the_handlers_are_left_as_they_were(tmp_path):
    before = signal.signal(signal.SIGUSR1, handler := lambda *_: None)
    try:
        with Recorder(tmp_path) as recorder:
            recorder.log_metrics({"val_loss": 1.0})
            assert signal.getsignal(signal.SIGUSR1) is handler
    finally:
        signal.signal(signal.SIGUSR1, before)
