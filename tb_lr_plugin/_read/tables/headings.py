"""What a table's file name and column names say: whether it may be a log, and what counts in it."""

import re
from collections.abc import Collection
from functools import lru_cache

from tb_lr_plugin._analysis import names

TRAINER_STATE = "trainer_state.json"

_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".log")
#: Data sets come as thousands of these, so only those that are named like a log are opened.
_TEXTS = (".json", ".txt")
_NAMED_AS_LOG = re.compile(r"(?<![a-z])log|log\.|metric|scalar|result|history|progress|stats", re.I)
#: In a folder with more tables than this, too.
MAX_UNNAMED = 1000

_OWNER = r"(?:(?:train|training|trainer|current|cur|time|num|n) )*"
#: The likeliest first. "total_steps" is missing because it is usually the planned length.
_STEPS = tuple(
    re.compile(_OWNER + pattern)
    for pattern in (
        r"global (step|iter|iteration)s?",
        r"step",
        r"total timesteps|timesteps total|timesteps?|env steps?",
        r"iter|iteration|itr|update",
        r"steps|iters|iterations|updates",
        r"batch( idx| index)?",
    )
)
_EPOCHS = tuple(re.compile(_OWNER + p) for p in (r"epoch( (no|num|number|idx|index))?", r"epochs"))
_SPLITS = frozenset(["phase", "split", "mode", "stage", "set", "subset"])
_MEASURES = frozenset(["score", "metric", "top1", "top5", "top"])


def candidates(files: Collection[str]) -> list[str]:
    """Those of a folder's file names that may be a log's."""
    found = [
        name
        for name in files
        if name.lower().endswith(_TABLES + _TEXTS) and not name.startswith(".")
        if name.lower().endswith(_TABLES) or _is_log(name)
        if "tfevents" not in name
    ]
    return found if len(found) <= MAX_UNNAMED else list(filter(_is_log, found))


def _is_log(name: str) -> bool:
    return name == TRAINER_STATE or _NAMED_AS_LOG.search(name) is not None


def step_column(columns: Collection[str]) -> str | None:
    return _first(_STEPS, columns)


def epoch_column(columns: Collection[str]) -> str | None:
    return _first(_EPOCHS, columns)


def _first(patterns: Collection[re.Pattern[str]], columns: Collection[str]) -> str | None:
    spelled = {" ".join(names.words(column)): column for column in reversed(list(columns))}
    return next((spelled[text] for p in patterns for text in spelled if p.fullmatch(text)), None)


@lru_cache(maxsize=4096)
def is_counter(column: str) -> bool:
    return _first((*_STEPS, *_EPOCHS), [column]) is not None


def may_be_setting(counter: str) -> bool:
    """Whether it could also be the length of each trial in a table of trials."""
    spelled = set(names.words(counter)) - {"num", "n", "train", "training"}
    return spelled <= {"epochs", "steps", "iters", "iterations", "updates"}


def is_split(column: str) -> bool:
    """Whether its cells say if a row is of training or of validation."""
    return column.lower() in _SPLITS


def is_loss(column: str) -> bool:
    return "loss" in names.words(column)


def telling(columns: Collection[str]) -> list[str]:
    """The rates and the validation metrics. A data set's "valid_from" or "test_id" is neither."""
    trained = any(map(is_loss, columns))

    def validates(column: str) -> bool:
        measured = names.direction(column) or not _MEASURES.isdisjoint(names.words(column))
        if column.startswith("metrics/"):  # YOLO
            return bool(measured)
        return names.is_held_out(column) and bool(measured or trained)

    return [column for column in columns if names.is_rate(column) or validates(column)]


def may_be_log(columns: Collection[str]) -> bool:
    """Its first lines can tell no more: validation may come much later than the first loss."""
    measured = telling(columns) or any(map(is_loss, columns))
    return bool(measured) and any(map(is_counter, columns))
