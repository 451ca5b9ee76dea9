"""Reads from a function's bytecode what it does to which of its variables, without running it.

Source text would be easier to read, but a function from `exec` or `python -c` has none. The
instructions differ in each version of Python, so one that is not named here is taken to produce
`ANYTHING`. That can lose a proof of purity, and cannot make a false one.
"""

import dis
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from inspect import getargs
from itertools import zip_longest
from types import CodeType

#: Where an object comes from is its origin: a variable's name, a dot and an attribute's name, or
#: one of these two. `ANYTHING` was not traced, and `NEW` was made during the call.
ANYTHING, NEW = "<anything>", "<new>"
#: What is done to an object is an action: the name of an attribute that is read, or one of these.
CALL, SET_ATTRIBUTE, SET_ITEM, IN_PLACE = "<call>", "<set attribute>", "<set item>", "<in place>"

_SLICE, _COMPREHENSION, _NULL = "<slice>", "<comprehension>", "<null>"
# Functions and methods whose result is a container of its own.
_COPYING = re.compile(
    r"\.?(list|dict|set|sorted|deque|copy|deepcopy|clone|tolist|array|arange|linspace"
    r"|(zeros|ones|empty|full)(_like)?)|<comprehension>"
)
_VARIABLE = re.compile(r"(LOAD|STORE)_(?:FAST|DEREF|CLOSURE)")
_CALLS = re.compile(r"CALL(_FUNCTION.*|_METHOD|_KW)?")
_MAKES_NEW = re.compile(r"BUILD_.*|BINARY_.*|LOAD_CONST|LOAD_SMALL_INT|UNARY_.*")
_PRODUCES_NOTHING = re.compile(
    r"POP_.*|JUMP.*|NOP|NOT_TAKEN|RESUME|PRECALL|KW_NAMES|EXTENDED_ARG|END_FOR"
    r"|LIST_(APPEND|EXTEND)|SET_(ADD|UPDATE)|MAP_ADD|DICT_(UPDATE|MERGE)"
)
_ENDS_BLOCK = re.compile(r"JUMP_(FORWARD|BACKWARD.*|ABSOLUTE)|RETURN_(VALUE|CONST)|(RE)?RAISE.*")
# For each instruction that assigns, how deep in the stack its target lies.
_TARGETS = {"ATTR": (1, SET_ATTRIBUTE), "SUBSCR": (2, SET_ITEM), "SLICE": (3, SET_ITEM)}
_ROTATIONS = {"ROT_TWO": 2, "ROT_THREE": 3, "ROT_FOUR": 4}

Origins = frozenset[str]
_UNTRACED = frozenset([ANYTHING])


@dataclass
class Behaviour:
    """What a function, with the functions and comprehensions inside it, may do when called."""

    #: Each action, with the origin of the object that it is done to.
    actions: set[tuple[str, str]] = field(default_factory=set)
    #: The global variables and the built-ins that it reads.
    globals: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    #: The global and nonlocal variables that it assigns.
    rebinds: set[str] = field(default_factory=set)


def behaviour(code: CodeType, bound: bool) -> Behaviour:
    """Returns what a function's code may do when it is called.

    `bound` says that the caller knows which object the function's first argument is.
    """
    found, aliases = Behaviour(), defaultdict[str, set[str]](set)
    for part in nested(code):
        _Stack(found, aliases, code.co_freevars).run(part)
        arguments = getargs(part).args
        if part is code and code.co_name in ("__init__", "__post_init__") and arguments:
            aliases[arguments.pop(0)].add(NEW)
            # That is how a frozen dataclass fills in the new object.
            found.actions = {pair for pair in found.actions if pair[1] != "__setattr__"}
        for name in arguments[1:] if bound and part is code else arguments:
            aliases[name].add(ANYTHING)

    def origins(name: str, seen: set[str]) -> set[str]:
        seen.add(name)
        return seen.union(*(origins(other, seen) for other in aliases[name] - seen))

    found.actions = {(at, action) for name, action in found.actions for at in origins(name, set())}
    return found


def nested(code: CodeType) -> Iterator[CodeType]:
    """Yields a function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


class _Stack:
    """A stand-in for the interpreter's stack, which holds each value's possible origins."""

    def __init__(
        self, found: Behaviour, aliases: defaultdict[str, set[str]], outer: tuple[str, ...]
    ) -> None:
        self._found, self._aliases, self._outer = found, aliases, outer
        self._slots: list[Origins] = []

    def run(self, code: CodeType) -> None:
        """Simulates the bytecode once, noting what it does to which variables.

        Where two branches meet, their stacks are joined.
        """
        arriving = defaultdict[int, list[list[Origins]]](list)
        falls_through = True
        for step in dis.get_instructions(code):
            stacks = arriving[step.offset] + [self._slots] * falls_through
            columns = zip_longest(*map(reversed, stacks), fillvalue=_UNTRACED)
            self._slots = [frozenset[str]().union(*column) for column in columns][::-1]
            if step.opcode in (*dis.hasjrel, *dis.hasjabs):
                growth = dis.stack_effect(step.opcode, step.arg, jump=True)
                kept = self._slots[: len(self._slots) + min(growth, 0)]
                arriving[step.argval].append(kept + [_UNTRACED] * growth)
            self._execute(step, dis.stack_effect(step.opcode, step.arg, jump=False))
            falls_through = not _ENDS_BLOCK.fullmatch(step.opname)

    def _execute(self, step: dis.Instruction, growth: int) -> None:
        """Carries out one instruction, which changes the stack's height by `growth`."""
        name, argument = step.opname, step.argval
        verb, _, kind = name.partition("_")
        if verbs := _VARIABLE.findall(name):  # From Python 3.13, one instruction may hold two.
            variables = argument if isinstance(argument, tuple) else [argument]
            for verb, variable in zip(verbs, variables, strict=True):
                self._use_variable(verb, variable)
        elif name in ("LOAD_GLOBAL", "LOAD_NAME"):
            self._found.globals.add(argument)
            self._push(argument, growth)
        elif verb in ("STORE", "DELETE") and kind in ("GLOBAL", *_TARGETS):
            self._assign(kind, argument, self._pop(-growth))
        elif name in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            [owner, *_] = self._pop(3 if "SUPER" in name else 1)
            self._note(_UNTRACED if "SUPER" in name else owner, argument)
            self._push(f".{argument}", growth + (3 if "SUPER" in name else 1))
        elif name == "IMPORT_FROM":
            self._note(_UNTRACED, argument)
            self._push(f".{argument}")
        elif _CALLS.fullmatch(name):
            called = next(slot for slot in self._pop(1 - growth) if _NULL not in slot)
            self._note(called, CALL)
            self._push(NEW if all(map(_COPYING.fullmatch, called)) else ANYTHING)
        elif verb == "INPLACE" or (name == "BINARY_OP" and step.argrepr.endswith("=")):
            target, _ = self._pop(2)
            self._note(target, IN_PLACE)
            self._slots.append(target)
        elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and step.argrepr == "[]"):
            _, key = self._pop(2)
            self._push(NEW if key == {_SLICE} else ANYTHING)
        elif not self._rearrange(name, step.arg or 0):
            self._produce(name, argument, growth)

    def _use_variable(self, verb: str, variable: str) -> None:
        """Carries out the LOAD or STORE of a local or nonlocal variable."""
        if verb == "LOAD":
            self._push(variable)
            return
        self._aliases[variable] |= self._pop(1)[0]
        if variable in self._outer:
            self._found.rebinds.add(variable)

    def _assign(self, kind: str, name: str, operands: list[Origins]) -> None:
        """Notes an assignment to a global variable, an attribute, an item or a slice."""
        if kind == "GLOBAL":
            self._found.rebinds.add(name)
        else:
            depth, action = _TARGETS[kind]
            self._note(operands[-depth], action)

    def _rearrange(self, name: str, count: int) -> bool:
        """Carries out an instruction that only moves values, and returns whether this was one."""
        if name in ("DUP_TOP", "DUP_TOP_TWO"):
            self._slots += self._pop(1 if name == "DUP_TOP" else 2) * 2
        elif name.startswith("ROT_"):
            *below, top = self._pop(_ROTATIONS.get(name, count))
            self._slots += [top, *below]
        elif name == "SWAP":
            bottom, *between, top = self._pop(count)
            self._slots += [top, *between, bottom]
        elif name == "COPY":
            slots = self._pop(count)
            self._slots += [*slots, slots[0]]
        else:
            return False
        return True

    def _produce(self, name: str, argument: object, growth: int) -> None:
        """Carries out an instruction that acts on no object, and at most pushes results."""
        if name == "IMPORT_NAME":
            self._found.imports |= {str(argument), str(argument).partition(".")[0]}
        if _PRODUCES_NOTHING.fullmatch(name):
            self._pop(-growth)
            return
        if name == "BUILD_SLICE" or isinstance(argument, slice):
            origin = _SLICE
        elif name in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"):
            origin = _COMPREHENSION  # No other function is called before it has a name.
        elif name == "PUSH_NULL":
            origin = _NULL
        else:
            origin = NEW if _MAKES_NEW.fullmatch(name) else ANYTHING
        results = 1 + max(growth, 0) if origin == ANYTHING else 1
        self._pop(results - growth)
        self._push(origin, results)

    def _note(self, origins: Origins, action: str) -> None:
        """Notes that an action is done to an object of any of these origins."""
        self._found.actions.update((origin, action) for origin in origins)

    def _push(self, origin: str, count: int = 1) -> None:
        """Pushes `count` values that come from `origin` onto the simulated stack."""
        self._slots += [frozenset([origin])] * count

    def _pop(self, count: int) -> list[Origins]:
        """Removes and returns the topmost slots, the deepest first.

        A slot that is missing, as at the start of an exception's handler, counts as untraced.
        """
        return [self._slots.pop() if self._slots else _UNTRACED for _ in range(count)][::-1]
