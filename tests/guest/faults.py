"""Faults to plant in the Recorder, which show that the differential test can see each kind."""

import contextlib
import os
import shutil
import signal
import threading

from tb_lr_plugin import Recorder
from tests.guest.user import LOG_DIR


def _before(method, action):
    original = getattr(Recorder, method)

    def planted(self, *arguments, **options):
        action(*arguments)
        return original(self, *arguments, **options)

    setattr(Recorder, method, planted)


def _delete_through_a_link(path):
    with contextlib.suppress(FileNotFoundError):
        os.remove(f"{os.path.dirname(path)}/shared/tokenizer.json")


def _copy_whatever_the_room(path):
    os.makedirs(LOG_DIR, exist_ok=True)
    shutil.copy(path, f"{LOG_DIR}/copy")


def _swallow_exceptions():
    original = Recorder.log_metrics

    def planted(self, *arguments, **options):
        with contextlib.suppress(Exception):
            original(self, *arguments, **options)

    Recorder.log_metrics = planted


def _put_a_handler_back(*_):
    signal.signal(signal.SIGUSR2, signal.getsignal(signal.SIGUSR2))


def _read(metrics):
    for value in metrics.values():
        if hasattr(value, "item"):
            value.item()


def _read_on_a_thread(metrics):
    thread = threading.Thread(target=_read, args=[metrics], name="planted")
    thread.start()
    thread.join()


def _tie_a_lock_to(optimizer, scheduler):
    optimizer.defaults["lock"] = threading.Lock()


_held = []

_FAULTS = {
    "deletes through a link": lambda: _before("log_checkpoint", _delete_through_a_link),
    "copies whatever the room": lambda: _before("log_checkpoint", _copy_whatever_the_room),
    "swallows exceptions": _swallow_exceptions,
    "puts a handler back": lambda: _before("watch", _put_a_handler_back),
    "reads at every step": lambda: _before("log_metrics", _read),
    "reads on a thread": lambda: _before("log_metrics", _read_on_a_thread),
    "breaks pickling": lambda: _before("watch", _tie_a_lock_to),
    "holds the optimizer": lambda: _before("watch", lambda optimizer, _: _held.append(optimizer)),
    "calls the schedule": lambda: _before("watch", lambda _, lr: lr.lr_lambdas[0](0)),
}


def plant(name):
    _FAULTS[name]()
