"""What a check reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """Something that looks wrong in a run, or is worth a note."""

    #: Stable, such as "rate-zero".
    code: str
    step: int
    #: The evidence and the likely fix.
    message: str
    #: False for a note, which fails no check.
    problem: bool = True

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"
