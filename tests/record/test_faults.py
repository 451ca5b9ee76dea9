import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tb_lr_plugin import Recorder, load
from tb_lr_plugin._record import writing
from tests.logs import only_run
from tests.record.crashing import soak
from tests.support import ROOT, run_python

posix_only = pytest.mark.skipif(os.name != "posix", reason="It needs fork, rlimit or kill(0).")


def test_a_kill_at_a_random_moment_loses_nothing_that_was_flushed(tmp_path):
    soak(tmp_path, kills=6)


def test_rates_are_flushed_while_nothing_else_happens(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "FLUSH_SECONDS", 0.02)
    with Recorder(tmp_path) as recorder:
        recorder.step(lr=0.5)
        for _ in range(3000):
            if any(run.learning_rates for run in load(tmp_path).runs.values()):
                break
            time.sleep(0.02)
        assert only_run(tmp_path).learning_rates["default"].values.tolist() == [0.5]


def test_a_recorder_that_is_never_closed_flushes_at_exit(tmp_path):
    run_python(
        "import sys, tb_lr_plugin; tb_lr_plugin.Recorder(sys.argv[1]).step(lr=0.5)", tmp_path
    )
    assert only_run(tmp_path).learning_rates["default"].values.tolist() == [0.5]


@posix_only
def test_a_full_disk_warns_once_of_the_log_and_once_of_the_best_and_the_log_catches_up_afterwards(
    tmp_path,
):
    printed = run_python(
        """
        import os, resource, signal, sys, warnings
        from tb_lr_plugin import Recorder

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        path = sys.argv[1] + "/model.pt"
        run = sys.argv[1] + "/run"
        with warnings.catch_warnings(record=True) as caught, Recorder(run) as recorder:
            warnings.simplefilter("always")
            for epoch in range(1, 9):
                full = 3 <= epoch <= 6
                for step in range(100):
                    recorder.step(lr=epoch + step / 100)
                resource.setrlimit(resource.RLIMIT_FSIZE, usual)
                with open(path, "wb") as file:
                    file.write(bytes([epoch]) * 50_000)
                resource.setrlimit(resource.RLIMIT_FSIZE, (5000, usual[1]) if full else usual)
                recorder.log_metrics({"val_loss": abs(epoch - 5)}, epoch=epoch)
                recorder.log_checkpoint(path)
        print(*(str(warning.message)[14:45] for warning in caught), sep="\\n")
        print(sorted(name[:8] for name in os.listdir(run + "/lr_curve/best")))
        """,
        tmp_path,
    )
    assert printed.splitlines() == [
        "could not write the log (OSErro",
        "the best checkpoint, of epoch 3",
        "['epoch_07']",
    ]
    run = only_run(tmp_path / "run")
    assert run.learning_rates["default"].steps.tolist() == list(range(1, 801))
    assert len(run.metrics["val_loss"]) == 8


def test_a_folder_that_vanishes_warns_once_and_the_rest_is_recorded(tmp_path):
    with (
        pytest.warns(UserWarning, match="vanished") as caught,
        Recorder(tmp_path / "run") as recorder,
    ):
        for epoch in range(1, 5):
            recorder.step(lr=0.1)
            recorder.log_metrics({"val_loss": 1 / epoch}, epoch=epoch)
            if epoch <= 2:
                shutil.rmtree(tmp_path / "run")
    assert len(caught) == 1
    assert only_run(tmp_path / "run").metrics["val_loss"].steps.tolist() == [3, 4]


@posix_only
def test_a_forked_worker_neither_writes_nor_hangs(tmp_path):
    run_python(
        """
        import os, sys, threading
        from tb_lr_plugin import Recorder

        with Recorder(sys.argv[1]) as recorder:
            recorder.step(lr=1.0)
            # The worst moment to fork: another thread is in the middle of a flush.
            held, done = threading.Event(), threading.Event()
            recorder._loop._worker.post(lambda: (held.set(), done.wait()))
            held.wait()
            if (child := os.fork()) == 0:
                recorder.step(lr=99.0)
                recorder.log_metrics({"val_loss": 99.0})
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
            done.set()
            recorder.step(lr=2.0)
        """,
        tmp_path,
        timeout=120,
    )
    run = only_run(tmp_path)
    assert run.learning_rates["default"].values.tolist() == [1, 2]
    assert run.metrics == {}


@posix_only
def test_two_processes_on_one_folder_corrupt_nothing(tmp_path):
    code = """
import sys
from tb_lr_plugin import Recorder
folder, offset = sys.argv[1], float(sys.argv[2])
with Recorder(folder + "/run", verbose=False) as recorder:
    print(flush=True)
    sys.stdin.readline()
    for epoch in range(1, 41):
        recorder.step(lr=offset)
        loss = abs(epoch - 30) + offset
        recorder.log_metrics({"val_loss": loss}, epoch=epoch)
        with open(f"{folder}/{offset}.pt", "w") as file:
            file.write(str(loss))
        recorder.log_checkpoint(file.name)
    print(flush=True)
    sys.stdin.readline()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    pair = [
        subprocess.Popen([sys.executable, "-c", code, tmp_path, offset], cwd=ROOT, **pipes)
        for offset in ("0.25", "0.5")
    ]
    for process in pair:
        process.stdout.readline()
    # The second begins while the first, whose best is worse, is still running.
    for process in reversed(pair):
        process.stdin.write(b"\n")
        process.stdin.flush()
        process.stdout.readline()
    assert [process.communicate(b"\n")[1] for process in pair] == [b"", b""]

    run = only_run(tmp_path / "run")
    assert len(run.checkpoints) == 80
    assert Path(run.best().checkpoint.path).read_text() == "0.25"
    kept = (tmp_path / "run").glob("lr_curve/best/*/*.pt")
    assert sorted(path.read_text() for path in kept) == ["0.25", "0.5"]
