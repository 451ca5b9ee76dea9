"""The first stage: walks the folders below a root, and picks by name the files that may be logs."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from tb_lr_plugin._format.records import BEST_FOLDER, FOLDER
from tb_lr_plugin._read.file_index import FileIndex, FileStates, is_own, is_third_party
from tb_lr_plugin._read.passed_over import PICKLE, Likelihood, Reason
from tb_lr_plugin._read.tables import metric_files
from tb_lr_plugin._read.tables.headings import TRAINER_STATE, is_named_as_log
from tb_lr_plugin._read.tables.metric_files import MetricPlace
from tb_lr_plugin._storage.paths import base_name, child, parent, resolved

#: In a folder with more possible tables than this, only those named like a log are opened.
#: Chosen by eye.
MAX_UNNAMED = 1000

#: The folders that are never entered. The second holds our copies of checkpoints.
_NO_LOGS = (".git", f"_{FOLDER}")
#: The tables in these folders are a tool's copies or a package's samples.
_NO_TABLES = re.compile(r"/(\.[^/]+|__MACOSX|site-packages|node_modules)(/|$)")

_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".log", ".out")
#: Data sets come as thousands of these, so only those that are named like a log are opened.
_TEXTS = (".json", ".txt")
#: In or below such a folder, a log may have any name but that of another kind of file.
_LOGS_FOLDER = re.compile(r"[/_-]logs?(/|$)", re.I)
#: These hold a model's files, or MLflow's copies of settings.
_NOT_OF_LOGS = re.compile(r"/(checkpoint[^/]*|params|tags|artifacts)(/|$)")
_OTHER_KINDS = re.compile(
    r"\.(ckpt|pth?|h5|hdf5|keras|safetensors|bin|pb|onnx|index|data-\d+-of-\d+|np[yz]|pkl|pickle|zip"
    r"|tar|gz|png|jpe?g|gif|svg|pdf|mp4|wav|html|md|py|ipynb|sh|ya?ml|db|xlsx?|lock)$",
    re.I,
)

#: Kinds of log that are never opened: a pattern for the file's name, and what to tell the user.
_UNREAD = tuple(
    (re.compile(pattern, re.I), Reason(why, Likelihood.MEDIUM))
    for pattern, why in {
        r"(hist|(?<![a-z])logs?(?![a-z])|loss|metric).*\.(pkl|pickle|p|joblib|np[yz])$": PICKLE,
        r"(hist|(?<![a-z])logs?(?![a-z])|loss|metric|result).*\.(xlsx?|ods|parquet)$": (
            "workbooks and Parquet files are not read. Save the table as CSV"
        ),
        r"(history|losses)\.pth?$": PICKLE,
        r"(history|losses)\.ya?ml$": "YAML is not read. Save the history as CSV or JSON",
        r"(history|log|loss|metric).*\.(csv|jsonl?)\.gz$": "packed files are not read. Unpack it",
        r"^mlflow\.db$": "MLflow's database is not read, only the files in its mlruns folder",
        r"^run-\w+\.wandb$": "W&B's own files are not read. Export a chart as CSV",
    }.items()
)
#: Only a name with one of these endings is tried against those patterns.
_ENDINGS_UNREAD = (
    *".pkl .pickle .p .joblib .npy .npz .pt .pth".split(),
    *".xls .xlsx .ods .parquet .yaml .yml .gz .db .wandb".split(),
)


@dataclass
class Discovered:
    """The files below a root that may be logs."""

    #: The event files, by their folder.
    event_files: dict[str, FileStates] = field(default_factory=dict)
    #: The text files. Only their first bytes can tell which of them are logs.
    tables: FileStates = field(default_factory=dict)
    #: For those of the tables whose path says that they hold one metric: which, and of which run.
    metric_places: dict[str, MetricPlace] = field(default_factory=dict)
    #: The files that seem to be logs, of a kind that is not read.
    unread: dict[str, Reason] = field(default_factory=dict)


def discover(root: str, file_index: FileIndex) -> Discovered:
    """Finds the event files and possible text logs below the root by name, opening no file."""
    found = Discovered()
    for folder, names in _walk(root, file_index):
        events = [name for name in names if is_own(name) or is_third_party(name)]
        if files := file_index.files(folder, events, report=True):
            found.event_files[folder] = files
        others = [name for name in names if "tfevents" not in name and name[0] != "."]
        if not others or _NO_TABLES.search(folder, len(root.rstrip("/"))):
            continue
        if places := metric_files.in_folder(folder, others, file_index):
            found.metric_places.update(places)
            found.tables.update(file_index.files(folder, map(base_name, places)))
        else:
            found.tables.update(
                file_index.files(folder, _possible_tables(folder[len(parent(root)) :], others))
            )
            found.unread.update(_unread(folder, others))
    return found


def _walk(root: str, file_index: FileIndex) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yields each folder in and below the root, with its files' names.

    A folder that links lead to comes only once, and under its real name if that is below the root.
    """
    real_root = resolved(root)
    queue, links, seen = deque([(root, real_root)]), deque[tuple[str, str]](), set()
    while queue or links:
        folder, real = (queue or links).popleft()
        if real in seen:
            continue
        seen.add(real)
        file_index.check(folder, must_exist=folder == root)
        listing = file_index.listing(folder)
        yield folder, listing.files
        ours = base_name(folder) == FOLDER and any(map(is_own, listing.files))
        for name in listing.folders:
            path = child(folder, name)
            if name in _NO_LOGS or (ours and name == BEST_FOLDER):
                continue
            if name not in listing.links:
                queue.append((path, child(real, name)))
            elif not f"{real_root}/".startswith(child(target := resolved(path), "")):
                links.append((path, target))


def _possible_tables(folder: str, names: list[str]) -> list[str]:
    """Returns those of a folder's file names that may be text logs, such as CSV or JSON files.

    `folder` is the path from the root's own name on. Below one such as "logs", most names pass.
    """
    any_name = _LOGS_FOLDER.search(f"/{folder}") and not _NOT_OF_LOGS.search(folder)

    def may_be_table(name: str) -> bool:
        if name.lower().endswith(_TABLES) or (any_name and not _OTHER_KINDS.search(name)):
            return True
        is_text = name.lower().endswith(_TEXTS) or "." not in name
        return is_text and (name == TRAINER_STATE or is_named_as_log(name))

    found = list(filter(may_be_table, names))
    return found if len(found) <= MAX_UNNAMED else list(filter(is_named_as_log, found))


def _unread(folder: str, names: list[str]) -> Iterator[tuple[str, Reason]]:
    """Yields each file that is named like a log of a kind that we do not read, with the reason."""
    for name in names:
        for pattern, reason in _UNREAD if name.lower().endswith(_ENDINGS_UNREAD) else ():
            if pattern.search(name):
                yield child(folder, name), reason
