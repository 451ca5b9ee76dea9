"""The class of our warnings, and how much they tell. Every layer may import this module."""

import os


class LRCurveWarning(UserWarning):
    """A warning from tb_lr_plugin: something was not recorded or kept, or looks wrong.

    Example:
        warnings.filterwarnings("ignore", category=tb_lr_plugin.LRCurveWarning)
    """


LRCurveWarning.__module__ = "tb_lr_plugin"


def shows_tracebacks() -> bool:
    """Whether the user has set TB_LR_DEBUG, to see the traceback of a fault of ours."""
    return os.environ.get("TB_LR_DEBUG", "") not in ("", "0")
