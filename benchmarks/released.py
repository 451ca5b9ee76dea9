"""The first release's package, as a peer to measure against."""

import functools
import io
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

COMMIT = "2ce80db"
ROOT = Path(__file__).resolve().parent.parent


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@functools.cache
def tree() -> Path:
    """A folder with that commit's files. A process that is started there imports its package."""
    folder = Path(_scratch().name)
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    # Its server wants a bundle to be there. No benchmark opens that tab.
    static = Path("tb_lr_plugin", "_server", "static")
    shutil.copytree(ROOT / static, folder / static)
    return folder
