"""Makers of schedules with hidden state. Each call of a schedule gives another rate."""

import itertools
import random
from functools import partial, wraps

import numpy as np
import torch

_calls = 0


def generator():
    values = (0.9**k for k in itertools.count())
    return lambda step: next(values)


def closure():
    calls = 0

    def rate(step):
        nonlocal calls
        calls += 1
        return 1 / calls

    return rate


def global_counter():
    global _calls
    _calls = 0
    return lambda step: 1 / _count()


def _count():
    global _calls
    _calls += 1
    return _calls


def growing_list():
    calls = []
    return lambda step: calls.append(0) or 1 / len(calls)


def default_argument():
    def rate(step, state={"rate": 1.0}):  # noqa: B006
        state["rate"] *= 0.9
        return state["rate"]

    return rate


def bound_method():
    take = [0.9**k for k in range(100)].pop
    return lambda step: take(0)


def disguised():
    return wraps(np.cos)(generator())


class Counter:
    calls = 0

    def __call__(self, step):
        self.calls += 1
        return 1 / self.calls


def own_random():
    source = np.random.default_rng(0)
    return lambda step: source.uniform()


STATEFUL = {
    "generator": generator,
    "closure": closure,
    "global": global_counter,
    "list": growing_list,
    "default argument": default_argument,
    "built-in method": bound_method,
    "disguised": disguised,
    "object": Counter,
    "method": lambda: Counter().__call__,
    "partial": lambda: partial(lambda values, step: 1 / next(values), itertools.count(1)),
    "own random": own_random,
    "global random": lambda: lambda step: random.random(),
    "numpy random": lambda: lambda step: np.random.rand(),
    "torch random": lambda: lambda step: torch.rand(()).item(),
}


def seed():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
