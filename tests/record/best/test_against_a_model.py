"""The keeper against a plain model of the truth, under any order of moves and faults.

Each state of the weights has a serial number, which its files hold and which decides its score.
`make soak` runs it long.
"""

import contextlib
import errno
import os
import shutil
import tempfile
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tb_lr_plugin import Recorder, load
from tb_lr_plugin._checkpoints import fingerprints
from tb_lr_plugin._record import background, writing
from tb_lr_plugin._storage.local import LocalStorage
from tests.record.inside import finish_background_work

MONITORS = {"a": ("val_loss", 1), "b": ("val_accuracy", -1)}
LAYOUTS = [["last.bin"], ["{}.bin"], ["optimizer.bin", "model.bin"], ["folder/1", "folder/sub/2"]]
# The calls by which a kept copy gets further.
INSTANTS = ["copy", "move", "write", "sync", "remove"]


@dataclass
class Weights:
    serial: int
    step: int
    epoch: int
    #: The serial numbers that led here, its own among them.
    line: frozenset
    score: float | None = None
    #: By run: the paths that were logged for it.
    logged: dict = field(default_factory=dict)
    #: Something happened that can cost it its copy, in which case the user must have been told.
    at_risk: bool = False
    given_up: set = field(default_factory=set)

    def names(self, run):
        return {Path(path).name for path in self.logged.get(run, ())}


class LazyWorker:
    """Does its jobs only when they are waited for, so that every example can be repeated."""

    failing = False

    def __init__(self, report):
        self.jobs = []

    def submit(self, job):
        self.jobs.append(job)
        if len(self.jobs) > 10:
            self.jobs.pop(0)()

    def wait(self, extra_seconds):
        while self.jobs:
            self.jobs.pop(0)()
        return True

    def stop(self):
        assert not self.jobs


def _no_routine(session):
    return False


class Keeping(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = contextlib.ExitStack()
        self.root = Path(self.stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        self.warned = self.stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always")
        self.stack.enter_context(mock.patch.object(os, "fsync"))
        self.stack.enter_context(mock.patch.object(background, "RetryWorker", LazyWorker))
        self.stack.enter_context(mock.patch.object(writing.WritingSession, "_routine", _no_routine))
        self.now = Weights(0, 0, 0, frozenset())
        self.all = []
        self.recorders, self.runs = {}, ["a"]
        #: What we, as the user, last put at each path.
        self.files = {}

    @initialize(keep=st.integers(1, 2), large=st.booleans(), layout=st.sampled_from(LAYOUTS))
    def choose(self, keep, large, layout):
        self.keep, self.layout = keep, layout
        if large:  # Every file then goes the way of one that takes long to hash.
            self.stack.enter_context(mock.patch.object(fingerprints, "_HASHED_BYTES_A_SECOND", 1))
        self.open()
        self.step()

    def open(self):
        for run in self.runs:
            if run not in self.recorders:
                recorder = Recorder(
                    self.root / run, MONITORS[run][0], keep_best=self.keep, verbose=False
                )
                recorder._loop.counter = lambda: self.now.step
                recorder._loop.begin()
                self.recorders[run] = recorder

    def put(self, name, text):
        path = self.root / "out" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        self.files[path] = text

    # Moves

    @rule()
    def step(self):
        for recorder in self.recorders.values():
            recorder.step(0.1)
        serial, now = len(self.all) + 1, self.now
        self.now = Weights(serial, now.step + 1, now.epoch, now.line | {serial})
        self.all.append(self.now)

    @precondition(lambda self: self.now.score is None and self.now is self.all[-1])
    @rule(level=st.integers(0, 5))
    def validate(self, level):
        self.now.score = level + self.now.serial / 1000
        self.now.epoch += 1
        for run, recorder in self.recorders.items():
            self.now.logged.setdefault(run, [])
            scores = {"val_loss": self.now.score, "val_accuracy": self.now.score}
            recorder.log_metrics(scores, self.now.epoch)

    @precondition(lambda self: self.now is self.all[-1])
    @rule(written=st.sampled_from([True, True, True, False]))
    def save(self, written):
        """Unless it is `written`, the path still has an earlier save."""
        names = [name.format(self.now.step) for name in self.layout]
        for name in names if written else ():
            self.put(name, f"{self.now.serial:04d} {name}")
        if not written:
            # Bytes that the log has never seen could be anyone's.
            known = {w.serial for w in self.all if all(w.logged.get(run) for run in self.runs)}
            texts = [self.files.get(self.root / "out" / name, "gone") for name in names]
            if not all(text[:4].isdigit() and int(text[:4]) in known for text in texts):
                return
            if self.all[int(texts[0][:4]) - 1].step == self.now.step:
                return  # A run that is repeated exactly saves the same bytes at the same step.
            self.settle()
            self.now.at_risk = True
        for path in dict.fromkeys(self.root / "out" / name.split("/")[0] for name in names):
            for run, recorder in self.recorders.items():
                recorder.log_checkpoint(path)
                if written:
                    self.now.logged.setdefault(run, []).append(path)

    @rule(level=st.integers(0, 5))
    def epoch(self, level):
        self.step()
        self.validate(level)
        self.save(written=True)

    @rule(level=st.integers(0, 5))
    def epoch_whose_save_is_not_written(self, level):
        self.epoch(level)
        self.step()
        self.validate(level)
        self.save(written=False)
        self.check()

    @rule(level=st.integers(0, 5))
    def epoch_saved_if_best(self, level):
        self.step()
        self.validate(level)
        for run, recorder in self.recorders.items():
            text = f"{self.now.serial:04d} own"
            recorder.save_if_best(lambda path, text=text: Path(path).write_text(text), "own.bin")
            self.now.logged[run].append("own.bin")

    @precondition(lambda self: self.files)
    @rule(data=st.data(), delete=st.booleans())
    def rewrite_or_delete(self, data, delete):
        path = data.draw(st.sampled_from(sorted(self.files)))
        self.now.at_risk |= self.now.score is None
        if delete:
            path.unlink()
            del self.files[path]
        else:
            self.put(path, "?" * len(self.files[path]))

    @rule(level=st.integers(0, 5), call=st.sampled_from(INSTANTS[:4]))
    def epoch_on_a_full_disk(self, level, call):
        self.step()
        self.now.at_risk = True
        with mock.patch.object(LocalStorage, call, side_effect=OSError(errno.ENOSPC, "It is full")):
            self.validate(level)
            self.save(written=True)
            self.settle()

    @rule(
        level=st.integers(0, 5),
        call=st.sampled_from(INSTANTS),
        nth=st.integers(1, 3),
        resume=st.booleans(),
    )
    def epoch_with_a_kill(self, level, call, nth, resume):
        """From the `nth` such call on, nothing more reaches the disk. Then its save is replaced."""
        self.step()
        self.validate(level)
        self.settle()
        calls, real = [], getattr(LocalStorage, call)

        def die_at(*arguments, **options):
            calls.append(call)
            if len(calls) == nth:
                shutil.copytree(self.root, copy, copy_function=os.link)
                for log in copy.glob("*/lr_curve/*.lr_curve"):
                    data = log.read_bytes()
                    log.unlink()
                    log.write_bytes(data)
            return real(*arguments, **options)

        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder) / "copy"
            with mock.patch.object(LocalStorage, call, die_at):
                self.save(written=True)
                self.settle()
            self.close()
            if copy.exists():
                shutil.rmtree(self.root)
                copy.rename(self.root)
        for run in self.runs:  # Of the calls of `log_checkpoint`, these came before the kill.
            saved = self.read(run).checkpoints
            count = sum(c.metrics.get("val_loss") == self.now.score for c in saved)
            del self.now.logged[run][count:]
        if not resume:
            self.now = Weights(0, 0, 0, frozenset())
        self.open()
        self.check()
        self.epoch(level)
        self.check()

    @rule(data=st.data())
    def resume(self, data):
        """From the latest of the weights that were validated at some step."""
        self.close()
        choices = [w for w in self.all if w.serial in self.now.line and w.score is not None]
        if choices:
            self.now = data.draw(st.sampled_from(choices))
        else:
            self.now = Weights(0, 0, 0, frozenset())
        for run in self.runs:  # What gave way to a better one then cannot be the line's best now.
            offered = self.offered(run)
            for weights in self.all:
                if not offered.get(weights.serial, set()) >= weights.names(run):
                    weights.given_up.add(run)
        self.open()
        self.step()

    @rule()
    def restart(self):
        self.close()
        self.now = Weights(0, 0, 0, frozenset())
        self.open()
        self.step()

    @precondition(lambda self: len(self.runs) == 1)
    @rule()
    def add_a_second_recorder(self):
        self.runs.append("b")
        self.restart()

    # Invariants

    @rule()
    def check(self):
        self.settle()
        for run in self.runs:
            if (self.root / run).exists():
                self.check_run(run)
        for path, text in self.files.items():
            assert path.read_text() == text, "a file of the user's was touched"

    def offered(self, name):
        """By serial number, the names of its files. Each must hold the weights of its score."""
        run, (metric, _) = self.read(name), MONITORS[name]
        by_score = {weights.score: weights for weights in self.all}
        offered = {}
        for saved in run.checkpoints:
            if metric in saved.metrics and saved.status not in ("missing", "overwritten"):
                weights, path = by_score[saved.metrics[metric]], Path(saved.path)
                files = [f for f in path.rglob("*") if f.is_file()] if path.is_dir() else [path]
                held = {file.read_text()[:4] for file in files}
                assert held == {f"{weights.serial:04d}"}, "it holds other weights than its score's"
                offered.setdefault(weights.serial, set()).add(path.name)
        return offered

    def check_run(self, name):
        offered, (_, sign) = self.offered(name), MONITORS[name]
        saved = [w for w in self.all if w.score is not None and w.logged.get(name)]
        said = " ".join(str(warning.message) for warning in self.warned)
        line = [w for w in saved if w.serial in self.now.line and name not in w.given_up]
        for rivals in (saved, line):
            for best in sorted(rivals, key=lambda w: sign * w.score)[:1]:
                whole = offered.get(best.serial, set()) >= best.names(name)
                assert whole or (best.at_risk and "tb_lr_plugin:" in said), f"{best} is lost"

    def read(self, run):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return load(self.root / run).runs["."]

    def settle(self):
        for recorder in self.recorders.values():
            finish_background_work(recorder)
            recorder._loop.session.flush()

    def close(self):
        while self.recorders:
            self.recorders.popitem()[1].close()

    def teardown(self):
        with self.stack:
            self.close()
            if self.all:
                self.check()
                faults = [str(w.message) for w in self.warned if "could not" in str(w.message)]
                assert all("It is full" in fault for fault in faults), faults


Keeping.TestCase.settings = settings(
    max_examples=int(os.environ.get("TB_LR_SOAK_EXAMPLES", 40)),
    stateful_step_count=20,
    phases=[Phase.generate],  # Shrinking takes minutes.
)
TestKeeping = Keeping.TestCase


def test_what_one_kill_left_in_staging_is_not_moved_into_a_later_copy():
    machine = Keeping()
    try:
        machine.choose(keep=1, large=True, layout=LAYOUTS[-1])
        machine.epoch_with_a_kill(call="remove", level=3, nth=3, resume=True)
        machine.epoch_with_a_kill(call="sync", level=2, nth=2, resume=True)
    finally:
        machine.teardown()
