"""What a table's file name and column names say: whether it may be a log, and what counts in it."""

import re
from collections.abc import Collection
from functools import lru_cache

from tb_lr_plugin._analysis import names
from tb_lr_plugin._read.passed_over import Likelihood, NoLogError

TRAINER_STATE = "trainer_state.json"
#: The columns of a file that TensorBoard offers for download.
_DOWNLOAD = frozenset(["wall time", "step", "value"])

_NAMED_AS_LOG = re.compile(
    r"(?<![a-z])log|log\.|metric|scalar|result|hist|progress|stats|loss|curve", re.I
)

#: Names that say outright that a file is about training, as "train_log.csv" does.
_NAMED_FOR_TRAINING = re.compile(r"history|loss(es)?(?![a-z])|train.*log|^log\.[ct]sv$", re.I)

_OWNER = r"(?:(?:train|training|trainer|current|cur|time|num|n) )*"
#: The names of a column of steps, the likeliest first. "total_steps" is usually the planned length.
_STEPS = tuple(
    re.compile(f"{_OWNER}(?:{pattern})")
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
#: The columns whose cells may say that a row is of validation, the likeliest first.
_SPLITS = ("phase", "split", "mode", "stage", "set", "subset", "type", "event", "dataset", "data")
#: What the cells of a yes-or-no column, such as "is_train", mean.
_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_FLAG = re.compile(r"is[ _-]?(train|training|val|valid|validation|eval|test)", re.I)
_MEASURES = frozenset(["score", "metric", "top1", "top5", "top"])
_RUN = re.compile(
    r"name|(run|trial|exp|experiment|model|config|fold|seed|variant|arch|optimizer)"
    r"( (name|id|no|idx|index|number))?|random seed|k fold"
)
#: Words of the columns that a history has beside its metrics and its rate.
_OF_ANY_EPOCH = frozenset("time times sec secs seconds duration elapsed norm memory".split())


def is_named_as_log(name: str) -> bool:
    """Returns whether a file's name has a word such as "log", "metric" or "history" in it."""
    return _NAMED_AS_LOG.search(name) is not None


def seems_to_be_log(name: str, head: bytes) -> bool:
    """Returns whether a user would take the file for a training log, by its name and opening."""
    if _NAMED_FOR_TRAINING.search(name):
        return True
    is_summary = "result" in name.lower() and b"[" not in head
    return is_named_as_log(name) and not is_summary and (b"loss" in head or b"valid" in head)


def is_named_as_csv(name: str) -> bool:
    """Returns whether a file's name ends as that of a table with commas or tabs does."""
    return name.lower().endswith((".csv", ".tsv"))


def plain_words(column: str) -> str:
    """Returns a column's name as lower-case words, such as "wall time" for "Wall_time"."""
    return " ".join(names.words(column))


def step_column(columns: Collection[str]) -> str | None:
    """Returns the column that counts steps, if there is one."""
    return _first(_STEPS, columns)


def epoch_column(columns: Collection[str]) -> str | None:
    """Returns the column that counts epochs, if there is one."""
    return _first(_EPOCHS, columns)


def _first(patterns: Collection[re.Pattern[str]], columns: Collection[str]) -> str | None:
    """Returns the counting column that matches the earliest of these patterns, if any does."""
    counters = [(plain_words(column), column) for column in filter(is_counter, columns)]
    return next((column for p in patterns for text, column in counters if p.fullmatch(text)), None)


@lru_cache(maxsize=1 << 16)
def is_counter(column: str) -> bool:
    """Returns whether the column counts steps or epochs."""
    text = plain_words(column)
    return any(pattern.fullmatch(text) for pattern in (*_STEPS, *_EPOCHS))


def may_be_setting(counter: str) -> bool:
    """Returns whether a column such as "epochs" could be each trial's length, and not a count."""
    spelled = set(names.words(counter)) - {"num", "n", "train", "training"}
    return spelled <= {"epochs", "steps", "iters", "iterations", "updates"}


def may_be_batch_size(counter: str) -> bool:
    """Returns whether a column such as "batch" could be the size of a batch, and not a count."""
    return names.words(counter)[-1:] == ("batch",)


def split_column(columns: Collection[str]) -> str | None:
    """Returns the column whose cells may say if a row is of training or of validation."""
    found = (column for column in columns if column.lower() in _SPLITS)
    flag = next(filter(is_flag, columns), None)
    return min(found, key=lambda column: _SPLITS.index(column.lower()), default=flag)


def is_flag(column: str) -> bool:
    """Returns whether a column's name is a yes-or-no marker of the data split, like "is_train"."""
    return _FLAG.fullmatch(column) is not None


def split_in(column: str, cell: str) -> str:
    """Returns the split that a cell of the `split_column` names: "val" for an "is_train" of 0."""
    flag, truth = _FLAG.fullmatch(column), _TRUTHS.get(cell.strip().lower())
    if flag is None or truth is None:
        return cell
    other = "train" if names.is_held_out(flag[1]) else "val"
    return flag[1] if truth else other


@lru_cache(maxsize=1 << 16)
def names_run(column: str) -> bool:
    """Returns whether the column's cells may say which of several runs a row is of."""
    return _RUN.fullmatch(plain_words(column)) is not None


def is_download(columns: Collection[str]) -> bool:
    """Returns whether the columns are those of a file that was downloaded from TensorBoard."""
    return set(map(plain_words, columns)) >= _DOWNLOAD and not rates_and_validations(columns)


def is_loss(column: str) -> bool:
    """Returns whether a column's name is that of a loss, of training or of validation."""
    return names.parse(column).measure == "loss"


def split_of_file(name: str, columns: Collection[str]) -> str:
    """Returns the split that only the file's name gives its rows, as "val" for "val_log.csv"."""
    if is_download(columns) or any(names.is_held_out(c) or names.is_rate(c) for c in columns):
        return ""
    split = None if "train" in name.lower() else names.parse(name).split
    return "val" if split == "validation" else split or ""


def rates_and_validations(columns: Collection[str]) -> list[str]:
    """Returns the columns that mark a table as a log: its rates and its validation metrics.

    A data set's "valid_from" or "test_id" is neither.
    """
    trained = any(map(is_loss, columns))

    def validates(column: str) -> bool:
        """Returns whether the column is a validation metric."""
        measured = names.direction(column) or not _MEASURES.isdisjoint(names.words(column))
        if column.lower().startswith("metrics/"):  # YOLO
            return bool(measured)
        return names.is_held_out(column) and bool(measured or trained)

    return [column for column in columns if names.is_rate(column) or validates(column)]


def essential(columns: Collection[str]) -> list[str]:
    """Returns the columns that a log cannot be read without: rates, validations and counters."""
    return [*rates_and_validations(columns), *filter(is_counter, columns)]


def is_history(columns: Collection[str]) -> bool:
    """Returns whether the columns measure both training and validation, as Keras's history does."""
    measured = [column for column in columns if names.parse(column).measure]
    return {names.is_held_out(column) for column in measured} == {True, False}


def has_training_metric(columns: Collection[str]) -> bool:
    """Returns whether there is a loss, or any metric that a trial has reported to Ray Tune."""
    is_trial = "training_iteration" in columns
    return any(is_loss(column) or (is_trial and names.direction(column)) for column in columns)


def may_be_log(name: str, columns: Collection[str], sparse: bool = False) -> bool:
    """Returns whether a file with this name and these columns in its first lines is worth reading.

    Validation may come much later than the first loss, so a loss is enough for a file that is named
    like a log, or that is `sparse`: its later rows may have other columns.
    """
    if not any(map(is_counter, columns)):
        return is_history(columns)
    if rates_and_validations(columns) or is_download(columns):
        return True
    if split_of_file(name, columns) or split_column(columns):
        return any(map(names.direction, columns))
    return has_training_metric(columns) and (is_named_as_log(name) or sparse)


def no_log(columns: Collection[str]) -> NoLogError:
    """Returns the error for a table whose columns are not those of a log."""
    measured = rates_and_validations(columns) or any(map(is_loss, columns))
    likelihood = Likelihood.MEDIUM if measured else Likelihood.LOW
    if any(map(is_counter, columns)):
        return NoLogError("it has no column of learning rates or of validation", likelihood)
    return NoLogError("it has no column of steps or epochs", likelihood)


def first_setting(columns: Collection[str]) -> str | None:
    """Returns the first column that no history has, and that may be a setting of each trial."""
    validated = {names.parse(column).quantity for column in columns if names.is_held_out(column)}

    def is_measured(column: str) -> bool:
        """Returns whether the column is a metric, a rate or a time, as a history may have."""
        parsed = names.parse(column)
        known = parsed.measure or parsed.split or parsed.quantity in validated
        return bool(known or names.is_rate(column) or _OF_ANY_EPOCH & set(names.words(column)))

    return next((column for column in columns if not is_measured(column)), None)
