"""The answer on a schedule's purity. It needs no framework, so it runs on every Python."""

import argparse
import bisect
import collections
import dataclasses
import functools
import inspect
import itertools
import logging
import math
import pathlib
import random
import textwrap
import time

import numpy as np
import pytest

from tb_lr_plugin._frameworks import bytecode
from tb_lr_plugin._frameworks.hidden_state import purity

MODULES = [argparse, bisect, collections, dataclasses, functools, itertools, logging, math]
MODULES += [pathlib, random, time]
PRELUDE = """
KNOTS, TABLE, RATES = [0, 10], {"warmup": 3, "path": pathlib.Path(".")}, np.ones(3)
args = argparse.Namespace(rate=0.1, knots=[2, 4])
"""

# Each is the body of `def schedule(step)`.
PURE = {
    "arithmetic": "return 0.5 * (1 + math.cos(math.pi * step / 9)) if step > 2 else step / 3",
    "numpy": "return float(np.interp(step, KNOTS, [0, 1]) * np.cos(step) * RATES.sum())",
    "settings": "return args.rate * 0.1 ** bisect.bisect(args.knots, step) / TABLE['warmup']",
    "a copy by list": "knots = list(KNOTS)\nknots.append(100)\nreturn knots[-1]",
    "a copy by slice": "knots = KNOTS[:]\nknots.insert(0, step)\nreturn knots[0]",
    "a copy by method": "knots = args.knots.copy()\nknots[0] += 1\nreturn knots.pop()",
    "a copy by sum": "knots = KNOTS + [1]\nknots += [step]\nknots.sort()\nreturn knots[0]",
    "a copy by stars": "knots = [*KNOTS, 1]\ndel knots[0]\nreturn knots[0]",
    "a comprehension": "knots = [k * step for k in KNOTS]\nknots.append(1)\nreturn knots[0]",
    "a new dict": "own = dict(TABLE)\nown['warmup'] = step\nown.update(a=1)\nreturn own['a']",
    "a new array": "rates = np.zeros(3)\nrates[1:] = RATES[1:]\nrates *= 2\nreturn rates[1]",
    "a list in a loop": "all = []\nfor k in KNOTS:\n    all.append(k * step)\nreturn sum(all)",
    "a number in place": "rate = args.rate\nrate *= 0.5\nstep -= KNOTS[0]\nreturn rate * step",
    "a generator of its own": "return next(k for k in KNOTS if k >= step)",
    "an import": "from math import cos\nimport numpy as xp\nreturn cos(xp.sqrt(step))",
    "an error": "if step < 0:\n    raise ValueError(f'{step} < 0')\nreturn 1",
    "an inner function": "n = 0\ndef up():\n    nonlocal n\n    n += 1\nup()\nreturn n",
}
STATEFUL = {
    "a list": "KNOTS.append(step)\nreturn len(KNOTS)",
    "a log": "step = step + 1; KNOTS.append(step)\nreturn 1",
    "an alias": "knots = KNOTS; same = knots; same.pop()\nreturn 1",
    "an alias on one branch": "knots = KNOTS if step else []\nknots.append(1)\nreturn 1",
    "an alias by or": "knots = KNOTS or []\nknots.append(1)\nreturn 1",
    "swapped aliases": "a, b = [], KNOTS\na, b = b, a\na.append(1)\nreturn 1",
    "an item": "TABLE['warmup'] += 1\nreturn 1",
    "a slice": "KNOTS[1:] = [step]\nreturn 1",
    "a deletion": "del KNOTS[0]\nreturn 1",
    "an attribute": "args.rate *= 0.5\nreturn args.rate",
    "a new attribute": "args.last = step\nreturn 1",
    "an attribute's list": "args.knots.append(step)\nreturn 1",
    "an array in place": "rates = RATES\nrates *= 0.5\nreturn rates[0]",
    "a global": "global calls\ncalls = step\nreturn 1",
    "in a comprehension": "return len([KNOTS.append(k) for k in range(2)])",
    "random": "return random.random()",
    "numpy's random": "return np.random.rand()",
    "an imported random": "from random import uniform\nreturn uniform(0, 1)",
}
UNKNOWN = {
    "printing": "print(step)\nreturn 1",
    "logging": "logging.getLogger().info(step)\nreturn 1",
    "a clock": "return time.time()",
    "a file": "return float(TABLE['path'].read_text())",
    "an attribute by name": "setattr(args, 'rate', step)\nreturn 1",
    "a list that was passed on": "(lambda items: items.append(1))(KNOTS)\nreturn 1",
    "an item of a copy": "lists = [KNOTS]\nlists[0].append(1)\nreturn 1",
}
OBJECTS = """
@dataclasses.dataclass(frozen=True)
class Settings:
    rate: float = 0.1

class Base:
    def __init__(self):
        self.settings, self.history = Settings(), []
    @property
    def rate(self):
        return self.settings.rate
    def __call__(self, step):
        return self.rate * Settings(2.0).rate
    def plot(self):
        print(self.history.pop())

class Child(Base):
    def __call__(self, step):
        return super().__call__(step) / 2

class Remembering(Base):
    def __call__(self, step):
        self.last = self.rate
        return self.last

class Logging(Base):
    def __call__(self, step):
        self.history += [step]
        return 1

class Around(Remembering):
    def __init__(self, inner):
        self.inner = inner
    def __call__(self, step):
        return self.inner(step)

class Slotted:
    __slots__ = ["values"]
    def __init__(self):
        self.values = itertools.count()
    def __call__(self, step):
        return next(self.values)
"""


def made(source, expression="schedule"):
    scope = {"__name__": "user", "np": np, **{module.__name__: module for module in MODULES}}
    exec(PRELUDE + source, scope)
    return eval(expression, scope)


def function(body):
    return made("def schedule(step):\n" + textwrap.indent(body, "    "))


@pytest.mark.parametrize("name", PURE)
def test_a_function_that_changes_only_what_it_made_is_pure(name):
    schedule = function(PURE[name])
    assert purity(schedule).kind == "pure"
    assert schedule(5) == schedule(5)


@pytest.mark.parametrize("name", STATEFUL)
def test_a_function_that_changes_what_outlives_it_is_stateful(name):
    assert purity(function(STATEFUL[name])).kind == "stateful"


@pytest.mark.parametrize("name", UNKNOWN)
def test_a_function_whose_effects_cannot_be_told_is_unknown(name):
    assert purity(function(UNKNOWN[name])).kind == "unknown"


@pytest.mark.parametrize(
    ("expression", "kind", "of_a_copy"),
    [
        ("Base()", "pure", "pure"),
        ("Child()", "pure", "pure"),
        ("Child().__call__", "pure", "pure"),
        ("Around(functools.partial(max, 1))", "pure", "pure"),
        ("Remembering()", "stateful", "pure"),
        ("Around(Remembering())", "stateful", "stateful"),
        ("Logging()", "stateful", "stateful"),
        ("Slotted()", "stateful", "stateful"),
        ("Around(collections.deque([1]).popleft)", "stateful", "stateful"),
        ("Around(np.frompyfunc(print, 1, 1))", "unknown", "unknown"),
    ],
)
def test_an_object_is_judged_by_the_methods_that_a_call_runs(expression, kind, of_a_copy):
    schedule = made(OBJECTS, expression)
    assert (purity(schedule).kind, purity(schedule, copied=True).kind) == (kind, of_a_copy)


def test_the_reason_names_the_part():
    assert (
        "keeps state or draws random numbers (`KNOTS`)"
        in purity(function(STATEFUL["a log"])).reason
    )
    assert "uses `print`, which is not known" in purity(function(UNKNOWN["printing"])).reason


def test_what_the_training_could_change_is_named():
    assert purity(function(PURE["arithmetic"])).changeable is None
    assert purity(function("return args.rate")).changeable == "args"


def test_any_code_can_be_read():
    """The standard library's own functions use nearly every instruction of this Python."""
    owners = [argparse, argparse.ArgumentParser, dataclasses, inspect, pathlib.Path, collections]
    functions = [f for owner in owners for f in vars(owner).values() if inspect.isfunction(f)]
    assert len(functions) > 100
    for each in functions:
        found = bytecode.behaviour(each.__code__, bound=False)
        names = {name for code in bytecode.nested(each.__code__) for name in code.co_names}
        assert {action for _, action in found.actions if action.isidentifier()} <= names
