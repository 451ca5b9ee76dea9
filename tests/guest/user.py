"""The part of a job that is alike in every framework: its habits, and what it sees of itself."""

import atexit
import contextlib
import copy
import faulthandler
import functools
import gc
import hashlib
import json
import os
import pickle
import signal
import sys
import tempfile
import threading
import weakref
from pathlib import Path

import numpy as np

EPOCHS, BATCHES = 4, 100
#: The best comes early, so that rotation and overwriting would take it.
SCORES = [0.9, 0.5, 0.7, 0.8]
#: A model carries this many float32 numbers, which makes each checkpoint 4 MiB.
BALLAST = 2**20
#: Our folder. It is also where a run goes when no folder is given.
LOG_DIR = "runs"


class Preempted(RuntimeError):
    """What the user's handler raises."""


class User:
    """Acts out the habits from a job's hooks, and writes what it has seen to `report` at exit.

    `side` is "bare", "recorded", or "launched" for a bare job that runs under `tb-lr record`.
    """

    def __init__(self, habits, side, report):
        self.habits, self.recorded = habits, side == "recorded"
        self.steps = 0
        self.seen = {"threads on tensors": set(), "blocking reads": 0, "schedule calls": 0}
        self._training_thread = threading.main_thread()
        self._calls_left = None
        self._dumps = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._references = {}
        atexit.register(self._write, report, os.getpid())
        for folder in ("shared", "saves"):
            os.mkdir(folder)
        Path("shared/tokenizer.json").write_text("the user's only copy")
        if habits.links:
            os.symlink("saves", "checkpoints")
            os.symlink("../shared", "saves/shared")
        #: The folder that the job saves into.
        self.saves = "checkpoints" if habits.links else "saves"

    def run(self, train):
        """Runs `train(self)`. What that raises ends the process, as it would end a script."""
        self._install_handlers()
        try:
            if self.habits.threads == "trains on a thread":
                self._training_thread = threading.Thread(target=self._noting, args=[train])
                self._training_thread.start()
                self._training_thread.join()
            else:
                self._noting(train)
        finally:
            self._note_handlers("at the end")
        gc.collect()
        self.seen["freed"] = {name: held() is None for name, held in self._references.items()}

    # The hooks of a job

    @property
    def epoch(self):
        """The number of epochs that are done."""
        return self.steps // BATCHES

    def score(self):
        return SCORES[self.epoch - 1]

    def schedule(self, _):
        """A schedule with state, so that one call too many changes the training."""
        self.seen["schedule calls"] += 1
        return 0.99 ** self.seen["schedule calls"]

    def before_step(self):
        if self._calls_left is not None:
            self._strike()

    def after_step(self):
        self.steps += 1
        if self.steps == BATCHES + BATCHES // 2 and self.habits.signal_from == "after_step":
            self._arm()

    def after_save(self, **objects):
        """Ends an epoch. `objects` are those that a user might pickle, or expect to be freed."""
        if self.epoch == 1:
            self._note_handlers("in mid-run")
            self._references = {name: weakref.ref(thing) for name, thing in objects.items()}
            if self.habits.pickles:
                self.seen["pickles"] = {name: _copies(thing) for name, thing in objects.items()}
        if self.epoch == 2 and self.habits.signal_from == "after_save":
            self._arm()

    def save(self, write, suffix):
        """Saves as the habits say, through `write(path)`, and returns the file's final path."""
        numbered = self.habits.saving in ("every epoch", "rotation")
        path = f"{self.saves}/{self.epoch if numbered else 'last'}{suffix}"
        if self.habits.saving == "rename":
            write(f"{self.saves}/partial{suffix}")
            os.replace(f"{self.saves}/partial{suffix}", path)
        else:
            write(path)
        if self.habits.saving == "rotation" and self.epoch > 1:
            os.remove(f"{self.saves}/{self.epoch - 1}{suffix}")
        return path

    def save_with_a_link(self, folder):
        """For `save_if_best`: a folder that links to the user's shared files."""
        os.mkdir(folder)
        Path(folder, "weights.bin").write_text(f"the weights of epoch {self.epoch}")
        os.symlink(os.path.abspath("shared"), f"{folder}/tokenizer")

    def note_weights(self, arrays):
        joined = b"".join(np.asarray(array).tobytes() for array in arrays)
        self.seen["weights"] = hashlib.sha256(joined).hexdigest()

    @contextlib.contextmanager
    def logging_from_a_thread(self, recorder):
        stop = threading.Event()

        def log():
            while not stop.wait(0.005):
                recorder.log_metrics({"memory": 1.0})

        wanted = recorder is not None and self.habits.threads == "logs from a thread"
        thread = threading.Thread(target=log if wanted else None)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    # What the probes report

    def touched(self):
        if threading.current_thread() is not self._training_thread:
            self.seen["threads on tensors"].add(threading.current_thread().name)

    def waited(self):
        self.seen["blocking reads"] += threading.current_thread() is self._training_thread

    # Signals

    def _install_handlers(self):
        def handler(number, frame):
            self.seen["handler ran at step"] = self.steps
            if self.habits.signal == "raises":
                raise Preempted
            if self.habits.signal == "exits":
                sys.exit(75)

        for number in (signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, handler)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGUSR2, lambda *_: None)
        faulthandler.register(signal.SIGUSR2, self._dumps, all_threads=False, chain=True)

    def _note_handlers(self, when):
        handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
        names = [
            f"{number}: {getattr(handler, '__name__', type(handler).__name__)}"
            for number, handler in sorted(handlers.items())
            if handler != signal.SIG_DFL
        ]
        before = self._dumps.seek(0, os.SEEK_END)
        signal.raise_signal(signal.SIGUSR2)
        native = self._dumps.seek(0, os.SEEK_END) > before
        self.seen.setdefault("handlers", {})[when] = {"in Python": names, "native": native}

    def _arm(self):
        if self.habits.signal:
            self._calls_left = self.habits.signal_at_call
            sys.setprofile(self._count_our_calls)

    def _count_our_calls(self, frame, event, _):
        ours = frame.f_globals.get("__name__", "").startswith("tb_lr_plugin.")
        # Python drops what is raised while a generator is being closed, so none is struck.
        if ours and event in ("call", "c_return") and not frame.f_code.co_flags & 0x20:
            self._calls_left -= 1
            if not self._calls_left:
                self._strike()

    def _strike(self):
        sys.setprofile(None)
        self._calls_left = None
        numbers = {"ctrl-c": signal.SIGINT, "goes on": signal.SIGUSR1}
        signal.raise_signal(numbers.get(self.habits.signal, signal.SIGTERM))

    def _noting(self, train):
        try:
            train(self)
        except BaseException as error:
            self.seen["exception"] = repr(error)
            raise

    def _write(self, report, process):
        if os.getpid() == process:
            Path(report).write_text(json.dumps(self.seen | {"steps": self.steps}, default=sorted))


def _copies(thing):
    """Returns whether the object can be pickled, and whether it can be copied."""
    worked = []
    for method in (pickle.dumps, copy.deepcopy):
        try:
            method(thing)
            worked.append(True)
        except Exception:
            worked.append(False)
    return worked


def probe(owner, names, note):
    """Has `note()` called whenever one of these attributes of a class or a module is called."""

    def noting(original):
        @functools.wraps(original, assigned=["__name__"], updated=[])
        def call(*arguments, **options):
            note()
            return original(*arguments, **options)

        return call

    for name in names.split():
        setattr(owner, name, noting(getattr(owner, name)))
