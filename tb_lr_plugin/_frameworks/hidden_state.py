"""Finds state that a schedule changes when it is called: a counter, an iterator, a random source.

A compiled step does not show its rate, so recording traces the schedule once more. That must not
be done to one that would notice. `planning` demands proof of purity, which few schedules written
with an array library can give; the applied rate matters too much for that, so it is given up only
where the schedule's code, or something that the code can reach, shows such state.
"""

import random
import re
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from tb_lr_plugin._frameworks import planning

#: Ends a sentence that says why a rate is not shown.
REASON = "keeps state or draws random numbers, so asking it again could change the training."

_LIBRARIES = {"jax", "jaxlib", "keras", "numpy", "optax", "tensorflow", "tf_keras", "torch"}
_LIBRARIES |= sys.stdlib_module_names
_MUTABLE = (list, dict, set, deque, np.ndarray)
_RANDOM = (random.Random, np.random.RandomState, np.random.Generator)
# Other random sources, by their full name. `jax.random` is not one: it is given its key.
_RANDOM_NAME = re.compile(r"(?!jax)(\w+\.)*(random|rand|randn|randint|(Seed)?Generator)(\..*)?")
# The methods that change a container, a variable or a tensor.
_CHANGING = re.compile(
    r"pop\w*|append\w*|extend\w*|insert|remove|clear|update|setdefault|add|discard|rotate"
    r"|assign\w*|[a-z]+_"
)


def is_in(schedule: Any, copied: bool = False) -> bool:
    """`copied` says that a shallow copy will be called, which may assign its own attributes."""
    reach = _Reach.of(schedule)
    if reach.assigns_variable:
        return True
    changing = [name for name in reach.read if _CHANGING.fullmatch(name)]
    for value in reach.values.values():
        if isinstance(value, (Iterator, *_RANDOM)) or _is_random(value):
            return True
        if isinstance(value, _MUTABLE) and reach.assigns_item:
            return True
        if _is_library(type(value)) and any(hasattr(type(value), name) for name in changing):
            return True
        assigned = [item for name, item in _attributes(value) if name in reach.assigned]
        if copied and value is schedule:  # `+=` on a list changes the original's too.
            assigned = [item for item in assigned if isinstance(item, _MUTABLE)]
        if assigned:
            return True
    return False


@dataclass
class _Reach:
    """The objects that calling a schedule may touch, and what the user's code among them does.

    Of an object's attributes, only those are followed whose names occur in that code.
    """

    values: dict[int, Any] = field(default_factory=dict)
    #: The names of the attributes that are read, and of those that are assigned.
    read: set[str] = field(default_factory=lambda: {"__call__", "__wrapped__"})
    assigned: set[str] = field(default_factory=set)
    assigns_variable: bool = False
    assigns_item: bool = False

    @staticmethod
    def of(schedule: Any) -> "_Reach":
        reach, waiting = _Reach(), [schedule]
        while waiting:
            value = waiting.pop()
            if id(value) not in reach.values and not isinstance(value, int | float | str):
                reach.values[id(value)] = value
                waiting += reach._held_by(value)
            if not waiting:  # Code that was found late may name attributes of what was found early.
                waiting = [
                    item
                    for owner in reach.values.values()
                    for name, item in _attributes(owner)
                    if name in reach.read and id(item) not in reach.values
                    if not isinstance(item, int | float | str)
                ]
        return reach

    def _held_by(self, value: Any) -> list[Any]:
        if isinstance(value, FunctionType):
            held = [*planning.closure(value).values(), *planning.defaults(value)]
            return held if _is_library(value) else held + self._read_code(value)
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, BuiltinMethodType | MethodWrapperType):
            if isinstance(value.__self__, ModuleType):
                return []
            self.read.add(value.__name__)
            return [value.__self__]
        if isinstance(value, partial):
            return [value.func, *value.args, *value.keywords.values()]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, dict):
            return list(value.values())
        return list(value) if isinstance(value, list | tuple) else []

    def _read_code(self, function: FunctionType) -> list[Any]:
        """Notes what a function does, and returns the global variables that it reads."""
        steps = list(planning.instructions(function.__code__))
        appended, used = set[str](), set[str]()
        for step, following in pairwise(steps):
            action, name = step.opname.replace("DELETE", "STORE"), step.argval
            if action in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR") and name != "append":
                self.read.add(name)
            elif action == "STORE_ATTR":
                self.assigned.add(name)
            outer = action == "STORE_DEREF" and name in function.__code__.co_freevars
            self.assigns_variable |= outer or action == "STORE_GLOBAL"
            self.assigns_item |= action in ("STORE_SUBSCR", "STORE_SLICE")
            if action.startswith("LOAD_") and isinstance(name, str):
                (appended if following.argval == "append" else used).add(name)
        # A list that is only appended to is a log, and has no say in the rate.
        made_here = {
            following.argval
            for step, following in pairwise(steps)
            if (step.opname, following.opname) == ("BUILD_LIST", "STORE_FAST")
        }
        if (appended & used) - made_here:
            self.read.add("append")
        loaded = (step.argval for step in steps if step.opname == "LOAD_GLOBAL")
        imported = (step.argval for step in steps if step.opname == "IMPORT_NAME")
        return [*map(function.__globals__.get, loaded), *map(sys.modules.get, imported)]


def _attributes(value: Any) -> list[tuple[str, Any]]:
    """Its own and those from the user's classes, without running a property."""
    classes = (value if isinstance(value, type) else type(value)).__mro__
    own = {} if isinstance(value, type) else getattr(value, "__dict__", {})
    spaces = [own, *(vars(base) for base in classes if not _is_library(base))]
    return [pair for space in spaces for pair in list(space.items())]


def _is_library(code: FunctionType | type) -> bool:
    module = code.__module__ if isinstance(code, type) else code.__globals__.get("__name__")
    return str(module).partition(".")[0] in _LIBRARIES


def _is_random(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return bool(_RANDOM_NAME.fullmatch(value.__name__))
    named = value if isinstance(value, FunctionType | BuiltinMethodType) else type(value)
    return bool(_RANDOM_NAME.fullmatch(f"{named.__module__}.{named.__name__}"))
