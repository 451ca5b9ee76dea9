"""What all records are made of."""

from typing import Annotated

import msgspec

MAX_STEP = 2**53  # Beyond it, neither a float64 nor a browser tells two steps apart.

Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_STEP)]


class Fields(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The base of all records. A reader ignores unknown fields, so one can be added freely.

    A record is a tree and never part of a cycle, so the garbage collector need not follow it.
    """
