"""What a check reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """A problem that a check found in a run, or a note on it."""

    #: Stable, such as "rate-zero".
    code: str
    step: int
    #: The evidence and the likely fix.
    message: str
    #: False for a note, which fails no check.
    problem: bool = True

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"
