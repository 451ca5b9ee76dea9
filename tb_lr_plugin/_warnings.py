"""The class of our warnings. Every layer may import this module."""


class LRCurveWarning(UserWarning):
    """A warning from tb_lr_plugin: something was not recorded or kept, or looks wrong.

    Example:
        warnings.filterwarnings("ignore", category=tb_lr_plugin.LRCurveWarning)
    """


LRCurveWarning.__module__ = "tb_lr_plugin"
