"""Checks the `hparams` argument, and flattens it into what the log stores."""

import enum
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tb_lr_plugin._format.records import Setting

MAX_HPARAMS = 1000
MAX_HPARAM_LENGTH = 10_000
#: No configuration is this deep, unless it contains itself.
_MAX_DEPTH = 32


def flattened(given: Mapping[str, object] | None) -> dict[str, Setting]:
    """Returns the settings by dotted names, such as "model.depth". A list becomes its JSON text.

    Raises TypeError or ValueError, naming the entry that must change.
    """
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        advice = " Pass vars(...) of it." if hasattr(given, "__dict__") else ""
        raise TypeError(f"hparams must be a dict, not a {type(given).__name__}.{advice}")
    found: dict[str, Setting] = {}
    for name, value in _entries(given, ()):
        if name in found:
            raise ValueError(f"hparams has two entries named {name!r}. Rename one.")
        if len(found) == MAX_HPARAMS:
            raise ValueError(f"hparams has more entries than the limit of {MAX_HPARAMS:,}.")
        found[name] = _setting(name, value)
    return found


def _entries(given: Mapping[str, object], above: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    """Yields each leaf of a nested mapping with its dotted name. `above` has the outer keys."""
    for key, value in given.items():
        if not (above or isinstance(key, str)):
            raise TypeError(f"The keys of hparams must be strings, and {key!r} is not.")
        path = (*above, str(key))
        _check_depth(path[0], len(path))
        if isinstance(value, Mapping):
            yield from _entries(value, path)
        else:
            yield ".".join(path), value


def _setting(name: str, value: object) -> Setting:
    """Returns one value of `hparams` as the log stores it, or raises if it is too long."""
    plain = _plain(name, value, 0)
    setting = json.dumps(plain, ensure_ascii=False) if isinstance(plain, list | dict) else plain
    if isinstance(setting, str) and len(setting) > MAX_HPARAM_LENGTH:
        raise ValueError(f"hparams[{name!r}] is longer than {MAX_HPARAM_LENGTH:,} characters.")
    return setting


def _plain(name: str, value: object, depth: int) -> Setting | list[object] | dict[str, object]:
    """Returns the value in the types of JSON, or raises TypeError if it has no such form."""
    _check_depth(name, depth)
    if isinstance(value, enum.Enum):
        return value.name
    value = value.item() if isinstance(value, np.generic) else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if value is None or isinstance(value, bool | int | float | str):
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value
    if isinstance(value, Mapping):
        return {str(key): _plain(name, item, depth + 1) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [_plain(name, item, depth + 1) for item in value]
    raise TypeError(
        f"hparams[{name!r}] holds a {type(value).__name__}. Pass str() of it, or leave it out."
    )


def _check_depth(name: str, depth: int) -> None:
    """Raises ValueError if a hyperparameter is nested too deeply."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"hparams[{name!r}] is nested more than {_MAX_DEPTH} levels deep.")
