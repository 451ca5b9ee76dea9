"""Reads logs with a file for each metric: those of MLflow, DVCLive and TensorBoard's downloads."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._read.existing import folders
from tb_lr_plugin._read.file_index import FileIndex
from tb_lr_plugin._read.passed_over import Likelihood, NoLogError
from tb_lr_plugin._read.points import Points
from tb_lr_plugin._read.tables import headings
from tb_lr_plugin._read.tables.cells import Cells, text_of
from tb_lr_plugin._read.tables.delimited import Delimited
from tb_lr_plugin._read.tables.splitting import Grid
from tb_lr_plugin._storage.paths import base_name, child, parent

Tracker = Literal["MLflow", "DVCLive", "TensorBoard"]

_MLFLOW = re.compile(r"(.*/[0-9a-f]{32}|.*)/metrics(?:/(.*))?")
_MLFLOW_ID = re.compile(r".*/[0-9a-f]{32}")
_MLFLOW_COLUMNS = ("timestamp", "value", "step")
_DVCLIVE = re.compile(r"(.*)/(?:plots/metrics|(?<=dvclive/)scalars)(?:/(.*))?")
#: TensorBoard puts "_" for each "/" of the run's name and of the tag.
_DOWNLOAD = re.compile(r"(?:run[-_])?(.*?)-tag-(.+?)(?: ?\(\d+\))?")
_TIME_IN_SECONDS = {"wall time": 1.0, "timestamp": 1e-3}


class MetricPlace(NamedTuple):
    """The run and the tag of the one metric in a file, as the file's path gives them."""

    tracker: Tracker
    #: The run's folder, and the run's name where several share that folder.
    folder: str
    run: str
    #: The subfolder that the metric was logged to, such as "validation"; see `ScalarSource`.
    part: str
    tag: str


class MetricFile(NamedTuple):
    """The content of a file that holds one metric, and the run and tag that it belongs to."""

    place: MetricPlace
    points: Points


def in_folder(folder: str, files: Collection[str], file_index: FileIndex) -> dict[str, MetricPlace]:
    """Returns by path the run and tag of each of a folder's MLflow or DVCLive metric files."""
    if match := _DVCLIVE.fullmatch(folder):
        tracker: Tracker = "DVCLive"
        tags = {name: name[:-4] for name in files if name.lower().endswith(".tsv")}
    elif (match := _MLFLOW.fullmatch(folder)) and _is_mlflow_run(match[1], file_index):
        tracker, tags = "MLflow", {name: name for name in files}
    else:
        return {}
    group = f"{match[2]}/" if match[2] else ""
    return {
        child(folder, name): MetricPlace(tracker, match[1], "", "", group + tag)
        for name, tag in tags.items()
    }


def of_download(path: str) -> MetricPlace:
    """Returns the run and tag that the name of TensorBoard's download gives. Raises NoLogError."""
    stem = base_name(path).rpartition(".")[0]
    if match := _DOWNLOAD.fullmatch(stem):
        run, tag = match[1], match[2]
        before, _, last = run.rpartition("_")
        if folders.may_be_part(last):
            return MetricPlace("TensorBoard", parent(path), before, last, tag)
        return MetricPlace("TensorBoard", parent(path), run.strip("."), "", tag)
    if names.direction(stem) or names.is_rate(stem):
        return MetricPlace("TensorBoard", parent(path), "", "", stem)
    why = "its name does not say which metric it holds. Name it like run-<run>-tag-<metric>.csv"
    raise NoLogError(why, Likelihood.HIGH)


def parser_for(place: MetricPlace, head: bytes) -> Delimited:
    """Returns the parser of a file of MLflow or of DVCLive. Raises NoLogError."""
    if place.tracker == "MLflow":
        return Delimited(" ", Cells(), header=_MLFLOW_COLUMNS)
    if parser := Delimited.find("", text_of(head), any_metric=True):
        return parser
    raise NoLogError("it has no column of steps", Likelihood.MEDIUM)


def points_of(cells: Cells) -> Points:
    """Returns the metric in a file's cells, in the order in which it was logged.

    Raises NoLogError.
    """
    grid = Grid.of(cells)
    step = headings.step_column(grid.columns)
    spelled = {headings.plain_words(column): column for column in grid.columns if column != step}
    clocks = {spelled.pop(name): unit for name, unit in _TIME_IN_SECONDS.items() if name in spelled}
    if not (step and spelled):
        raise NoLogError("it has no row of numbers", Likelihood.LOW)
    rows, values = grid.columns[spelled.get("value") or next(iter(spelled.values()))]
    steps, times = grid.by_row(step)[rows], np.zeros(len(rows))
    for column, unit in clocks.items():
        times = np.nan_to_num(grid.by_row(column)[rows]) * unit
    if len(steps) > 1 and not steps.any():  # MLflow's step is 0 unless the user gives one.
        steps = np.arange(len(steps), dtype=np.float64)
    kept = np.flatnonzero(np.isfinite(steps))
    kept = kept[np.lexsort((steps[kept], times[kept]))] if clocks else kept
    return Points(steps[kept].astype(np.int64), values[kept], times[kept])


def _is_mlflow_run(folder: str, file_index: FileIndex) -> bool:
    """Returns whether the folder is a run of MLflow.

    A logged model, "m-<id>", is none, though it has copies of its run's metrics in the same shape.
    """
    if base_name(folder).startswith("m-"):
        return False
    return bool(_MLFLOW_ID.fullmatch(folder)) or "meta.yaml" in file_index.listing(folder).files
