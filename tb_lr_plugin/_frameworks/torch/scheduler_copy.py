"""Copies a scheduler, so that it can be stepped without touching the user's objects."""

import copy
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch

from tb_lr_plugin._frameworks.torch.protocols import TorchScheduler

#: What lies deeper than this, or in a longer list or dict, is shared and not copied. Chosen by eye.
_MAX_DEPTH = 12
_MAX_ITEMS = 10_000


@contextmanager
def scheduler_copy(scheduler: TorchScheduler) -> Iterator[TorchScheduler]:
    """Yields a copy of a scheduler that sets the rates of a stand-in optimizer.

    No weight and no optimizer state is copied. Warnings are silenced while the copy is in use.
    """
    real = scheduler.optimizer
    optimizer = object.__new__(torch.optim.Optimizer)
    copies: dict[int, Any] = {id(real): optimizer}
    groups = [
        {key: item if key == "params" else _copy(item, copies, 0) for key, item in group.items()}
        for group in real.param_groups
    ]
    # DeepSpeed's wrapper has no defaults.
    defaults = dict(getattr(real, "defaults", {}))
    vars(optimizer).update(param_groups=groups, defaults=defaults, state={})

    # torch warns of a scheduler that steps without its optimizer.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield _copy_object(scheduler, copies, 0)


@contextmanager
def random_state_restored() -> Iterator[None]:
    """Puts back the global random states of Python, NumPy and torch as the context ends.

    It is not for use in training, where it would also undo the draws of a thread that loads data.
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _copy(value: Any, copies: dict[int, Any], depth: int) -> Any:
    """Returns a copy of whatever a schedule could keep state in, and any other value itself.

    `copies` holds the copies so far, by the id of their originals.

    `deepcopy` will not do: it shares a function's closure, and follows a method to a whole model.
    """
    if id(value) in copies or depth > _MAX_DEPTH:
        return copies.get(id(value), value)
    inner = partial(_copy, copies=copies, depth=depth + 1)
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True) if value.numel() == 1 else value
    if type(value) in (list, tuple) and len(value) <= _MAX_ITEMS:
        return type(value)(map(inner, value))
    if isinstance(value, dict) and len(value) <= _MAX_ITEMS:
        copied = copies[id(value)] = copy.copy(value)
        for key, item in value.items():
            copied[key] = inner(item)
        return copied
    if isinstance(value, FunctionType) and value.__closure__:
        cells = tuple(CellType(inner(cell.cell_contents)) for cell in value.__closure__)
        function = FunctionType(value.__code__, value.__globals__, None, value.__defaults__, cells)
        function.__kwdefaults__ = value.__kwdefaults__
        return function
    if isinstance(value, MethodType):
        return MethodType(value.__func__, inner(value.__self__))
    if isinstance(value, partial):
        return partial(inner(value.func), *inner(value.args), **inner(value.keywords))
    # A copy with a finaliser would release what the original still uses.
    kind: Any = type(value)
    ordinary = kind.__new__ is object.__new__ and not hasattr(kind, "__del__")
    if ordinary and hasattr(value, "__dict__"):
        return _copy_object(value, copies, depth)
    return value


def _copy_object(value: Any, copies: dict[int, Any], depth: int) -> Any:
    """Returns a copy of an ordinary object, which is shallow unless it may be a schedule."""
    copied = copies[id(value)] = object.__new__(type(value))
    # A schedule may refer to a model or a trainer, which is too large to follow any further.
    schedule = not depth or callable(value) or hasattr(value, "last_epoch")
    shallow = isinstance(value, torch.nn.Module) or not schedule
    for name, item in vars(value).items():
        vars(copied)[name] = item if shallow else _copy(item, copies, depth + 1)
    return copied
