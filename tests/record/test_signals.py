"""A job's signal handlers and Ctrl-C, at any instant. A profiler hook only picks the instant."""

import faulthandler
import functools
import gc
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from pathlib import Path

import pytest

from tb_lr_plugin import Recorder
from tb_lr_plugin._checkpoints import fingerprints
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._record.best import own_saves
from tb_lr_plugin._record.faults import Faults
from tests.logs import only_run
from tests.support import run_python

pytestmark = pytest.mark.skipif(os.name != "posix", reason="It needs fork and POSIX signals.")

# The forks below are of this small process, and not of one that has loaded a framework.
SWEEP = "import sys; from tests.record import test_signals as t; t.sweep(*sys.argv[1:])"
INSTANTS = int(os.environ.get("TB_LR_SIGNAL_INSTANTS", 20))


class Aim:
    """A profiler hook that sends a signal at its nth event."""

    def __init__(self, instant, number=signal.SIGTERM):
        self.instant, self.number, self.events = instant, number, 0

    def __call__(self, frame, event, argument):
        # Python runs no handler between the end of a `with` block and its lock's release.
        if event == "c_call" and argument.__name__ == "__exit__":
            return
        self.events += 1
        if self.events == self.instant:
            sys.setprofile(None)
            signal.raise_signal(self.number)

    def at_the_latest(self):
        """The count of events varies a little, so the nth may not have come."""
        sys.setprofile(None)
        if self.instant and self.events < self.instant:
            self.events = self.instant
            signal.raise_signal(self.number)


def save(recorder, name, text):
    Path(name).write_text(text)
    recorder.log_checkpoint(name)


def job(handler, aim):
    """Three epochs, the second of which is the best and gets the signal."""
    with Recorder("run", verbose=False) as recorder:
        if handler:
            signal.signal(signal.SIGTERM, lambda *_: handler(recorder))
        for epoch, loss in enumerate([0.9, 0.5, 0.7], 1):
            for _ in range(10):
                recorder.step(0.1)
            Path("last.bin").write_text(f"epoch {epoch}")
            sys.setprofile(aim if epoch == 2 else None)
            recorder.log_metrics({"val_loss": loss}, epoch=epoch)
            recorder.log_checkpoint("last.bin")
            if epoch == 2:
                aim.at_the_latest()


def save_and_go_on(recorder):
    save(recorder, "last.bin", "epoch 2, preempted")


def save_and_die(recorder):
    save(recorder, "preempted.bin", "epoch 2, preempted")
    recorder.close()
    os._exit(0)


def save_and_exit(recorder):
    save(recorder, "preempted.bin", "epoch 2, preempted")
    sys.exit(0)


def save_and_raise(recorder):
    save(recorder, "preempted.bin", "epoch 2, preempted")
    raise Preempted


class Preempted(RuntimeError):
    pass


def check(name):
    before = only_run("run")
    if name != "save_and_go_on":
        with Recorder("run", verbose=False) as recorder:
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
    job(None, counter := Aim(None))
    for instant in range(1, counter.events, max(counter.events // INSTANTS, 1)):
        os.mkdir(f"{root}/{instant}")
        os.chdir(f"{root}/{instant}")
        if (child := os.fork()) == 0:
            status = 0
            try:
                job(globals().get(name), Aim(instant))
            except Preempted:
                status = 7
            except Exception:
                traceback.print_exc()
                status = 1
            finally:
                os._exit(status)
        expected = {"nobody": -signal.SIGTERM, "save_and_raise": 7}.get(name, 0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == expected, instant
        check(name)


@pytest.mark.parametrize(
    "handler", ["save_and_go_on", "save_and_die", "save_and_exit", "save_and_raise", "nobody"]
)
def test_sigterm_at_any_instant_loses_nothing(handler, tmp_path):
    run_python(SWEEP, handler, tmp_path)
    assert len(list(tmp_path.glob("*/run"))) >= min(INSTANTS, 20)


class Model:
    def save(self):
        pass


def whole_life(folder, model, aim):
    """A Recorder from its first step to its end, with a hook of its own on the model."""
    with Recorder(folder / "run", verbose=False) as recorder:
        patches = Patches()
        recorder._loop.on_close(patches.undo)
        patches.wrap(model, "save", lambda original: original())
        sys.setprofile(aim)
        recorder.step(0.1)
        recorder.log_metrics({"val_loss": 1.0}, epoch=1)
        recorder.save_if_best(lambda path: Path(path).write_text("weights"))
        recorder.close()
        aim.at_the_latest()


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name == "tb_lr_plugin"}


def have_ended(threads):
    """A spare thread that was started in the confusion needs a moment to see that it is one."""
    deadline = time.monotonic() + 30
    while threads & our_threads() and time.monotonic() < deadline:
        time.sleep(0.005)
    return not threads & our_threads()


def test_ctrl_c_at_any_instant_leaves_the_process_as_it_was(tmp_path, request):
    gc.disable()  # Python drops what is raised in the collector's callbacks, and JAX has one.
    request.addfinalizer(gc.enable)
    others = our_threads()
    whole_life(tmp_path / "first", Model(), Aim(None))  # It does the imports.
    whole_life(tmp_path / "counted", Model(), counter := Aim(None))
    for instant in range(1, counter.events, max(counter.events // (3 * INSTANTS), 1)):
        model, folder = Model(), tmp_path / str(instant)
        with pytest.raises(KeyboardInterrupt):
            whole_life(folder, model, Aim(instant, signal.SIGINT))
        assert vars(model) == {}, instant
        assert not own_saves.under_way(), instant
        assert have_ended(our_threads() - others), instant
        assert not list(folder.glob("run/lr_curve/best/.staging*")), instant


def test_a_native_handler_stays_installed(tmp_path):
    before = signal.signal(signal.SIGUSR1, handler := lambda *_: None)
    with open(tmp_path / "stacks", "wb") as file:
        faulthandler.register(signal.SIGUSR1, file, all_threads=False, chain=True)
        try:
            with Recorder(tmp_path / "run") as recorder:
                recorder.log_metrics({"val_loss": 1.0})
            signal.raise_signal(signal.SIGUSR1)
            assert signal.getsignal(signal.SIGUSR1) is handler
        finally:
            faulthandler.unregister(signal.SIGUSR1)
            signal.signal(signal.SIGUSR1, before)
    assert b"test_a_native_handler" in (tmp_path / "stacks").read_bytes()


def test_a_handler_runs_while_close_waits_for_the_hashing(tmp_path, monkeypatch):
    handled, real = threading.Event(), fingerprints.complete

    def held_up(*arguments):
        closing.wait(60)
        time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGUSR1)
        in_time.append(handled.wait(60))
        return real(*arguments)

    closing, in_time = threading.Event(), []
    monkeypatch.setattr(fingerprints, "complete", held_up)
    before = signal.signal(signal.SIGUSR1, lambda *_: handled.set())
    try:
        with Recorder(tmp_path / "run", keep_best=0) as recorder:
            recorder.step(0.1)
            save(recorder, tmp_path / "last.bin", "weights")
            closing.set()
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert in_time == [True]


def uninstalls_itself(number, frame):
    signal.signal(number, signal.SIG_IGN)
    raise TimeoutError


def deletes_its_arguments(number, frame, error=TimeoutError):
    del number, frame
    raise error


class Handler:
    def __call__(self, *arguments):
        del arguments
        raise TimeoutError


@pytest.mark.parametrize(
    "handler",
    [
        uninstalls_itself,
        deletes_its_arguments,
        functools.partial(deletes_its_arguments, error=TimeoutError),
        Handler(),
        Handler().__call__,
    ],
)
def test_what_any_kind_of_handler_raises_is_no_fault(handler):
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError), Faults().guard("work"):
            signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)
