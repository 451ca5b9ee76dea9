"""The logged numbers, in the one form that the parsers of event files and of tables both give."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._analysis.series import Floats, Steps

#: An event file holds a value as a float32, so within this relative error, rounded up.
FLOAT32_ERROR = 2e-7


@dataclass(frozen=True, eq=False)
class Points:
    """The scalars of one tag, in the order in which they were logged."""

    steps: Steps
    values: Floats
    times: Floats

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, which: slice | NDArray[np.intp] | NDArray[np.bool_]) -> Points:
        return Points(self.steps[which], self.values[which], self.times[which])

    @staticmethod
    def join(parts: list[Points]) -> Points:
        """Concatenates several sets of points, in the order given."""
        if len(parts) == 1:
            return parts[0]
        return Points(
            np.concatenate([part.steps for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.times for part in parts]),
        )


@dataclass(frozen=True, eq=False)
class ScalarSource:
    """The scalars of one folder of event files, or of one table."""

    #: What the folder's name says of the scalars, such as "validation"; empty for the run's own.
    part: str
    #: The points of each tag in each file, the oldest file first.
    files: tuple[Mapping[str, Points], ...]
    #: Whether `add_scalars` wrote the folder, in which case `part` is the key.
    keyed: bool = False
    #: Only for a table: what its steps count, and what besides its tags tells its writer.
    unit: Literal["step", "epoch"] | None = None
    signs: tuple[str, ...] = ()
