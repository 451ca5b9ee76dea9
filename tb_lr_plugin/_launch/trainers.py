"""Gives the trainers of Keras, Lightning and Hugging Face their callback."""

import functools
import importlib
import inspect
import os
import weakref
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from tb_lr_plugin._launch.launch import Launch
from tb_lr_plugin._record.faults import Faults

#: Gets a call of a trainer's method, and adds our callback to its arguments or to the trainer.
_AddCallback = Callable[[inspect.BoundArguments], None]


class Trainers:
    """The patches on the trainers' `fit` and `train` methods, and a note of what they did."""

    def __init__(self, launch: Launch, faults: Faults) -> None:
        self._launch, self._faults = launch, faults
        #: How many trainers are at work. Their optimizers and saves are left to the callback.
        self.at_work = 0
        self._log_dirs: weakref.WeakKeyDictionary[object, str | None] = weakref.WeakKeyDictionary()
        self._lines: dict[str, None] = {}
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._lines.clear)

    def patch_keras(self, keras: ModuleType) -> None:
        """Patches Keras's `Model.fit` to add our callback, unless it is given a `CallbackList`."""

        def add(call: inspect.BoundArguments) -> None:
            given = call.arguments.get("callbacks") or []
            if isinstance(given, keras.callbacks.CallbackList):
                self._lines["Keras's fit was given a CallbackList, and was not recorded."] = None
                return
            others = list(given) if isinstance(given, list | tuple) else [given]
            if ours := self._callback("keras", "Keras's fit", call.args[0], others):
                call.arguments["callbacks"] = [*others, ours]

        self._wrap(keras.Model, "fit", add)

    def patch_lightning(self, lightning: ModuleType) -> None:
        """Patches Lightning's `Trainer.fit` to put our callback first among the trainer's."""

        def add(call: inspect.BoundArguments) -> None:
            trainer, model = call.args[:2]
            if ours := self._callback("lightning", "Lightning's Trainer", model, trainer.callbacks):
                trainer.callbacks.insert(0, ours)  # Lightning keeps its checkpoint callbacks last.

        self._wrap(lightning.Trainer, "fit", add)

    def patch_transformers(self, transformers: ModuleType) -> None:
        """Patches Hugging Face's `Trainer.train` to add our callback to the trainer."""

        def add(call: inspect.BoundArguments) -> None:
            trainer = call.args[0]
            others = trainer.callback_handler.callbacks
            if ours := self._callback("huggingface", "Hugging Face's Trainer", trainer, others):
                trainer.add_callback(ours)

        self._wrap(transformers.Trainer, "train", add)

    def closing_lines(self) -> list[str]:
        """Returns the lines to print at exit on which trainers got our callback."""
        if self._lines and self._launch.printed:
            return [
                *self._lines,
                "--printed was not used there, since a trainer gives its metrics.",
            ]
        return list(self._lines)

    def _wrap(self, owner: type, name: str, add: _AddCallback) -> None:
        """Replaces a trainer's method with one that first calls `add` to put our callback in.

        While the method runs, it is counted in `at_work`.
        """
        original = getattr(owner, name)
        signature = inspect.signature(original)

        @functools.wraps(original)
        def with_callback(*arguments: Any, **options: Any) -> Any:
            with self._faults.guard(f"add the callback to {owner.__name__}.{name}"):
                call = signature.bind(*arguments, **options)
                add(call)
                arguments, options = call.args, call.kwargs
            self.at_work += 1
            try:
                return original(*arguments, **options)
            finally:
                self.at_work -= 1

        setattr(owner, name, with_callback)

    def _callback(
        self, framework: str, title: str, trained: object, others: Iterable[object]
    ) -> object | None:
        """Returns a new `LRCurveCallback` for the framework, or None if `others` include one.

        What is `trained` again, be it a model or a trainer, carries on in its earlier run.
        """
        callback = importlib.import_module(f"tb_lr_plugin.{framework}").LRCurveCallback
        if any(isinstance(other, callback) for other in others):
            if trained not in self._log_dirs:
                self._launch.count_training()
                self._lines[f"{title} has its own LRCurveCallback, whose arguments hold."] = None
            return None
        if trained not in self._log_dirs:
            self._log_dirs[trained] = self._launch.new_run()
        arguments = self._launch.arguments(self._log_dirs[trained])
        if framework == "huggingface" and not self._launch.monitor:
            del arguments["monitor"]  # The callback's default follows `metric_for_best_model`.
        added: object = callback(**arguments)
        self._lines[f"{title} got the callback, for its rates, metrics and checkpoints."] = None
        return added
