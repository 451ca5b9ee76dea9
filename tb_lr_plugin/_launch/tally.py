"""Counts what was captured from a plain torch script and what was not, and puts it into words."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from tb_lr_plugin._launch.launch import Launch
from tb_lr_plugin._words import counted, listed

#: A list in a message names so many items, and counts the rest. Chosen by eye.
_MOST_NAMED = 4


@dataclass
class Tally:
    """Counts of what was and was not recorded from a torch script, for the summary at exit."""

    trainings: int = 0
    optimizers: set[str] = field(default_factory=set)
    #: The names of the metrics that were logged.
    metrics: set[str] = field(default_factory=set)
    #: The names that can decide a best: the monitored metric and the validation metrics.
    scores: set[str] = field(default_factory=set)
    #: Every name that came with a number, whether or not it was logged.
    seen: set[str] = field(default_factory=set)
    #: The scores that came with several values between two updates.
    repeated: set[str] = field(default_factory=set)
    #: The scores that came after the script had replaced the weights.
    of_other_weights: set[str] = field(default_factory=set)
    saves: int = 0
    #: The names of the saved files that were not logged, since they lacked the weights in training.
    passed_over: set[str] = field(default_factory=set)
    saved_to_a_buffer: bool = False
    saved_on_another_thread: bool = False
    has_own_recorder: bool = False

    def lines(self, launch: Launch) -> Iterator[str]:
        """Yields the summary's lines: what was recorded, then which metrics and saves were not."""
        if self.has_own_recorder:
            yield "the script has its own Recorder, whose arguments hold."
        if not self.trainings:
            return
        runs = f" in {self.trainings} runs" if self.trainings > 1 else ""
        metrics = _listed(self.metrics) or "no metric"
        saves = counted(self.saves, "saved file")
        yield f"captured{runs} the rate of {_listed(self.optimizers)}; {metrics}; and {saves}."
        yield from self._missed_scores(launch)
        yield from self._missed_saves()

    def _missed_scores(self, launch: Launch) -> Iterator[str]:
        """Yields advice on metrics that were never found or left out, and on a missing best."""
        wanted = {name for pattern in launch.printed for name in re.compile(pattern).groupindex}
        if unmatched := wanted - self.seen:
            yield f"no printed line gave a number for {_listed(unmatched)}. Check --printed."
        if self.repeated:
            yield (
                f"{_listed(self.repeated)} came several times between two updates, as from each "
                "batch of a validation, and got no score there. Match the total with --printed."
            )
        if self.of_other_weights:
            yield (
                f"{_listed(self.of_other_weights)} came after the weights had been replaced, as by "
                "a loaded checkpoint, and was left out there."
            )
        if launch.monitor and launch.monitor not in self.metrics:
            others = f" Set --monitor to one of: {_listed(self.metrics)}." if self.metrics else ""
            yield f"{launch.monitor} was never logged, so there is no best.{others}"
        elif self.scores.isdisjoint(self.metrics):
            named = "Name one of the metrics with --monitor, or read" if self.metrics else "Read"
            yield (
                f"no validation score was found, so there is no best. {named} a printed one with "
                "--printed 'val loss (?P<val_loss>\\S+)'."
            )

    def _missed_saves(self) -> Iterator[str]:
        """Yields advice on calls of `torch.save` that were not logged, or says none was seen."""
        if self.passed_over:
            yield (
                f"{_listed(self.passed_over)} did not hold the weights in training as they were "
                "scored, and got no score. Recorder.log_checkpoint can vouch for such a file."
            )
        if self.saved_to_a_buffer:
            yield "torch.save wrote to a buffer that has no path, and that was not followed."
        if self.saved_on_another_thread:
            yield "torch.save ran on another thread than the training's, and that was not followed."
        missed = self.passed_over or self.saved_to_a_buffer or self.saved_on_another_thread
        if not (self.saves or missed):
            yield (
                "no file of torch.save was seen, so no checkpoint is kept. Turn on the script's "
                "saving; another saver, such as safetensors, needs Recorder.log_checkpoint."
            )


def _listed(names: Collection[str]) -> str:
    """Returns the first few of the sorted names, as a phrase for a message."""
    return listed(sorted(names), _MOST_NAMED)
