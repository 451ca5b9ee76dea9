"""Compares the two sides of a resume: the loss, the weights and the optimizer's state."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun, is_within
from tb_lr_plugin._analysis.findings.needs import STATE
from tb_lr_plugin._analysis.findings.observed import SeenOptimizer, observed
from tb_lr_plugin._analysis.findings.restarted import MAX_JOINTS
from tb_lr_plugin._analysis.findings.rule import Detection, Need, rule
from tb_lr_plugin._analysis.model import RunData, Segment
from tb_lr_plugin._analysis.outcome import outcome_of
from tb_lr_plugin._analysis.outcome.losses import losses, main_loss, noise
from tb_lr_plugin._analysis.series import Floats, take

#: The loss must have fallen by this share of its first value, and by this many times its noise,
#: for a return to that value to show.
FALLEN, NOISES = 0.3, 6.0
#: That noise is taken from at most this many values before the resume.
RECENT = 100
#: One batch's loss is noisy, so its level is the median of this many.
FEW_BATCHES = 3
#: The loss is back at its first value within this share of its fall.
BACK = 0.35
#: A loss that was not logged at once must fall again by this share. One that stays up may have
#: blown up after the resume.
RELEARNED = 0.3
#: Weights are back at their first values within this share of the way that they had come. Both
#: samples are taken after one update, which in a short run is a good part of that way.
AT_THE_START = 0.5
#: Two samples of weights are unrelated under the first cosine, and alike over the second. For 64
#: independent weights, the cosine is 0 give or take 0.13.
UNRELATED, ALIKE = 0.5, 0.8
#: A rate carries on if it changes by at most this factor.
SAME_RATE = 1.25

Weights = Literal["carried on", "at the start", "unrelated", "unknown"]
_SAID_OF_WEIGHTS: dict[Weights, str] = {
    "at the start": "a sample of the weights was back where the run began",
    "unrelated": "a sample of the weights had nothing in common with those before",
}

_LOSS_OR_WEIGHTS = Need(
    "a loss or the optimizer's state",
    "the log has no overall loss",
    lambda checked: checked.optimizers or losses(checked.run),
)


@dataclass(frozen=True)
class Resume:
    """A point at which training was resumed, with the run's parts before and after it."""

    run: RunData
    #: The last step before the resume.
    step: int
    #: The attempts on the two sides. A third-party log may show a resume only by a new file.
    earlier: Segment
    later: Segment
    #: The name of the group whose rate is the run's main one after the resume.
    group: str

    @cached_property
    def optimizers(self) -> tuple[SeenOptimizer, SeenOptimizer] | None:
        """What the log recorded of the optimizer before and after the resume; None unless both."""
        before, after = (_optimizer(part, self.group) for part in (self.earlier, self.later))
        return (before, after) if before and after else None

    @property
    def optimizer_was_loaded(self) -> bool:
        """Whether the optimizer began with a state, or has counted more updates than it made."""
        if self.optimizers is None:
            return False
        step, first = self.optimizers[1].records[0]
        return first.restored or first.updates > step - self.step

    @property
    def scheduler_was_loaded(self) -> bool:
        """Whether a scheduler was further on at the first update than a new one can be."""
        if self.optimizers is None:
            return False
        firsts = (seen.sightings[0] for seen in self.optimizers[1].own_schedulers)
        return any(first.updates == 1 and first.state.position > 1 for first in firsts)

    @property
    def rate_carried_on(self) -> bool:
        """Whether the first rate after the resume is about the same as the last one before it."""
        before, after = self.run.rate.at(np.array([self.step, self.step + 1]))
        return is_within(SAME_RATE, before, after)

    @cached_property
    def weights(self) -> Weights:
        """Whether the weights carried on at the resume, went back to the start, or are unrelated.

        It goes by the samples of the weights in the log, and is "unknown" if those do not tell.
        """
        began = _optimizer(self.run.active[0], self.group)
        if self.optimizers is None or began is None:
            return "unknown"
        before, after = self.optimizers
        first, now = _samples(began, up_to=1), _samples(after, up_to=1)
        # An attempt may have gone on beyond the checkpoint that was resumed from.
        latest = _samples(before, up_to=self.step - self.earlier.start)
        if not (first and now and latest) or len({len(s[-1]) for s in (first, now, latest)}) > 1:
            return "unknown"
        return _compare(first[0], latest[-1], now[0])


@rule(
    "weights-not-restored",
    topic="resume",
    needs=(_LOSS_OR_WEIGHTS,),
    explains=("loss-diverged",),
    doc=f"""
    At a resume the loss is back at its first value, or the weights are not those from before.

    The loss must have fallen by {FALLEN:.0%}, and be back within {BACK:.0%} of that fall. If it was
    not logged at the very next step, it must also fall again, unlike a loss that blew up. With a
    torch optimizer, a sample of the weights is compared too; if they carried on, a jump of the
    loss is not laid to them.

    It is a problem if the optimizer's or the scheduler's state was loaded, or if both the loss and
    the weights show it. Otherwise it is a note, since a new task may be meant. The usual causes
    are `strict=False` with keys that have a prefix, and a load into another copy of the model.
    """,
)
def weights_not_restored(checked: CheckedRun) -> Detection | None:
    """Detects a resume that did not load the weights, from the loss and samples of the weights."""
    for resume in _resumes(checked.run):
        of_loss, of_weights = _loss_is_back(resume), _SAID_OF_WEIGHTS.get(resume.weights)
        if resume.weights == "carried on" or not (of_loss or of_weights):
            continue
        loaded = resume.optimizer_was_loaded or resume.scheduler_was_loaded
        certain = loaded or bool(of_loss and of_weights)
        if not certain and outcome_of(checked.run).dead:
            continue  # A guess must not take the place of the finding that the run died.
        if of_weights and certain:
            cause = "The model's weights were not loaded."
        elif certain:
            cause = "The optimizer or its scheduler was loaded, but probably not the weights."
        else:
            cause = "Unless a new task is meant, the weights may not have been loaded."
        seen = ", and ".join(filter(None, (of_loss, of_weights)))
        return Detection(
            resume.step + 1,
            f"At the resume after {checked.at(resume.step)}, {seen}. {cause} Load them with strict "
            "matching, and check the keys for a prefix such as 'module.'.",
            problem=certain,
        )
    return None


@rule(
    "optimizer-not-restored",
    topic="resume",
    needs=(STATE,),
    doc=f"""
    After a resume the schedule carries on, but the optimizer has lost its state.

    Without its moments, Adam's first updates are as large as the rate allows, whatever the
    gradient. It is a problem if the scheduler's state was loaded. If only the rate is the same as
    before, within a factor of {SAME_RATE}, it is a note, since going on from the weights alone may
    be meant. At another rate it is taken as a new phase. Plain SGD has no state to lose.
    """,
)
def optimizer_not_restored(checked: CheckedRun) -> Detection | None:
    """Detects a resume at which the schedule carried on but the optimizer's state was lost."""
    for resume in _resumes(checked.run):
        carried_on = resume.scheduler_was_loaded or resume.rate_carried_on
        if resume.optimizers is None or resume.optimizer_was_loaded or not carried_on:
            continue
        kinds = {part.groups[resume.group].optimizer for part in (resume.earlier, resume.later)}
        if len(kinds) == 1 and all(seen.latest.keeps_state for seen in resume.optimizers):
            what = "scheduler" if resume.scheduler_was_loaded else "rate"
            return Detection(
                resume.step + 1,
                f"At the resume after {checked.at(resume.step)} the {what} carried on, but the "
                f"optimizer's state was not restored: {kinds.pop()} began afresh. Save and load "
                "it with the weights, as the resume snippet does.",
                problem=resume.scheduler_was_loaded,
            )
    return None


def _resumes(run: RunData) -> Iterator[Resume]:
    """Yields the run's resumes, but not a new phase that trains another number of weights."""
    for earlier, later in zip((None, *run.active), run.active, strict=False):
        name = next((p.group.name for p in run.phases if p.last > later.start), "")
        if earlier is not None and later.start:
            sizes = {part.groups[name].weights for part in (earlier, later) if name in part.groups}
            if run.as_logged or (len(sizes) == 1 and name in {*earlier.groups} & {*later.groups}):
                yield Resume(run, later.start, earlier, later, name)
        for joint in later.joints[:MAX_JOINTS]:
            yield Resume(run, joint - 1, later, later, name)


def _loss_is_back(resume: Resume) -> str | None:
    """Returns a clause on the loss if it went back to its first value right at the resume."""
    loss = main_loss(resume.run)
    if loss is None or resume.run.separate_axes:
        return None
    is_before = loss.raw.steps <= resume.step
    before, after = loss.raw.values[is_before], take(loss.raw, ~is_before)
    few = FEW_BATCHES if loss.in_blocks else 1
    if len(before) < 3 * few or len(after) < few:
        return None
    first, last, now = map(np.median, (before[:few], before[-few:], after.values[:few]))
    fall = first - last
    if fall <= max(FALLEN * abs(first), NOISES * noise(before[-RECENT:])):
        return None
    at_once = after.steps[0] == resume.step + 1
    relearned = np.median(after.values[-few:]) < now - RELEARNED * fall
    if abs(now - first) > BACK * fall or not (at_once or relearned):
        return None
    return f"{loss.name} went from {last:.3g} to {now:.3g}, as high as at the start ({first:.3g})"


def _optimizer(segment: Segment, group: str) -> SeenOptimizer | None:
    """Returns what the log recorded of the group's optimizer in the segment's whole attempt."""
    return next((seen for seen in observed(segment, whole=True) if group in seen.groups), None)


def _samples(optimizer: SeenOptimizer, up_to: int) -> list[Floats]:
    """Returns the samples of the optimizer's weights from its first `up_to` updates."""
    samples = (sample for _, record in optimizer.records for sample in record.weights)
    return [np.array(sample.values) for sample in samples if sample.updates <= up_to]


def _compare(first: Floats, latest: Floats, now: Floats) -> Weights:
    """Tells whether the weights `now`, after a resume, match the `first`, the `latest` or neither.

    `latest` is usually from over half way to the resume, so loaded weights lie nearer to it.
    """
    moved = np.linalg.norm(latest - first)
    from_first, from_latest = np.linalg.norm(now - first), np.linalg.norm(now - latest)
    sizes = np.linalg.norm(now) * np.linalg.norm(latest)
    if not (moved and sizes):
        return "unknown"
    cosine = np.dot(now, latest) / sizes
    if from_first < AT_THE_START * min(moved, from_latest):
        return "at the start"
    if cosine < UNRELATED and from_latest > moved:
        return "unrelated"
    return "carried on" if cosine > ALIKE and from_latest < min(from_first, moved) else "unknown"
