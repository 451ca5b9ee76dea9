"""The one test of whether a schedule is safe to call: it is pure, stateful or unknown.

A schedule may count its calls, read a generator or draw random numbers, and asking it once more
would then change the training. The test runs nothing. It reads the user's code, follows every
object that the code can reach, and checks each action of the code against those objects. The
array libraries' own functions are trusted, unless their names tell of an effect.
"""

import builtins
import contextlib
import random
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from inspect import getargs, isroutine
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, Literal

import numpy as np

from tb_lr_plugin._frameworks import bytecode
from tb_lr_plugin._frameworks.bytecode import ANYTHING, CALL, IN_PLACE, NEW, SET_ATTRIBUTE, SET_ITEM
from tb_lr_plugin._frameworks.patches import unwrapped

#: Packages that compute, or hold settings. Their code is not read.
_TRUSTED = frozenset(
    "jax jaxlib keras ml_dtypes numpy optax scipy tensorflow tf_keras torch absl ml_collections "
    "omegaconf builtins bisect cmath collections copy decimal fractions functools itertools math "
    "operator statistics".split()
)
#: Modules whose schedules may hold, and call, functions of the user's.
_SCHEDULES = re.compile(
    r"(tf_)?keras\..*\.learning_rate_schedule|torch\.optim\.(lr_scheduler|swa_utils)"
    r"|transformers\.optimization|optax\..*"
)
# The words in the full name of a library's function that tell of random numbers, or other effects.
_DRAWS = re.compile(
    r"(?!jax|.*stateless).*\b(random|rand|randn|randint|randperm|bernoulli|multinomial|normal"
    r"|poisson|dropout|secrets|(Seed)?Generator)\b"
)
_HAS_EFFECTS = re.compile(
    r".*\b(print|debug|callback|summary|io|logging|save\w*|load\w*|write|tofile|assign|copyto"
    r"|script|seed|distributed|Variable|setitem|delitem)\b"
)
_OPAQUE_BUILTINS = "open input exec eval getattr setattr delattr vars globals __import__".split()
#: The methods that change a container, a variable or a tensor.
_CHANGING = re.compile(
    r"pop\w*|append\w*|extend\w*|insert|remove|clear|update|setdefault|add|add_\w+|discard|rotate"
    r"|sort|reverse|fill|assign\w*|__(set|del)(item|attr)__|[a-z][a-z_]*_"
)
_METHOD_OF = {SET_ITEM: "__setitem__", IN_PLACE: "__iadd__"}
#: The methods that an operator or a built-in may call on an object of the user's.
_IMPLICIT = [f"__{name}__" for name in "call getitem getattr iter len float enter exit".split()]
_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, range, np.generic)
_RANDOM = (random.Random, np.random.RandomState, np.random.Generator)
#: A schedule that reaches more objects holds a model or a data set, and takes too long to judge.
_MAX_OBJECTS = 5000


@dataclass(frozen=True)
class Purity:
    """A verdict on a schedule. Only a pure one may be called more often than training calls it."""

    kind: Literal["pure", "stateful", "unknown"]
    #: The name of the part that keeps state, or that could not be judged.
    part: str | None = None
    #: The name of a list or an object that the user's code reads. Training may change that, so
    #: the rates that a pure schedule gives now need not be those that it will give later.
    changeable: str | None = None

    @property
    def reason(self) -> str:
        """Why the schedule is unsafe to call, as the end of a sentence whose subject it is."""
        if self.kind == "stateful":
            cause = f"keeps state or draws random numbers (`{self.part}`)"
        else:
            cause = f"uses `{self.part}`, which is not known to be free of effects"
        return f"{cause}, so asking it again could change the training."


def purity(schedule: object, copied: bool = False) -> Purity:
    """Tells whether a function, a callable object or a torch scheduler is safe to call.

    `copied` says that a shallow copy will be called, which may assign its own attributes.
    """
    return _Search(schedule, copied).run()


def is_in(schedule: object) -> bool:
    """Returns whether a schedule has hidden state or may have, and so must not be called."""
    return purity(schedule).kind != "pure"


def closure(function: FunctionType) -> dict[str, Any]:
    """Returns, by name, the variables that a function has from the functions around it."""
    held = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A variable that was never assigned.
            held[name] = cell.cell_contents
    return held


class _Search:
    """A search through the objects that one schedule can reach, up to the first sign of state."""

    def __init__(self, schedule: object, copied: bool) -> None:
        self._own_copy = schedule if copied else None
        #: The objects found so far, by their origin and id. See `bytecode` for origins and actions.
        self._reached: dict[tuple[str, int], object] = {}
        self._actions = defaultdict[str, set[str]](set)
        self._actions[NEW].update(_IMPLICIT, [] if callable(schedule) else ["step"])
        self._done: set[tuple[object, ...]] = set()
        self._stateful: str | None = None
        self._unknown: str | None = None
        self._changeable: str | None = None
        self._reach(schedule)

    def run(self) -> Purity:
        """Returns whether the schedule is pure, by checking all that its code reaches and does."""
        done = -1
        # Code that is found late may act on an object that was found early.
        while done != len(self._done) and not self._stateful:
            done = len(self._done)
            for (origin, key), value in list(self._reached.items()):
                if len(self._reached) > _MAX_OBJECTS:
                    return Purity("unknown", self._unknown or _name(value))
                if self._is_new(key):
                    self._look_at(value)
                for source in dict.fromkeys((origin, ANYTHING, NEW)):
                    for action in sorted(self._actions[source]):
                        if self._is_new(key, source, action):
                            self._act(value, action, source)
        if self._stateful:
            return Purity("stateful", self._stateful)
        return Purity("unknown" if self._unknown else "pure", self._unknown, self._changeable)

    def _is_new(self, *work: object) -> bool:
        """Marks a piece of work as done, and returns whether it was still to be done."""
        known = work in self._done
        self._done.add(work)
        return not known

    def _reach(self, value: object, origin: str = ANYTHING) -> None:
        """Queues an object to be checked for side effects, unless it is a constant."""
        if not isinstance(value, _CONSTANTS):
            self._reached[origin, id(value)] = unwrapped(value)

    def _look_at(self, value: object) -> None:
        """Checks whether an object is stateful or opaque by its type, and queues what it holds."""
        held: Iterable[object] = ()
        if isinstance(value, (Iterator, *_RANDOM)):
            self._found_state(_name(value))
        elif isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            self._follow_method(value.__func__, value.__self__)
        elif isinstance(value, FunctionType) and not _is_library(value):
            self._read(value)
        elif isinstance(value, partial):
            held = [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, dict | list | tuple | set | frozenset | deque):
            held = list(dict.values(value) if isinstance(value, dict) else value)
        elif _is_library(value if isinstance(value, type) or _is_routine(value) else type(value)):
            held = self._look_at_library(value)
        elif _is_routine(value):  # It is compiled, so it cannot be read.
            self._found_unknown(_name(value))
        elif not isinstance(value, type):
            self._changeable = self._changeable or _name(value)
        for item in held:
            self._reach(item)

    def _look_at_library(self, value: Any) -> list[object]:
        """Judges a library's function or object by its name. Returns what it may call in turn."""
        owner = getattr(value, "__self__", None) if _is_routine(value) else None
        if owner is not None and not isinstance(owner, ModuleType):  # Such as `[1, 2].pop`.
            self._note_call(value, owner)
            return []
        words = _full_name(value).replace("_", " ")
        if _DRAWS.match(words) and not isinstance(value, ModuleType):
            self._found_state(_name(value))
        if not callable(value) or (_is_schedule(value) and not _is_published(value)):
            return list(closure(value).values()) if isinstance(value, FunctionType) else []
        if _is_wrapper(value) and not _is_published(value):
            return [value.__wrapped__]
        trusted = _is_published(value) and (_package(value) in _TRUSTED or _is_schedule(value))
        opaque = any(value is vars(builtins)[name] for name in _OPAQUE_BUILTINS)
        if opaque or not trusted or _HAS_EFFECTS.match(words):
            self._found_unknown(_name(value))
        return []

    def _follow_method(self, function: FunctionType, owner: object) -> None:
        """Reads a method of the user's, or notes a library's method as an action on its owner."""
        if _is_library(function):
            self._note_call(function, owner)
        else:
            self._read(function, owner)

    def _note_call(self, method: Any, owner: object) -> None:
        """Queues the owner of a library's method to be checked, with the call as its action."""
        origin = f"{id(method)} self"
        self._reach(owner, origin)
        self._actions[origin].add(method.__name__)

    def _read(self, function: FunctionType, owner: object = None) -> None:
        """Scans a user's function for side effects, and queues the objects that it uses.

        `owner` is the function's first argument, if that is known.
        """
        code, scope = function.__code__, f"{id(function)} "
        arguments = getargs(code).args
        if owner is not None and arguments:
            self._reach(owner, scope + arguments[0])
        if not self._is_new("read", id(function), owner is None):
            return
        behaviour = bytecode.behaviour(code, bound=owner is not None)
        for origin, action in behaviour.actions:
            is_variable = origin.isidentifier()
            self._actions[scope + origin if is_variable else origin].add(action)
        if behaviour.rebinds:
            self._found_state(min(behaviour.rebinds))
        outer = {**vars(builtins), **function.__globals__}
        positional = reversed(arguments[: code.co_argcount])
        variables = [
            *((name, outer.get(name)) for name in sorted(behaviour.globals)),
            *closure(function).items(),
            *zip(positional, reversed(function.__defaults__ or ()), strict=False),
            *(function.__kwdefaults__ or {}).items(),
        ]
        for name, value in variables:
            self._reach(value, scope + name)
            if not isinstance(value, (*_CONSTANTS, tuple, ModuleType)) and not callable(value):
                self._changeable = self._changeable or name
        for module in sorted(behaviour.imports):
            if module not in sys.modules:
                self._found_unknown(module)
            self._reach(sys.modules.get(module))

    def _act(self, value: object, action: str, origin: str) -> None:
        """Checks whether a call, assignment or attribute read would modify `value`.

        If not, the code or attribute that it leads to is checked next. An action on something `NEW`
        changes nothing that lasts, but may run the same methods.
        """
        if action == CALL:
            for name in ("__new__", "__init__", "__post_init__") if isinstance(value, type) else ():
                self._follow_members(value, name, NEW)
        elif origin != NEW and self._changes(value, action, origin):
            found = self._found_unknown if origin == ANYTHING else self._found_state
            variable = origin.rpartition(" ")[2].lstrip(".")
            found(variable if variable.isidentifier() and variable != "self" else _name(value))
        elif not action.isidentifier():
            return
        elif isinstance(value, ModuleType):
            # A module may load a member only when it is asked for it.
            traced = origin not in (ANYTHING, NEW)
            member = getattr(value, action, None) if traced else vars(value).get(action)
            self._reach(None if origin == NEW else member, f".{action}")
        else:
            self._follow_members(value, action, origin)

    def _changes(self, value: object, action: str, origin: str) -> bool:
        """Whether an action would modify the object that it is done to."""
        if action == SET_ATTRIBUTE:
            fixed = isinstance(value, tuple) or (origin == ANYTHING and _is_routine(value))
            return value is not self._own_copy and not fixed
        # `rate *= 0.5` on a result or an argument is nearly always arithmetic on a number.
        if action == IN_PLACE and origin == ANYTHING:
            return False
        method = getattr(type(value), _METHOD_OF.get(action, action), None)
        changing = action in _METHOD_OF or bool(_CHANGING.fullmatch(action))
        return changing and callable(method) and (action in _METHOD_OF or _is_library(method))

    def _follow_members(self, value: object, name: str, origin: str) -> None:
        """Queues the attribute `name` of an object and its classes to be checked. Runs nothing."""
        is_class = isinstance(value, type)
        classes = (value if isinstance(value, type) else type(value)).__mro__
        # A torch scheduler's copy has a stand-in for the optimizer.
        if name == "optimizer" and any(base.__name__ == "LRScheduler" for base in classes):
            return
        is_open = _package(classes[0]) not in _TRUSTED or _is_schedule(classes[0])
        if is_open and not is_class:
            self._reach(getattr(value, "__dict__", {}).get(name), f".{name}")
        members = [vars(base)[name] for base in classes if name in vars(base)]
        # What `super()` returns is not traced, and may lead to an overridden member.
        for member in members if origin == ANYTHING else members[:1]:
            bound = None if is_class or isinstance(member, staticmethod) else value
            member = _function_of(member)
            if isinstance(member, MemberDescriptorType):  # A slot.
                self._reach(getattr(bound, name, None), f".{name}")
            elif not _is_routine(member):
                self._reach(member if is_open and not name.startswith("__") else None, f".{name}")
            elif isinstance(member, FunctionType) and not _is_library(member):
                self._read(member, bound)
            elif isinstance(member, FunctionType) and _is_schedule(member):
                for code in bytecode.nested(member.__code__):
                    self._actions[NEW].update(code.co_names)
            elif origin != NEW and (_package(member) not in _TRUSTED or _HAS_EFFECTS.match(name)):
                self._found_unknown(f"{_name(value)}.{name}")

    def _found_state(self, part: str) -> None:
        """Notes the first part of the schedule that is found to keep state."""
        self._stateful = self._stateful or part

    def _found_unknown(self, part: str) -> None:
        """Notes the first part of the schedule that cannot be judged."""
        self._unknown = self._unknown or part


def _is_routine(value: object) -> bool:
    """Whether a value is a function or a method, and not a wrapper such as `jax.jit` makes."""
    return isinstance(value, FunctionType) or (isroutine(value) and not _is_wrapper(value))


def _is_wrapper(value: object) -> bool:
    """Whether a value wraps a function, as shown by its `__wrapped__` attribute."""
    return hasattr(value, "__wrapped__")


def _function_of(member: object) -> object:
    """The function behind a property, a static method or a class method."""
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    if isinstance(member, cached_property):
        return member.func
    return member.fget if isinstance(member, property) else member


def _module(value: object) -> str:
    """Returns the name of the module that defines a function, a class, or an object's class."""
    if isinstance(value, FunctionType):  # `functools.wraps` copies `__module__`, but not globals.
        return str(value.__globals__.get("__name__"))
    value = getattr(value, "__objclass__", value) if _is_routine(value) else value
    named = isinstance(value, type) or _is_routine(value)
    return str((named and getattr(value, "__module__", None)) or type(value).__module__)


def _package(value: object) -> str:
    """Returns the top-level package that defines a value, without leading underscores."""
    return _module(value).partition(".")[0].lstrip("_")  # `_bisect` is the core of `bisect`.


def _is_schedule(value: object) -> bool:
    """Whether a value comes from a library's module of learning-rate schedules."""
    return bool(_SCHEDULES.fullmatch(_module(value)))


def _is_library(code: object) -> bool:
    """Whether a function or a class comes from the standard library or a trusted package."""
    return _is_library_module(_module(code))


def _is_library_module(name: str) -> bool:
    """Whether a module is of the standard library, a trusted package or known schedules."""
    package = name.partition(".")[0]
    known = package in _TRUSTED or package in sys.stdlib_module_names
    return known or bool(_SCHEDULES.fullmatch(name))


def _is_published(value: object) -> bool:
    """Whether a library exports a value under its name, so that it wraps no code of the user's."""
    homes = map(str, (getattr(value, "__module__", None), _module(value), _package(value)))
    libraries = (sys.modules.get(home) for home in homes if _is_library_module(home))
    return any(getattr(library, _name(value), None) is value for library in libraries)


def _full_name(value: object) -> str:
    """Returns a value's module and name, joined by a dot."""
    return f"{getattr(value, '__module__', None) or _module(value)}.{_name(value)}"


def _name(value: object) -> str:
    """Returns a callable's own name, or else the name of the value's class."""
    name = getattr(value, "__name__", None) if callable(value) else None
    return name if isinstance(name, str) else type(value).__name__
