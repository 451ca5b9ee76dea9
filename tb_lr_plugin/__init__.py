"""The learning rate that was really applied, the best epoch, and the code that restores it.

The callbacks are in `tb_lr_plugin.keras`, `.lightning` and `.huggingface`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tb_lr_plugin._warnings import LRCurveWarning

if TYPE_CHECKING:
    from tb_lr_plugin._api.logs import load
    from tb_lr_plugin._api.preview import preview
    from tb_lr_plugin._api.rate_finder import find_learning_rate
    from tb_lr_plugin._api.recorder import Recorder
    from tb_lr_plugin._frameworks import resolve_learning_rates

    __version__: str

__all__ = [
    "LRCurveWarning",
    "Recorder",
    "find_learning_rate",
    "load",
    "preview",
    "resolve_learning_rates",
]

# TensorBoard imports this package at every start, so nothing is loaded until it is used.
_HOMES = {
    "Recorder": "_api.recorder",
    "find_learning_rate": "_api.rate_finder",
    "load": "_api.logs",
    "preview": "_api.preview",
    "resolve_learning_rates": "_frameworks",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return _installed_version()
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "__version__"})


def _installed_version() -> str:
    """Returns this package's version from its metadata, or "0+unknown" if it has none."""
    from importlib import metadata

    try:
        return metadata.version(__name__)
    except metadata.PackageNotFoundError:  # A copy of the source that was never installed.
        return "0+unknown"
