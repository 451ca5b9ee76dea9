"""Names this process, so that a later one on the same machine can tell whether it still runs."""

import contextlib
import os
import socket
import zlib


def this_one() -> str:
    """Returns this process's name: its machine, its id and, where that is known, its start time."""
    return f"{_machine()}-{os.getpid()}-{_start_of(os.getpid()) or 0}"


def is_running(process: str | None) -> bool | None:
    """Whether the process of that name is alive. None if it ran elsewhere, or nothing tells."""
    machine, number, start = [*(process or "").split("-"), "", ""][:3]
    # On Windows, `kill` has no way to only ask.
    if machine != _machine() or not number.isdecimal() or os.name != "posix":
        return None
    try:
        os.kill(int(number), 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:  # It is another user's.
        pass
    # A restarted container gives out the same ids again. Earlier releases stored no start.
    return start == (_start_of(int(number)) or "0") if start.isdecimal() else True


def _machine() -> str:
    """Returns a short hash of the host's name."""
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def _start_of(number: int) -> str | None:
    """Returns when the process with this id started, in Linux's clock ticks since boot, or None."""
    with contextlib.suppress(OSError), open(f"/proc/{number}/stat", "rb") as file:
        state, *fields = file.read().rpartition(b")")[2].split()
        return None if state == b"Z" else fields[18].decode()
    return None
