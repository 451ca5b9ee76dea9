"""The base class of our callback."""

import os
import sys
from typing import Any

from tb_lr_plugin._frameworks.extras import require
from tb_lr_plugin._frameworks.keras.backends import require_supported
from tb_lr_plugin._frameworks.keras.private import TfKerasCallback


def _package() -> str:
    """Returns "keras" or "tf_keras": the package whose Callback class ours extends.

    tf_keras takes a callback of Keras 3, but its users may not have that installed.
    """
    legacy = os.environ.get("TF_USE_LEGACY_KERAS", "").lower() in ("1", "true")
    return (
        "tf_keras"
        if "keras" not in sys.modules and (legacy or "tf_keras" in sys.modules)
        else "keras"
    )


_keras = require(_package(), "tensorflow")
_Base: Any = _keras.callbacks.Callback


class BaseCallback(TfKerasCallback, _Base):
    """A callback that has what tf_keras asks of a callback, whichever Keras it extends."""

    def __init__(self) -> None:
        if _keras.__name__ == "keras":
            require_supported(_keras)
        super().__init__()
        self.accept_tensors()
