"""How many dead trainings are marked, and how many sound ones are called a problem.

The truth comes from a held-out score that is never logged. A training is dead if it ends with under
a fifth of the skill of its task's best one, at a rate above the best of its sweep. It is sound if
it has half of that skill, or if its rate was merely too low. Those in between are counted apart.
Each training is judged as three logs, since people log more or less of their losses.

    python -m benchmarks.outcome [--tuning]
"""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import torch

from benchmarks import outcome_tasks as tasks
from tb_lr_plugin._analysis import sweeps
from tb_lr_plugin._analysis.findings import findings
from tb_lr_plugin._analysis.model import Readings, RunData, Segment
from tb_lr_plugin._analysis.outcome.alarm import BlowUpAlarm
from tb_lr_plugin._analysis.series import Curve, Series
from tb_lr_plugin._format.records import Group, Setup

DEAD, SOUND = 0.2, 0.5
LOGS = "each batch's loss and val_loss", "each epoch's loss and val_loss", "only val_loss"
Sweeps = Mapping[str, Mapping[str, tasks.Training]]


def logged(name: str, training: tasks.Training, log: str) -> RunData:
    """The run that a reader would make of this training's log."""
    steps = np.arange(1, tasks.STEPS + 1)
    ends, batches = steps[tasks.BATCHES - 1 :: tasks.BATCHES], np.array(training.batch_losses)
    metrics = {"val_loss": Readings(ends, np.array(training.val_losses), ends / tasks.BATCHES)}
    if log == LOGS[0]:
        metrics["batch_loss"] = Readings(steps, batches, np.full(len(steps), np.nan))
    elif log == LOGS[1]:
        means = batches.reshape(tasks.EPOCHS, -1).mean(1)
        metrics["loss"] = Readings(ends, means, ends / tasks.BATCHES)
    segment = Segment(
        *(0, 0, tasks.STEPS),
        rates={"lr": Curve.of(Series(steps, np.array(training.rates)))},
        metrics=metrics,
        groups={"lr": Group("lr")},
        setup=Setup(last_step=tasks.STEPS),
        outcome="finished",
    )
    return RunData(name, (segment,), "val_loss", "min")


def truths(trained: Sweeps) -> Iterator[tuple[str, str, str]]:
    """The sweep, the name and the truth of each training of one task."""
    top = max(training.skill for runs in trained.values() for training in runs.values())
    for sweep, runs in trained.items():
        best = max(runs.values(), key=lambda training: training.skill)
        for name, training in runs.items():
            too_high, too_low = (max(training.rates) * s > max(best.rates) * s for s in (1, -1))
            if training.skill >= SOUND * top or too_low:
                yield sweep, name, "sound"
            else:
                yield sweep, name, "dead" if too_high and training.skill < DEAD * top else "between"


def judgements(trained: Sweeps, log: str) -> Iterator[tuple[str, str, str, dict[str, bool]]]:
    """What `truths` gives, and in which ways each training was marked."""
    runs = {
        sweep: {name: logged(name, training, log) for name, training in members.items()}
        for sweep, members in trained.items()
    }
    diverged = {
        sweep: {n for s in sweeps.compare(members.values()) for p in s.points for n in p.diverged}
        for sweep, members in runs.items()
    }
    for sweep, name, truth in truths(trained):
        run, alarm = runs[sweep][name], BlowUpAlarm()
        alone = any(finding.problem for finding in findings(run))
        warned = any(
            alarm.see(metric, [step], [value])
            for metric, points in run.segments[0].metrics.items()
            for step, value in zip(points.steps, points.values, strict=True)
        )
        marks = {"in its sweep": alone or name in diverged[sweep], "alone": alone, "warned": warned}
        yield sweep, name, truth, marks


def report(trained: Mapping[str, Sweeps]) -> None:
    for log in LOGS:
        counts: Counter[tuple[str, str]] = Counter()
        for of_task in trained.values():
            for _, _, truth, marks in judgements(of_task, log):
                counts.update((truth, way) for way in ["all", *filter(marks.get, marks)])
        print(f"Logging {log}:")
        for truth in ("dead", "sound", "between"):
            total = counts[truth, "all"]
            shares = (
                f"{way} {counts[truth, way]} ({counts[truth, way] / total:.1%})" for way in marks
            )
            print(f"  {total} {truth}, marked: {', '.join(shares)}")
        marked, called = (counts[t, "in its sweep"] / counts[t, "all"] for t in ("dead", "sound"))
        print(f"  95% of the dead: {'met' if marked >= 0.95 else 'MISSED'}.", end=" ")
        print(f"At most 1% of the sound: {'met' if called <= 0.01 else 'MISSED'}.")


if __name__ == "__main__":
    torch.set_num_threads(1)
    chosen = tasks.TUNING if "--tuning" in sys.argv else tasks.REPORTING
    print(f"The outcome of real trainings, on these tasks: {', '.join(chosen)}")
    report({name: dict(tasks.sweeps(task)) for name, task in chosen.items()})
