"""The checkpoint that a snippet loads, and helpers that quote a log's text safely as code."""

import keyword
import math
import re
import textwrap
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.account import format_value
from tb_lr_plugin._format.records import Mode
from tb_lr_plugin._words import epoch_or_step, listed, printable

_Details_co = TypeVar("_Details_co", covariant=True)

#: Where a checkpoint lies in its run. "unknown" is for a file that matches no step.
Position = Literal["after-epoch", "within-epoch", "no-epochs", "unknown"]


class SnippetError(LookupError):
    """No code can be generated to load a checkpoint. The message says why, and what to do."""


@dataclass(frozen=True)
class SavedFile(Generic[_Details_co]):
    """One of several files that together are a checkpoint, such as "optimizer.pt"."""

    path: str
    details: _Details_co
    #: A sentence on why the file cannot be loaded.
    lost: str | None = None


@dataclass(frozen=True)
class Subject(Generic[_Details_co]):
    """A checkpoint for which loading code is generated, with its path, format, step and score.

    Its methods return the pieces of that code which all formats share.
    """

    path: str
    format: str
    #: The format's details. They are untrusted: write them only by `literal` and `identifier`.
    details: _Details_co
    step: int
    epoch: int | None
    #: How many epochs were complete at the save, which may be in the middle of the next one.
    epochs_done: int
    metric: str | None
    value: float | None
    #: The checkpoints that an average takes: this one among its neighbours.
    paths: Sequence[str]
    #: Gives the run's best value of a metric.
    best: Callable[[str, Mode], float | None]
    #: The other files of the same format that belong to it.
    companions: Sequence[SavedFile[_Details_co]] = ()
    position: Position = "after-epoch"
    #: Sentences on what is not known of the checkpoint.
    doubt: str | None = None
    #: The entry of the file that the metrics were measured on, if not the model being trained.
    validated: str | None = None
    #: Gives the place that a path of the time of training has now, if the project has moved.
    relocate: Callable[[str], str] = lambda path: path
    #: The name of each of `paths`, such as "epoch 3 (step 30)".
    path_labels: Sequence[str] = ()
    #: The number that the user's loop gives to its first epoch.
    first_epoch: int = 1
    #: The code of a finding whose cure may be another rate or schedule.
    rate_finding: str | None = None
    #: False for a matched file that may be of another step, as `doubt` then says.
    is_of_step: bool = True

    @property
    def label(self) -> str:
        """The checkpoint's name in a sentence, such as "epoch 3"."""
        if self.position == "unknown":
            return "a checkpoint that matches no step of the log"
        return epoch_or_step(self.epoch, self.step)

    def header(
        self, needs: Sequence[str], does: str, scored: str = "", doubts: Sequence[str] = ()
    ) -> list[str]:
        """Returns the generated code's top comments: what it needs, what it does, and the score.

        Args:
            needs: The objects that must exist before it runs.
            does: `RESTORES`, `RESUMES` or `AVERAGES`.
            scored: The variable that the `validated` entry is loaded into.
            doubts: Sentences on why it may not give the logged score, which is then not promised.
        """
        at = f" (step {self.step})" if self.epoch is not None else ""
        lines = [f"# Needs: {', '.join(needs)}"] if needs else []
        lines.append(f"# {does} {self.label}{at}.")
        if self.metric is not None and self.value is not None:
            is_exact = does == RESTORES and self.is_of_step and not doubts
            lines.append(f"# {self._score(self.metric, self.value, is_exact, scored)}")
        if does == AVERAGES and self.path_labels:
            lines += comment(f"The mean is of {listed(self.path_labels)}.")
        sentences = " ".join(filter(None, (self.doubt, *doubts)))
        return lines + comment(sentences)

    def _score(self, metric: str, value: float, is_exact: bool, scored: str) -> str:
        """Returns a sentence with the checkpoint's logged score, for a comment in its code.

        It begins with "Expect" if evaluating the loaded weights will give that score, and else with
        "It had".
        """
        name = metric if re.fullmatch(r"[\w/ .@()-]+", metric) else ascii(metric)
        score = f"{_inert(name)} = {format_value(value)}"
        if is_exact and _can_be_reproduced(metric) and (scored or not self.validated):
            return f"Expect {score}{f' from `{scored}`' if scored else ''}."
        if self.validated:
            return f"It had {score}, measured on its entry {_inert(literal(self.validated))}."
        return f"It had {score}."

    def change_of_rate(self, lines: Sequence[str], back: str = "rate and schedule") -> list[str]:
        """Returns `lines`, which set a new learning rate, commented out under a warning.

        The warning says that resuming brings the old `back` back. The result is empty unless a
        check found something wrong with the run's learning rate.
        """
        if self.rate_finding is None:
            return []
        warning = (
            f"The run has a finding about its rate ({self.rate_finding}), and resuming brings the "
            f"old {back} back. To change that, add:"
        )
        return ["", *comment(warning), *(f"#   {line}" for line in lines)]

    def path_list(self) -> list[str]:
        """Returns code that sets `paths` to the list of checkpoints whose weights are averaged."""
        return ["paths = [", *(f"    {literal(path)}," for path in self.paths), "]"]

    def initial_epoch(self) -> str:
        """Returns code that sets `initial_epoch` to the epochs done, with a comment if inexact."""
        remark = {
            "within-epoch": "Not exact: it was saved within the next epoch, which starts over.",
            "no-epochs": _UNKNOWN_EPOCH,
            "unknown": _UNKNOWN_EPOCH,
        }.get(self.position)
        return f"initial_epoch = {self.epochs_done}{f'  # {remark}' if remark else ''}"

    def carry_on(self) -> list[str]:
        """Returns code that sets the epoch or step to resume from, and a comment with the loop."""
        by_steps = f"initial_step = {self.step}  # The updates that are done."
        if self.position == "no-epochs":
            return [by_steps, "# Now train as before, with: for step in range(initial_step, steps)"]
        epochs = "initial_epoch + 1, epochs + 1" if self.first_epoch else "initial_epoch, epochs"
        return [
            self.initial_epoch(),
            *([by_steps] if self.position == "within-epoch" else []),
            f"# Now train as before, with: for epoch in range({epochs})",
        ]

    def lacks_optimizer(self, advice: str) -> SnippetError:
        """Returns the error that training cannot resume, as no optimizer state was saved.

        `advice` completes its last sentence, "From now on, ...".
        """
        return SnippetError(
            f"{self.path} lacks the optimizer's state, so training cannot carry on exactly. "
            f"Use the restore snippet. From now on, {advice}."
        )


_UNKNOWN_EPOCH = "Not known. Set it to the number of epochs that were done."

#: The columns at which a snippet's comments wrap, and past which a call is split. Chosen by eye.
_COMMENT_WIDTH, _CALL_WIDTH = 96, 80

RESTORES = "Restores"
RESUMES = "Resumes training after"
AVERAGES = "Averages the weights around"
COMPARE = "# An average is not always better, so compare this with the value above."


def comment(text: str) -> list[str]:
    """Returns any text as wrapped lines of Python comment."""
    return [f"# {line}" for line in textwrap.wrap(_inert(text), _COMMENT_WIDTH)]


def _inert(text: str) -> str:
    """Escapes text so that it can neither end a comment nor declare the file's encoding."""
    return re.sub("coding(?=[:=])", "coding ", printable(text))


def _can_be_reproduced(metric: str) -> bool:
    """Whether evaluating the weights again gives this metric's value.

    A training metric is a mean over changing weights, and a reward depends on its episodes.
    """
    return names.is_held_out(metric) and not (
        names.is_bookkeeping(metric) or names.is_reward(metric)
    )


def literal(value: object) -> str:
    """Returns the Python source for a value of JSON data."""
    if isinstance(value, str):
        text = repr(value)
        return f'"{text[1:-1]}"' if '"' not in value and "'" not in value else text
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    return repr(value)


def identifier(name: object) -> str:
    """Returns the legal variable name that is nearest to `name`."""
    text = re.sub(r"\W|^(?=\d)", "_", str(name), flags=re.ASCII) or "_"
    return text + "_" if keyword.iskeyword(text) else text


def unused_identifier(name: object, taken: Container[str]) -> str:
    """Returns the legal variable name that is nearest to `name` and is not among those `taken`."""
    variable = identifier(name)
    while variable in taken:
        variable += "_"
    return variable


def keywords(arguments: Mapping[str, str]) -> list[str]:
    """Returns the source of keyword arguments, given the source of each value by its name."""
    return [
        f"{name}={value}" if identifier(name) == name else f"**{{{literal(name)}: {value}}}"
        for name, value in arguments.items()
    ]


def call(prefix: str, arguments: Sequence[str], indent: str = "") -> list[str]:
    """Returns the lines of the call `prefix(arguments)`, which is one line if it is short."""
    line = f"{indent}{prefix}({', '.join(arguments)})"
    if len(line) <= _CALL_WIDTH:
        return [line]
    return [f"{indent}{prefix}(", *(f"{indent}    {item}," for item in arguments), f"{indent})"]
