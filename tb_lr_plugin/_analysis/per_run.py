"""Remembers a function's result for as long as the run's data lives."""

import functools
import weakref
from collections.abc import Callable
from typing import TypeVar

from tb_lr_plugin._analysis.model import RunData

_T = TypeVar("_T")


def per_run(function: Callable[[RunData], _T]) -> Callable[[RunData], _T]:
    """The result must not refer to the run, or neither would ever be freed."""
    results: weakref.WeakKeyDictionary[RunData, _T] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def remembered(run: RunData) -> _T:
        if run not in results:
            results[run] = function(run)
        return results[run]

    return remembered
