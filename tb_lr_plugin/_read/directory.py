"""A log directory: finds its runs and keeps up with them."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Mapping

from tb_lr_plugin._analysis.best import NotFoundError
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._format.records import FILE_SUFFIX, FOLDER
from tb_lr_plugin._read import recorded, stores
from tb_lr_plugin._read.tailing import OwnFile


class LogDirectory:
    """Reads nothing until `refresh`. Other threads may look at it while one refreshes."""

    def __init__(self, roots: Mapping[str, str], checkpoint_dir: str | None = None) -> None:
        """`roots` maps the prefix of run names, which may be empty, to a path or a URL."""
        self._roots = {prefix: stores.normalized(root) for prefix, root in roots.items()}
        self._checkpoint_dir = stores.normalized(checkpoint_dir) if checkpoint_dir else None
        self._store = stores.LocalStore()
        self._files: dict[str, list[OwnFile]] = {}
        self._runs: dict[str, RunData] = {}
        self._lock = threading.Lock()
        self.problems: list[str] = []
        self.rate_tags: list[str] = []
        self.progress = (0, 0)

    def runs(self, rate_tag: str | None = None) -> dict[str, RunData]:
        if rate_tag is not None:
            raise NotFoundError.among("rate tag", rate_tag, self.rate_tags)
        with self._lock:
            return dict(sorted(self._runs.items()))

    def refresh(self) -> None:
        store, problems, found = self._store, [], {}
        store.begin("")
        for prefix, root in self._roots.items():
            queue, seen = deque([root]), set()
            while queue:
                folder = queue.popleft()
                if (real := os.path.realpath(folder)) in seen:
                    continue
                seen.add(real)
                try:
                    listing = store.listing(folder)
                    paths = [f"{folder}/{n}" for n in listing.files if n.endswith(FILE_SUFFIX)]
                    states = {path: store.state(path) for path in paths}
                except OSError as error:
                    problems.append(f"{folder} cannot be read: {stores.cause(error)}.")
                    continue
                queue += [f"{folder}/{n}" for n in listing.folders if not (paths and n == "best")]
                if paths:
                    home = stores.parent(folder) if stores.base_name(folder) == FOLDER else folder
                    name = "/".join(filter(None, (prefix, home[len(root) + 1 :]))) or "."
                    found[name] = home, states
        for name in self._files.keys() - found.keys():
            del self._files[name]
            with self._lock:
                self._runs.pop(name, None)
        for name, (home, states) in found.items():
            known = {file.path: file for file in self._files.get(name, [])}
            files = self._files[name] = [known.get(p) or OwnFile(store, p) for p in states]
            if states != {path: file.state for path, file in known.items()}:
                for file in files:
                    if file.state != states[file.path]:
                        file.update(states[file.path], lambda _: None)
                contents = [file.content for file in files if file.content]
                if contents:
                    run = recorded.assemble(name, home, contents, self._checkpoint_dir)
                    with self._lock:
                        self._runs[name] = run
            problems += [problem for file in files for problem in file.problems]
        self.problems = problems
