"""Reads the settings and the names that a tracker or a trainer keeps in files beside its log."""

import json
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import TypeVar

from tb_lr_plugin._format.records import Setting
from tb_lr_plugin._read.file_index import FileIndex
from tb_lr_plugin._read.memo import Memo
from tb_lr_plugin._read.tables.cells import text_of
from tb_lr_plugin._storage.paths import child

_T = TypeVar("_T")

#: A larger file is left unread, and so are further settings in one. Both were chosen by eye.
MAX_BYTES = 256 << 10
MAX_SETTINGS = 1000

#: The files in which Lightning, Ray Tune and DVCLive keep a run's settings.
_SETTINGS_FILES = ("hparams.yaml", "params.json", "params.yaml")
_MAX_DEPTH = 8
_WORDS: dict[str, Setting] = {"true": True, "false": False, "none": None, "null": None, "": None}


class SideFiles:
    """A reader of small files beside the logs, which reads each again only once it has changed."""

    def __init__(self, file_index: FileIndex, memo: Memo) -> None:
        self._file_index, self._memo = file_index, memo

    def settings(self, folder: str) -> dict[str, Setting]:
        """Returns the hyperparameters in files such as "hparams.yaml" in a run's folder."""
        found: dict[str, Setting] = {}
        for name in _SETTINGS_FILES:
            found.update(self._parsed(folder, name, partial(_settings_in, name)) or {})
        return found

    def mlflow_params(self, folder: str, depth: int = 0) -> dict[str, Setting]:
        """Returns the hyperparameters in a folder that has a file for each, as MLflow's does."""
        listing = self._file_index.listing(folder)
        found = {name: self._parsed(folder, name, _setting) for name in listing.files}
        for name in listing.folders if depth < _MAX_DEPTH else ():
            inner = self.mlflow_params(child(folder, name), depth + 1)
            found.update({f"{name}/{key}": value for key, value in inner.items()})
        return {name: value for name, value in found.items() if not name.startswith(".")}

    def mlflow_meta(self, folder: str) -> Mapping[str, str]:
        """Returns the texts in the "meta.yaml" of an MLflow run or experiment, such as its name."""
        return self._parsed(folder, "meta.yaml", _texts_in) or {}

    def mlflow_tag(self, run_folder: str, name: str) -> str | None:
        """Returns the text of one of an MLflow run's tags, or None if it has no such tag."""
        return self._parsed(child(run_folder, "tags"), name, str.strip)

    def _parsed(self, folder: str, name: str, parse: Callable[[str], _T]) -> _T | None:
        """Returns what `parse` makes of a file's text; None if it is missing or cannot be read."""
        files = self._file_index.listing(folder).files
        if name not in files[(place := bisect_left(files, name)) : place + 1]:
            return None
        path = child(folder, name)
        state = self._file_index.files(folder, [name]).get(path)
        if state is None or state.size > MAX_BYTES:
            return None

        def parse_file() -> _T | None:
            try:
                return parse(text_of(self._file_index.read(path, state.size)))
            except OSError:
                return None

        return self._memo.get(("side file", name), folder, state, parse_file)


def _settings_in(name: str, text: str) -> dict[str, Setting]:
    """Returns the settings in the text of a YAML or JSON file of this name."""
    return {key: _setting(value) for key, value in _values_in(text, name.endswith(".json")).items()}


def _texts_in(text: str) -> dict[str, str]:
    """Returns the values in a YAML text as they are written, leaving out those that are null."""
    values = _values_in(text, is_json=False)
    return {key: str(value) for key, value in values.items() if value != "null"}


def _values_in(text: str, is_json: bool) -> dict[str, object]:
    """Returns the values in YAML or JSON, with nested keys joined by "/", or none if malformed."""
    import yaml  # Most logs have no such file, and need not wait for this import.

    try:
        # This loader makes only strings, lists and dicts, so a Python tag runs nothing.
        content = json.loads(text) if is_json else yaml.load(text, yaml.BaseLoader)
    except (ValueError, RecursionError, yaml.YAMLError):
        return {}
    # Aliases can make a small file endless, so the walk is cut off, and not its result.
    walked = islice(_flat(content, "", 0), MAX_SETTINGS) if isinstance(content, dict) else ()
    return {key: value for key, value in walked if not isinstance(value, dict)}


def _flat(content: Mapping[str, object], prefix: str, depth: int) -> Iterator[tuple[str, object]]:
    """Yields every key and value of nested mappings, with the keys joined by "/"."""
    for key, value in content.items():
        yield f"{prefix}{key}", value
        if isinstance(value, dict) and depth < _MAX_DEPTH:
            yield from _flat(value, f"{prefix}{key}/", depth + 1)


def _setting(value: object) -> Setting:
    """Converts a text to the number, bool or None that it spells, if any. A list becomes a text."""
    if isinstance(value, list):
        return f"[{', '.join('...' if isinstance(i, list | dict) else str(i) for i in value)}]"
    text = str(value).strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        number = float(text)
    except ValueError:
        return text
    if "_" in text or not math.isfinite(number) or abs(number) >= 2**53:
        return text
    return int(number) if text.lstrip("+-").isdigit() else number
