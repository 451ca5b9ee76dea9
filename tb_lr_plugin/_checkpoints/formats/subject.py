"""What a snippet is about, and the means to write it so that a log's text stays text."""

import keyword
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from tb_lr_plugin._format.records import Mode

_Details_co = TypeVar("_Details_co", covariant=True)


class SnippetError(LookupError):
    """No such snippet can be made. The message says why, and what there is instead."""


@dataclass(frozen=True)
class File(Generic[_Details_co]):
    """One of the files that were logged one by one at the same step."""

    path: str
    details: _Details_co
    #: A sentence on why it cannot be loaded.
    lost: str | None = None


@dataclass(frozen=True)
class Subject(Generic[_Details_co]):
    """The checkpoint that a snippet is written for."""

    path: str
    format: str
    #: Of the right types, but untrusted: write them only through `literal` and `identifier`.
    details: _Details_co
    step: int
    epoch: int | None
    #: Whole epochs behind it, also when it was saved in the middle of one.
    epochs_done: int
    metric: str | None
    value: float | None
    #: For an average: its own path among those of its neighbours.
    paths: Sequence[str]
    #: The run's best value of a metric.
    best: Callable[[str, Mode], float | None]
    #: The other files of the same format that belong to it.
    companions: Sequence[File[_Details_co]] = ()

    @property
    def label(self) -> str:
        return f"step {self.step}" if self.epoch is None else f"epoch {self.epoch}"

    def header(self, needs: Sequence[str], does: str) -> list[str]:
        """The comments on top. The first names the objects that must exist."""
        at = f" (step {self.step})" if self.epoch is not None else ""
        lines = [f"# Needs: {', '.join(needs)}"] if needs else []
        lines.append(f"# {does} {self.label}{at}.")
        if self.metric is not None and self.value is not None:
            name = self.metric if re.fullmatch(r"[\w/ .@()-]+", self.metric) else ascii(self.metric)
            name = name if re.search("coding[:=]", name) is None else "the metric"
            score = f"{name} = {self.value:.6g}"
            lines.append(f"# Expect {score}." if does == RESTORES else f"# It had {score}.")
        return lines

    def path_list(self) -> list[str]:
        return ["paths = [", *(f"    {literal(path)}," for path in self.paths), "]"]

    def initial_epoch(self) -> str:
        within = "  # It was saved within the next epoch, which starts over."
        partway = self.epoch is None and self.step and self.epochs_done
        return f"initial_epoch = {self.epochs_done}{within if partway else ''}"


RESTORES = "Restores"
RESUMES = "Resumes training after"
AVERAGES = "Averages the weights around"
COMPARE = "# An average is not always better, so compare this with the value above."


def literal(value: object) -> str:
    """Python source for JSON data."""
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
    """The nearest legal variable name."""
    text = re.sub(r"\W|^(?=\d)", "_", str(name), flags=re.ASCII) or "_"
    return text + "_" if keyword.iskeyword(text) else text


def keywords(arguments: Mapping[str, str]) -> list[str]:
    """Keyword arguments, given the source of each value."""
    return [
        f"{name}={value}" if identifier(name) == name else f"**{{{literal(name)}: {value}}}"
        for name, value in arguments.items()
    ]


def call(prefix: str, arguments: Sequence[str], indent: str = "") -> list[str]:
    """`prefix(arguments)`, on one line if it is short."""
    line = f"{indent}{prefix}({', '.join(arguments)})"
    if len(line) <= 80:
        return [line]
    return [f"{indent}{prefix}(", *(f"{indent}    {item}," for item in arguments), f"{indent})"]
