"""`best-overwritten`: the file that the user calls their best was replaced by worse weights."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.best import Winner, choose_mode
from tb_lr_plugin._analysis.directions import as_cost
from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.needs import OWN_LOG
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.model import CheckpointInfo, RunData, Segment
from tb_lr_plugin._analysis.series import Floats

#: Saves follow a pattern, and not chance, from this many on.
MIN_SAVES = 4

_Save = tuple[Segment, CheckpointInfo]


@rule(
    "best-overwritten",
    topic="checkpoints",
    needs=(OWN_LOG,),
    doc=f"""
    A file with "best" in its name was overwritten by worse weights.

    The file may be chosen by another metric than the monitored one, so the rule is silent if its
    latest save is the best by any validation metric. It is a problem if the log shows the cause:
    the best so far was forgotten at a resume, or {MIN_SAVES} saves or more each beat only the
    validation before. Otherwise it is a note. The kept copy of the best is not affected.
    """,
)
def best_overwritten(checked: CheckedRun) -> Detection | None:
    """Detects a checkpoint with "best" in its name that was overwritten by worse weights."""
    run = checked.run
    saves_by_path: dict[str, list[_Save]] = defaultdict(list)
    for part in run.active:
        for saved in part.checkpoints:
            if "best" in names.words(_file_name(saved.path)):
                saves_by_path[saved.path].append((part, saved))
    if not saves_by_path or (best := checked.best) is None:
        return None
    for path, saves in saves_by_path.items():
        latest = saves[-1][1]
        scored = [save for save in saves if best.metric in save[1].metrics]
        if best.metric not in latest.metrics or _is_best_by_a_metric(run, latest, saves):
            continue
        costs = as_cost(np.array([saved.metrics[best.metric] for _, saved in scored]), best.mode)
        top = int(np.nan_to_num(costs, nan=np.inf).argmin())
        cause = None
        if scored[top][0].attempt != scored[-1][0].attempt and _improve_by_attempt(scored, costs):
            cause = "The best score so far was forgotten at the resume: save and load it too."
        elif len(scored) >= MIN_SAVES and _each_beat_the_last(best, scored):
            cause = "Each save beat only the validation before it: compare with the best so far."
        was = scored[top][1]
        return Detection(
            latest.step,
            f"{_file_name(path)} was last written at {checked.at(latest.step)}, with {best.metric} "
            f"{latest.metrics[best.metric]:.4g}, over the better weights of {checked.at(was.step)} "
            f"({was.metrics[best.metric]:.4g}). {cause or 'Check what decides on a save.'}",
            problem=cause is not None,
        )
    return None


def _file_name(path: str) -> str:
    """Returns a path's last part. The log may be from another system, so both separators count."""
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def _is_best_by_a_metric(run: RunData, latest: CheckpointInfo, saves: Sequence[_Save]) -> bool:
    """Whether the latest save is the best of these by some validation metric."""
    for name, value in latest.metrics.items():
        # A metric of the training improves in any case, so it would explain every save.
        if name != run.monitor and not names.is_held_out(name):
            continue
        values = [saved.metrics[name] for _, saved in saves if name in saved.metrics]
        mode = choose_mode([run], name, None)
        lowest, highest = value <= min(values), value >= max(values)
        if (lowest and mode != "max") or (highest and mode != "min"):
            return True
    return False


def _improve_by_attempt(saves: Sequence[_Save], costs: Floats) -> bool:
    """Whether each save is at least as good as the one before, except for an attempt's first."""
    resumed = np.diff([part.attempt for part, _ in saves]) != 0
    return bool((resumed | (np.diff(costs) <= 0)).all())


def _each_beat_the_last(best: Winner, saves: Sequence[_Save]) -> bool:
    """Whether the saves are at just those validations that beat the one before."""
    points = best.run.metric(best.metric)
    gains = np.diff(as_cost(points.values, best.mode), prepend=np.inf)
    saved = np.isin(points.steps, [saved.step for _, saved in saves])
    return bool((gains[saved] <= 0).all() and saved[:-1][gains[:-1] < 0].all())
