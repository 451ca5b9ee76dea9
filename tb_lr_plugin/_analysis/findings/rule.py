"""How a check is declared. Its order, its documentation and "not checked" all come from this."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tb_lr_plugin._analysis.findings.course import CheckedRun

#: What a rule is about. The manual lists the rules in this order.
Topic = Literal["rate", "resume", "trainer", "weights", "loss", "run", "checkpoints"]
#: What can make a rule's problem certain while training runs: the plan of any attempt, a plan that
#: begins at step 0, or the first updates.
Occasion = Literal["any plan", "whole plan", "first updates"]


@dataclass(frozen=True)
class Need:
    """Something that a log must have for a rule to run."""

    #: A noun phrase for the manual, such as "a plan".
    name: str
    #: A clause that says why the rule did not run, such as "the run has no plan".
    reason: str
    is_met: Callable[[CheckedRun], object]
    #: A more basic need, which is tested first, and gives its own reason.
    after: "Need | None" = None

    def lacking(self, checked: CheckedRun) -> "Need | None":
        """Returns this requirement, or a more basic one, if the run's log fails it; else None."""
        basic = self.after and self.after.lacking(checked)
        return basic or (None if self.is_met(checked) else self)


@dataclass(frozen=True)
class Detection:
    """What a check found: a step, a message, and whether it is a problem or only a note.

    With the rule's code, it becomes a `Finding`.
    """

    step: int
    #: The evidence and the likely fix.
    message: str
    #: False for a note, which fails no check.
    problem: bool = True


@dataclass(frozen=True)
class Finding:
    """A problem that a check found in a run, or a note on it."""

    #: The rule's code, such as "rate-zero". Once released, it keeps its meaning.
    code: str
    step: int
    #: The evidence and the likely fix.
    message: str
    #: False for a note, which fails no check.
    problem: bool = True

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


Detector = Callable[[CheckedRun], Detection | None]


@dataclass(frozen=True)
class Rule:
    """One check of a run: its code, its documentation, its function and the data that it needs.

    `rule` describes the fields.
    """

    code: str
    topic: Topic
    doc: str
    detect: Detector
    needs: tuple[Need, ...]
    explains: tuple[str, ...]
    symptom_of: tuple[Topic, ...]
    warns: tuple[Occasion, ...]
    reads_files: bool

    @property
    def summary(self) -> str:
        """The first paragraph of the documentation, on one line."""
        return " ".join(self.doc.split("\n\n")[0].split())

    @property
    def about_rate(self) -> bool:
        """Whether the cure for the rule's finding is, or may be, another rate or schedule."""
        return self.topic in ("rate", "loss")

    def lacking(self, checked: CheckedRun) -> Need | None:
        """Returns the first of the rule's needs that the run does not meet."""
        return next(filter(None, (need.lacking(checked) for need in self.needs)), None)

    def apply(self, checked: CheckedRun) -> Finding | None:
        """Runs the rule, and returns what it detects as a finding with the rule's code."""
        if (found := self.detect(checked)) is None:
            return None
        return Finding(self.code, int(found.step), found.message, bool(found.problem))


def rule(
    code: str,
    *,
    topic: Topic,
    doc: str,
    needs: tuple[Need, ...] = (),
    explains: tuple[str, ...] = (),
    symptom_of: tuple[Topic, ...] = (),
    warns: tuple[Occasion, ...] = (),
    reads_files: bool = False,
) -> Callable[[Detector], Rule]:
    """Declares the decorated function as the check with this code.

    Args:
        code: The name that users see, such as "rate-zero". Once released, it keeps its meaning.
        topic: What the rule is about.
        doc: What `tb-lr explain` prints: when the rule fires, its thresholds and its reasons. The
            first paragraph is the rule's row in the manual.
        needs: What the log must have. Without it the rule does not run, and is "not checked".
        explains: The codes of findings that are left out beside a finding of this rule.
        symptom_of: This rule's finding is left out beside any problem on one of these topics.
        warns: When the rule's problem is also a warning during training.
        reads_files: The rule uses `CheckedRun.files`, so its result is not remembered.
    """

    def declare(detect: Detector) -> Rule:
        text = textwrap.dedent(doc).strip()
        return Rule(code, topic, text, detect, needs, explains, symptom_of, warns, reads_files)

    return declare
