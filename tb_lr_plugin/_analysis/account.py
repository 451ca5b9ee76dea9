"""The account of a run's best: whether it can be restored, why not, and what there is instead.

The tab, the findings and the CLI all take their sentences from here.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Literal

import numpy as np

from tb_lr_plugin._analysis import best, directions, names, outcome
from tb_lr_plugin._analysis.advice import Interface
from tb_lr_plugin._analysis.best import Winner
from tb_lr_plugin._analysis.marks import non_finite_word
from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation, RunData, Segment
from tb_lr_plugin._analysis.outcome.losses import loss_names
from tb_lr_plugin._format.records import Mode
from tb_lr_plugin._words import epoch_or_step, listed

State = Literal[
    "restorable",
    "gone",  # It was saved, and its files are missing, overwritten or without a model.
    "not-kept",  # The keeper failed, and the log has the cause.
    "not-saved",
    "not-found",  # A third-party log, which does not record saves.
    "unmatched",  # The same, and a file that matches no step may hold it.
    # In the rest there is no best.
    "no-metric",
    "no-direction",
    "no-value",
    "unmonitored",
]
OfferKind = Literal["best", "next-best", "unscored", "unmatched", "latest"]

_OFFERS: dict[OfferKind, str] = {
    "best": "The best is {}.",
    "next-best": "The best that can be restored is {}.",
    "unscored": "{} can be restored.",
    "unmatched": "{} can be restored.",
    "latest": "The latest that can be restored is {}.",
}
#: A sentence stays readable with this many offers of one kind, and this many names of metrics.
_MOST_OFFERS = 3
_MOST_NAMES = 8


@dataclass(frozen=True)
class Files:
    """A way to look up where a checkpoint's files are now, which the caller supplies."""

    find: Callable[[CheckpointInfo], CheckpointLocation]
    #: Where the user reads the advice, which decides how an option in it is spelled.
    interface: Interface = Interface.PYTHON

    @property
    def folder_option(self) -> str:
        """What the user types to name one more folder of checkpoints."""
        return self.interface.spell("checkpoint_dir")

    def can_restore(self, saved: CheckpointInfo) -> bool:
        """Whether a checkpoint is there now, and holds a model."""
        return self.find(saved).restorable


@dataclass(frozen=True)
class Offer:
    """A restorable checkpoint to suggest to the user, with its name and any caveat."""

    kind: OfferKind
    segment: Segment
    checkpoint: CheckpointInfo
    location: CheckpointLocation
    #: What a sentence calls the checkpoint, such as "epoch 3 (val_loss 0.25)".
    name: str
    #: Sentences on what is not known of the checkpoint. They go wherever it is offered.
    doubt: str | None = None

    @property
    def sentence(self) -> str:
        """The sentence that offers this checkpoint to the user."""
        return _OFFERS[self.kind].format(self.name)


@dataclass(frozen=True)
class Account:
    """A report on whether a run's best weights can be restored, why not, and what else can."""

    run: RunData
    state: State
    #: Why there is no best, or why it cannot be restored, in whole sentences. Empty if it can.
    reason: str
    best: Winner | None = None
    #: Where the best's checkpoint is, or was if it is gone.
    location: CheckpointLocation | None = None
    #: The best alone if it can be restored, else the other checkpoints, the most promising first.
    offers: tuple[Offer, ...] = ()
    #: The sentences on what can be restored, where the best cannot.
    instead: str = ""
    #: What follows "cannot be restored:" in `reason`.
    cause: str = ""

    @property
    def summary(self) -> str:
        """The status of the best checkpoint in a word or two, such as "present" or "not saved"."""
        if self.location:
            return "no model" if self.location.no_model else self.location.status
        return self.state.replace("-", " ")

    @property
    def text(self) -> str:
        """Sentences on why the best weights cannot be restored, and what can; else empty."""
        return f"{self.reason} {self.instead}".strip()


def account(run: RunData, metric: str | None, mode: Mode | None, files: Files) -> Account:
    """Finds a run's best weights by `metric`, and reports whether they can be restored.

    If not, the report says why, and which checkpoints can. `best.choose_metric` and
    `best.choose_mode` give `metric` and `mode`.
    """
    winner = best_of(run, metric, mode, files) if metric and mode else None
    if winner is None:
        state, reason = _why_no_best(run, metric, mode)
        offers = (*filter(None, [latest(run, files)]), *_unmatched(run, None, files))
        return Account(run, state, reason, offers=offers, instead=_instead(run, offers, files))

    location = files.find(winner.checkpoint) if winner.checkpoint else None
    if winner.checkpoint and location and location.restorable:
        doubt = match_doubt(winner.checkpoint, location)
        own = Offer("best", winner.segment, winner.checkpoint, location, describe(winner), doubt)
        return Account(run, "restorable", "", winner, location, (own,))

    offers = _stand_ins(winner, files)
    state, cause = _why_lost(winner, location, any(o.kind == "unmatched" for o in offers))
    reason = f"The best cannot be restored: {cause}"
    if state == "unmatched":
        reason = "No checkpoint could be matched to the best."
    return Account(
        run, state, reason, winner, location, offers, _instead(run, offers, files), cause
    )


def best_of(run: RunData, metric: str, mode: Mode, files: Files) -> Winner | None:
    """Returns the run's best value of `metric`, with a restorable checkpoint of it, if any."""
    winner = best.best_of_run(run, metric, mode)
    if winner is None or len(winner.saves) < 2:
        return winner
    restorable = filter(files.can_restore, winner.saves)
    return replace(winner, checkpoint=next(restorable, winner.checkpoint))


def best_restorable(run: RunData, metric: str, mode: Mode, files: Files) -> Winner | None:
    """Returns the best of the run's checkpoints that have a score and can be restored."""
    candidates = best.saved_candidates(run, metric, mode)
    return next((w for w in candidates if w.checkpoint and files.can_restore(w.checkpoint)), None)


def latest(run: RunData, files: Files) -> Offer | None:
    """Returns the newest checkpoint that can be restored. Abandoned attempts come last."""
    branches = [part for part in reversed(run.segments) if part.abandoned]
    for segment in (*reversed(run.active), *branches):
        # Of the files that were saved together, the first stands for the checkpoint.
        newest_first = sorted(segment.checkpoints, key=lambda c: (-c.step, -(c.epoch or 0)))
        if saved := next(filter(files.can_restore, newest_first), None):
            branch = "A later attempt went back to before it." if segment.abandoned else None
            unsure = match_doubt(saved, files.find(saved))
            doubts = filter(None, (branch, unsure, spoiled(run, segment, saved, None)))
            doubt = " ".join(doubts) or None
            return Offer("latest", segment, saved, files.find(saved), label(saved), doubt)
    return None


def spoiled(
    run: RunData, segment: Segment, saved: CheckpointInfo, metric: str | None
) -> str | None:
    """Returns a sentence on why a checkpoint's weights are of no use, if the log shows that.

    A checkpoint may have no score of its own, so the values that were logged around it count too.
    """
    for name in filter(None, dict.fromkeys((metric, *loss_names(run)))):
        around = [saved.metrics[name]] if name in saved.metrics else _around(segment, name, saved)
        if around and not any(map(math.isfinite, around)):
            return f"The {name} was {non_finite_word(around[0])} by then."
    return None if outcome.is_good(run, saved) else "The run had already gone wrong by then."


def offered(offers: Iterable[Offer]) -> str:
    """Returns sentences that suggest these checkpoints to the user, each with its caveat."""
    sentences = []
    for (kind, doubt), alike in groupby(offers, lambda offer: (offer.kind, offer.doubt)):
        subject = listed(offer.name for offer in alike)
        sentences += [_OFFERS[kind].format(subject), *filter(None, [doubt])]
    return " ".join(sentences)


def format_value(value: float) -> str:
    """Formats a metric's value with six significant digits, and all digits before the point."""
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"


def label(point: CheckpointInfo | Winner, beside: Winner | None = None) -> str:
    """Returns "epoch 3" for a checkpoint or a best value, or its step if the epoch will not do.

    The step is used if there is no epoch, or if `beside` has the same one.
    """
    is_shared = beside is not None and point.epoch == beside.epoch
    return epoch_or_step(None if is_shared else point.epoch, point.step)


def describe(winner: Winner, beside: Winner | None = None) -> str:
    """Returns where a best value was reached and what it is, as "epoch 3 (val_loss 0.25)"."""
    return f"{label(winner, beside)} ({winner.metric} {format_value(winner.value)})"


def caveat(winner: Winner) -> str | None:
    """Returns a warning if the best value is only a reward of training episodes; else None."""
    validated = any(map(names.is_held_out, winner.run.metric_names))
    if winner.run.as_logged and names.is_reward(winner.metric) and not validated:
        return "Nothing was validated, so this is the reward of training episodes."
    return None


def match_doubt(saved: CheckpointInfo, location: CheckpointLocation) -> str | None:
    """Returns a warning if a checkpoint file's step is uncertain; else None."""
    return location.note if saved.possible_steps else None


def unmatched_doubt(location: CheckpointLocation) -> str:
    """Returns the warning that a checkpoint file's epoch and score are not known."""
    return " ".join(filter(None, ("The epoch and the score are not known.", location.note)))


def _instead(run: RunData, offers: Sequence[Offer], files: Files) -> str:
    """Returns the sentences on what can be restored in place of the best, or on where to look."""
    if offers:
        return offered(offers)
    if run.as_logged and not run.checkpoints():
        return f"If this run has checkpoints, give their folder as {files.folder_option}."
    return "This run has no checkpoint that can be restored."


def _why_no_best(run: RunData, metric: str | None, mode: Mode | None) -> tuple[State, str]:
    """Returns the state of a run that has no best, and sentences on why it has none."""
    if metric and (own := best.spelling(run, metric)):
        if mode is None:
            return "no-direction", directions.question([run], own)
        return "no-value", f"This run has no finite value of {own}."
    if run.monitor is None and not run.as_logged and run.steps:
        return "unmonitored", "This run monitors no metric, so it has no best."
    known = best.all_metrics([run])
    if not known:
        return "no-metric", "This run has logged no metric."
    lacks = f"has no {metric}" if metric else "has no validation metric"
    return "no-metric", f"This run {lacks}. It has {listed(known, _MOST_NAMES)}."


def _why_lost(
    winner: Winner, location: CheckpointLocation | None, unmatched: bool
) -> tuple[State, str]:
    """Returns a status such as "gone", and words on why the best weights cannot be restored.

    `unmatched` says that there is a checkpoint file whose step is unknown.
    """
    if location:
        no_copy = winner.not_kept and f"No copy was kept, because {winner.not_kept}."
        note = None if location.no_model else location.note
        return "gone", " ".join(filter(None, (location.state, note, no_copy)))
    if winner.not_kept:
        return "not-kept", f"it was not kept, because {winner.not_kept}."
    if winner.run.as_logged:
        return "unmatched" if unmatched else "not-found", "no file was matched to it."
    if may_yet_be_saved(winner):
        return "not-saved", "it has not been saved so far."
    return "not-saved", "it was never saved."


def may_yet_be_saved(winner: Winner) -> bool:
    """Whether the best value is the latest validation of a training that may still be running."""
    segment, readings = winner.segment, winner.segment.metrics[winner.metric]
    is_last = readings.steps[-1] == winner.step and readings.values[-1] == winner.value
    return bool(is_last) and segment is winner.run.segments[-1] and segment.outcome is None


def _around(segment: Segment, name: str, saved: CheckpointInfo) -> list[float]:
    """Returns a metric's value at a checkpoint's step, or else those before and after it."""
    readings = segment.metrics.get(name)
    index = int(np.searchsorted(readings.steps, saved.step, "right")) - 1 if readings else -1
    if readings is None or index < 0:
        return []
    count = 1 if readings.steps[index] == saved.step else 2
    return [float(value) for value in readings.values[index : index + count]]


def _stand_ins(winner: Winner, files: Files) -> tuple[Offer, ...]:
    """Returns other checkpoints to suggest when the best is lost, the most promising first."""
    offers = []
    reach = math.inf
    other = best_restorable(winner.run, winner.metric, winner.mode, files)
    if other and (saved := other.checkpoint):
        location, name = files.find(saved), describe(other, winner)
        doubt = spoiled(winner.run, other.segment, saved, None) or match_doubt(saved, location)
        offers.append(Offer("next-best", other.segment, saved, location, name, doubt))
        reach = math.inf if doubt else abs(other.step - winner.step)
    offers += islice(_new_files(_unscored(winner, reach, files), offers), _MOST_OFFERS)
    offers += _unmatched(winner.run, winner.step, files)

    def rank(offer: Offer) -> int:
        if offer.kind == "unmatched" and _may_be_best(offer.checkpoint, winner.step):
            return 0
        return 2 if offer.kind == "next-best" and offer.doubt else 1

    return tuple(sorted(offers, key=rank))


def _new_files(offers: Iterable[Offer], earlier: Iterable[Offer]) -> Iterator[Offer]:
    """Yields the suggested checkpoints, skipping any whose file has already been suggested."""
    seen = {offer.location.path for offer in earlier}
    for offer in offers:
        if offer.location.path not in seen:
            seen.add(offer.location.path)
            yield offer


def _unscored(winner: Winner, reach: float, files: Files) -> Iterator[Offer]:
    """Yields usable checkpoints with no score, within `reach` steps of the best, nearest first."""
    run, metric = winner.run, winner.metric
    candidates = [
        (segment, saved)
        for segment, saved in run.checkpoints()
        if metric not in saved.metrics and abs(saved.step - winner.step) <= reach
    ]
    candidates.sort(key=lambda pair: abs(pair[1].step - winner.step))
    for segment, saved in candidates:
        if not spoiled(run, segment, saved, metric) and files.can_restore(saved):
            location = files.find(saved)
            name = f"{_name(location.path)} ({label(saved, winner)})"
            doubt = f"No {metric} was measured on those weights."
            yield Offer("unscored", segment, saved, location, name, doubt)


def _unmatched(run: RunData, best_step: int | None, files: Files) -> Iterator[Offer]:
    """Yields a few restorable checkpoint files of unknown step, the likeliest to be best first.

    With no best, the nearest to the end of the run come first.
    """
    if not run.unmatched:
        return
    target = run.steps if best_step is None else best_step

    def distance(saved: CheckpointInfo) -> tuple[bool, float]:
        gaps = [abs(step - target) for step in saved.possible_steps]
        return not _may_be_best(saved, target), sum(gaps) / len(gaps) if gaps else math.inf

    ending = outcome.outcome_of(run)
    last_good = (ending.last_good or 0) if ending.dead else math.inf
    sound = [saved for saved in run.unmatched if min(saved.possible_steps, default=0) <= last_good]
    for saved in islice(filter(files.can_restore, sorted(sound, key=distance)), _MOST_OFFERS):
        location = files.find(saved)
        doubt = unmatched_doubt(location)
        yield Offer("unmatched", run.segments[-1], saved, location, _name(location.path), doubt)


def _may_be_best(saved: CheckpointInfo, best_step: int) -> bool:
    """Whether a checkpoint file of unknown step may be the best, by its name's number or "best"."""
    if saved.possible_steps:
        return best_step in saved.possible_steps
    return "best" in _name(saved.id).lower()  # A third-party checkpoint's id is its path.


def _name(path: str) -> str:
    """Returns the last part of a path, with its folder where it is a bare number."""
    *_, folder, name = ["", *re.split(r"[/\\]", path)]
    return f"{folder}/{name}" if name.isdigit() else name
