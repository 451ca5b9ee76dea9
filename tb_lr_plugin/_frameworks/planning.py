"""Whether a schedule may be asked ahead of the training, and at which steps.

A schedule may count its calls, read a generator or draw random numbers, and asking it would then
change the training. So a run gets a plan unasked only if its schedule is known to be pure: it is
made of a library's own parts, of plain data, and of functions that can do nothing but arithmetic.
"""

import bisect
import contextlib
import dis
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, cast

import numpy as np

from tb_lr_plugin._analysis.series import Steps

#: A plan of a longer run holds half of its points at the start, and spreads the rest evenly.
MAX_POINTS = 2000

_CONSTANTS = (type(None), bool, int, float, str, range)
_CONTAINERS = (list, tuple, dict, Counter)
_ARITHMETIC = (
    *(abs, all, any, bool, divmod, enumerate, float, int, len, max, min, pow, range, round, sum),
    *(zip, bisect.bisect_left, bisect.bisect_right, np.clip, np.interp),
)
# The instructions that get at attributes, import, or assign a variable of another scope.
_OUTWARD = {*(dis.opname[code] for code in dis.hasname), "STORE_DEREF", "DELETE_DEREF"}
_OUTWARD -= {"LOAD_GLOBAL"}
_UNKNOWN = object()


class NotPureError(Exception):
    """A schedule that is not known to be pure. The text is the note for the run."""

    def __init__(self, part: object) -> None:
        super().__init__(
            f"This run has no plan: its schedule depends on `{_name(part)}`, which may keep state, "
            "so asking it ahead could change the training. To get a plan, call "
            "`preview(schedule, steps, log_dir)` on a second copy of the schedule before training."
        )


@dataclass(frozen=True)
class Library:
    """What a framework's own schedules are made of."""

    #: The modules whose classes and functions keep no state outside the schedule's attributes.
    modules: tuple[str, ...]
    #: Other types that those may hold, such as tensors.
    data: tuple[type, ...] = ()

    def owns(self, code: FunctionType | type) -> bool:
        """Whether it was written there. `functools.wraps` copies `__module__`, but not globals."""
        if isinstance(code, FunctionType):
            return code.__globals__.get("__name__") in self.modules
        members = [member for base in code.__mro__ for member in vars(base).values()]
        methods = [member for member in members if isinstance(member, FunctionType)]
        return code.__module__ in self.modules and all(map(self.owns, methods))


def require_pure(schedule: Any, library: Library) -> None:
    """Raises NotPureError unless asking a copy of `schedule` is known to change nothing else."""
    seen: set[int] = set()
    waiting = [schedule]
    while waiting:
        part = waiting.pop()
        if id(part) not in seen:
            seen.add(id(part))
            waiting += _parts(part, library)


def spread(count: int) -> Steps:
    """At most `MAX_POINTS` of the numbers below `count`, with the first ones and the last."""
    if count <= MAX_POINTS:
        return np.arange(count)
    head = MAX_POINTS // 2
    rest = np.linspace(head, count - 1, MAX_POINTS - head).round().astype(np.int64)
    return np.append(np.arange(head), rest)


def closure(function: FunctionType) -> dict[str, Any]:
    """The variables that a function has from the functions around it."""
    held = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A variable that was never assigned.
            held[name] = cell.cell_contents
    return held


def defaults(function: FunctionType) -> list[Any]:
    """The default values of a function's arguments."""
    return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of a function, and of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


def _parts(part: Any, library: Library) -> list[Any]:
    """What else must be pure for `part` to be."""
    if isinstance(part, (np.ndarray, *library.data)) or _is_inert(part, set()):
        return []
    if type(part) in _CONTAINERS:
        return list(part.values() if isinstance(part, dict) else part)
    if isinstance(part, FunctionType) and library.owns(part):
        return list(closure(part).values())
    if isinstance(part, MethodType) and library.owns(type(part.__self__)):
        return [part.__func__, part.__self__]
    if type(part) is partial and isinstance(part.func, FunctionType) and library.owns(part.func):
        return [part.func, *part.args, *part.keywords.values()]
    if library.owns(type(part)):
        return list(vars(part).values())
    raise NotPureError(part)


def _is_inert(value: Any, seen: set[int]) -> bool:
    """Whether it cannot be changed, and changes nothing when it is called with numbers."""
    if type(value) in _CONSTANTS or isinstance(value, np.number | np.bool_) or id(value) in seen:
        return True
    if type(value) is tuple:
        return all(_is_inert(item, seen) for item in value)
    if type(value) is partial:
        return _is_inert((value.func, *value.args, *value.keywords.values()), seen)
    if isinstance(value, FunctionType):
        seen.add(id(value))
        return all(_is_inert(item, seen) for item in [*defaults(value), *_reached(value)])
    if isinstance(value, BuiltinFunctionType) and value.__self__ is math:
        return True
    if isinstance(value, np.ufunc):  # `frompyfunc` makes one of any function.
        return value is getattr(np, value.__name__, None)
    return any(value is known for known in _ARITHMETIC)


def _reached(function: FunctionType) -> Iterator[Any]:
    """The outer variables and the members of modules that a function reads.

    Whatever else it does outside itself shows as `_UNKNOWN`.
    """
    builtins = cast(Any, function).__builtins__  # mypy loses this name in its cache.
    outer, held = {**builtins, **function.__globals__}, closure(function)

    def loaded(step: dis.Instruction) -> Any:
        if step.opname == "LOAD_GLOBAL":
            return outer.get(step.argval, _UNKNOWN)
        return held.get(step.argval) if step.opname == "LOAD_DEREF" else None

    steps = list(instructions(function.__code__))
    yield from (value for value in map(loaded, steps) if not isinstance(value, ModuleType))
    for before, step in pairwise([steps[0], *steps]):
        owner = loaded(before)
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(owner, ModuleType):
            yield vars(owner).get(step.argval, _UNKNOWN)
        elif step.opname in _OUTWARD:
            yield _UNKNOWN


def _name(part: object) -> str:
    while isinstance(part, partial):
        part = part.func
    named = part if isinstance(part, FunctionType | MethodType) else type(part)
    return named.__qualname__.replace("<locals>.", "")
