"""Reads a script's metrics from its `SummaryWriter` and from the lines that it prints."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, TextIO

#: Takes metrics that the script has just reported. It raises no fault of its own.
Measured = Callable[[Mapping[str, float]], None]

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
#: A progress bar of dots may never end its line, so only this many characters are remembered.
#: Chosen by eye.
_LONGEST_LINE = 10_000


def patch_summary_writer(module: ModuleType, measured: Measured) -> None:
    """Patches a `SummaryWriter` class to also pass each scalar that it logs to `measured`."""
    writer = module.SummaryWriter
    add_scalar, add_scalars = writer.add_scalar, writer.add_scalars

    @functools.wraps(add_scalar)
    def one(self: object, tag: str, scalar_value: Any, *rest: Any, **options: Any) -> Any:
        value = _read(scalar_value)
        result = add_scalar(self, tag, value, *rest, **options)
        if isinstance(value, int | float):
            measured({tag: value})
        return result

    @functools.wraps(add_scalars)
    def several(
        self: object, main_tag: str, tag_scalar_dict: Mapping[str, Any], *rest: Any, **options: Any
    ) -> Any:
        values = {tag: _read(value) for tag, value in tag_scalar_dict.items()}
        result = add_scalars(self, main_tag, values, *rest, **options)
        measured({f"{main_tag}/{t}": v for t, v in values.items() if isinstance(v, int | float)})
        return result

    writer.add_scalar, writer.add_scalars = one, several


def _read(value: Any) -> Any:
    """Returns the number in a tensor or an array of one element, and any other value as it is.

    The writer gets this number too, so that the script waits for its device no more often.
    """
    holds_one = hasattr(value, "item") and all(length == 1 for length in value.shape)
    return value.item() if holds_one else value


class PrintedLines:
    """The reader of one output stream, which finds the `--printed` patterns in its whole lines."""

    def __init__(self, patterns: Sequence[str], measured: Measured) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._measured = measured
        self._unfinished = ""

    def patch(self, stream: TextIO) -> None:
        """Wraps the stream's `write` so that each whole line is also searched for metrics."""
        write = stream.write

        def write_and_read(text: str) -> int:
            written = write(text)
            *lines, rest = (self._unfinished + text).replace("\r", "\n").split("\n")
            self._unfinished = rest[-_LONGEST_LINE:]
            for line in lines:
                self._match(_COLOUR.sub("", line))
            return written

        stream.write = write_and_read  # type: ignore[method-assign]

    def _match(self, line: str) -> None:
        """Reports, as metrics, the numbers that the patterns' named groups find in a line."""
        for pattern in self._patterns:
            if match := pattern.search(line):
                numbers = {}
                for name, text in match.groupdict(default="").items():
                    try:
                        numbers[name] = float(text.rstrip("%,;."))
                    except ValueError:
                        continue  # The closing lines name a group that never gave a number.
                self._measured(numbers)
