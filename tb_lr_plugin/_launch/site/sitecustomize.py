"""Installs the hooks of `tb-lr record`, which puts this folder first on `PYTHONPATH`."""

import importlib
import importlib.util
import os
import sys


def _run_the_users_own() -> None:
    """Takes this folder off the path, and imports the `sitecustomize` that this file has hidden."""
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    this_module = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this_module)


def _install() -> None:
    """Installs the hooks of `tb-lr record` in this Python process as it starts."""
    try:
        from tb_lr_plugin._launch import process
    except ImportError as error:
        print(
            f"tb-lr record: {sys.executable} is not recorded ({error}). "
            "Install tb_lr_plugin in its environment.",
            file=sys.stderr,
        )
    else:
        process.install()


try:
    _run_the_users_own()
finally:
    if "TB_LR_RECORD" in os.environ:
        _install()
