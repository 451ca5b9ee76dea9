"""Imports a framework, or says which extra installs it."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Imports and returns a module. If it is missing, the error names the `extra` that has it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This part of tb_lr_plugin needs {error.name or module}, which is not installed. "
            f"Install the extra {extra!r}: tb_lr_plugin[{extra}].",
            name=error.name,
        ) from error
