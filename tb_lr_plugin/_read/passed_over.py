"""The files that may be logs and gave no run, and which of them the user hears about."""

from collections.abc import Collection, Mapping
from enum import IntEnum
from typing import NamedTuple

from tb_lr_plugin._read.logs import project_of
from tb_lr_plugin._storage.paths import parent

#: Beyond this many, the files that were passed over are only counted. Chosen by eye.
MAX_LISTED = 50
PICKLE = "pickles and NumPy files are not read. Save the history as CSV or JSON"


class Likelihood(IntEnum):
    """How likely it is that a file is a log which the user expects to see."""

    #: Such a file is always reported.
    HIGH = 0
    #: Such a file is reported unless its folder gave a run, of which it may be another record.
    MEDIUM = 1
    #: Such a file is reported only where there is no run at all.
    LOW = 2


class Reason(NamedTuple):
    """The reason why a file gave no run, and how likely the file is to be a log."""

    #: A clause about "it", the file.
    why: str
    likelihood: Likelihood

    def at_least(self, likelihood: Likelihood) -> "Reason":
        """Returns the same reason, for a file that is at least this likely to be a log."""
        return Reason(self.why, min(self.likelihood, likelihood))


class NoLogError(Exception):
    """The error for a file that is sound, but is no log that we can read."""

    def __init__(self, why: str, likelihood: Likelihood) -> None:
        super().__init__(why)
        self.reason = Reason(why, likelihood)


def sentences(reasons: Mapping[str, Reason], run_folders: Collection[str]) -> list[str]:
    """Returns a sentence on why each likely log file gave no run, the likeliest logs first.

    Unlikely files are left out where there are runs, and a long list is cut short.
    """
    projects = set(map(project_of, run_folders))

    def is_reported(path: str, likelihood: Likelihood) -> bool:
        if likelihood is Likelihood.MEDIUM:
            return project_of(parent(path)) not in projects
        return likelihood is Likelihood.HIGH or not projects

    listed = sorted(
        (likelihood, path, why)
        for path, (why, likelihood) in reasons.items()
        if is_reported(path, likelihood)
    )
    lines = [f"{path} was passed over: {why}." for _, path, why in listed[:MAX_LISTED]]
    if len(listed) > MAX_LISTED:
        lines.append(f"Further files that were passed over: {len(listed) - MAX_LISTED:,}.")
    return lines
