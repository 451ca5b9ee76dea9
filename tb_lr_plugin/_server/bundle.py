"""Reads the files that the frontend's build writes into the package."""

from importlib import resources

from tb_lr_plugin._analysis.best import NotFoundError


def read(name: str) -> bytes:
    """Returns a built file, such as "index.js". Raises NotFoundError if it has not been built."""
    file = resources.files(__package__) / "static" / name
    if not file.is_file():
        raise NotFoundError("The frontend is not built. Install tb_lr_plugin again with pip.")
    return file.read_bytes()
