"""Remembers a function's result for as long as the run's data lives."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Concatenate, ParamSpec, TypeVar

from tb_lr_plugin._analysis.model import RunData

_P = ParamSpec("_P")
_T = TypeVar("_T")


def per_run(
    function: Callable[Concatenate[RunData, _P], _T],
) -> Callable[Concatenate[RunData, _P], _T]:
    """Decorates a function of a run, so that its results are remembered while the run lives.

    A result must not refer to the run, or neither would ever be freed.
    """
    results: weakref.WeakKeyDictionary[RunData, dict[Hashable, _T]] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def remembered(run: RunData, /, *arguments: _P.args, **options: _P.kwargs) -> _T:
        known, key = results.setdefault(run, {}), (arguments, *options.items())
        if key not in known:
            known[key] = function(run, *arguments, **options)
        return known[key]

    return remembered
