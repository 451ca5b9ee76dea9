"""Logs of plain numbers, which need no framework, and the findings of a folder."""

from tb_lr_plugin import Recorder, load
from tb_lr_plugin._analysis.findings import review

BATCHES, EPOCHS = 20, 10
STEPS = BATCHES * EPOCHS


def overfitting(epoch):
    """Best in the last epoch but one, so it neither still improves nor looks stopped early."""
    return 1 + abs(epoch - (EPOCHS - 1)) / 10


def by_hand(folder, rate, steps=STEPS):
    """`rate` is given the number of updates that are done."""
    with Recorder(folder) as recorder:
        for step in range(steps):
            recorder.step(lr=rate(step))


def found(folder):
    run = load(folder).runs["."]
    assert [gap.traceback for gap in review(run._data).unchecked if gap.traceback] == []
    return {finding.code: finding for finding in run.findings}


def only(folder, code):
    findings = found(folder)
    assert list(findings) == [code]
    return findings[code]


def problems(folder):
    return [finding for finding in found(folder).values() if finding.problem]
