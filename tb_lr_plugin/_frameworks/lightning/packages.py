"""The base classes of our Lightning callbacks.

Lightning comes as two packages, and a Trainer wants callbacks from its own.
"""

import sys
from importlib.util import find_spec
from typing import Any

from tb_lr_plugin._frameworks.classes import packages_and_classes
from tb_lr_plugin._frameworks.extras import require

_NEW, _OLD = "lightning.pytorch", "pytorch_lightning"


def package_of(module: object) -> str:
    """Returns the name of the Lightning package that a LightningModule's class comes from."""
    return _OLD if (_OLD, "LightningModule") in packages_and_classes(module) else _NEW


def _packages() -> list[str]:
    """Returns the Lightning packages that the user has imported, or else the one installed."""
    imported = [name for name in (_NEW, _OLD) if sys.modules.get(name)]
    return imported or [_OLD if not find_spec("lightning") and find_spec(_OLD) else _NEW]


def _base(name: str) -> Any:
    """Returns a class that extends the callback class of this `name` in each of `_packages`."""
    modules = [require(f"{package}.callbacks", "lightning") for package in _packages()]
    return type(name, tuple(getattr(module, name) for module in modules), {"__module__": __name__})


Callback = _base("Callback")
Checkpoint = _base("Checkpoint")
