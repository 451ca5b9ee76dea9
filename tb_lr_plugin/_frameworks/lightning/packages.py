"""Lightning comes as two packages, and a Trainer wants callbacks from its own."""

import sys
from importlib.util import find_spec
from typing import Any

from tb_lr_plugin._frameworks.extras import require

_NEW, _OLD = "lightning.pytorch", "pytorch_lightning"


def _packages() -> list[str]:
    """Those that the user has imported, else the one that is installed."""
    imported = [name for name in (_NEW, _OLD) if sys.modules.get(name)]
    return imported or [_OLD if not find_spec("lightning") and find_spec(_OLD) else _NEW]


def _base(name: str) -> Any:
    modules = [require(f"{package}.callbacks", "lightning") for package in _packages()]
    return type(name, tuple(getattr(module, name) for module in modules), {"__module__": __name__})


Callback = _base("Callback")
Checkpoint = _base("Checkpoint")
