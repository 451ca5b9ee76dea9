"""Reads torch tensors in batches, on the thread that trains. It does not import torch.

To read a tensor is to wait for its device, so none is read at the step that gives it. Nor may the
flushing thread read it: MPS can abort when two threads use it, and a CUDA graph's capture fails.
"""

import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tb_lr_plugin._record.faults import Faults

#: How long a tensor waits to be read, while training goes on. The log is flushed as often.
WAIT_SECONDS = 3.0
#: How many entries may wait. A GPU gives even a scalar 512 bytes, so this is a few megabytes.
_MAX_WAITING = 4096
#: The private module that `torch.compile` imports. No public name tells whether anything may be
#: compiled without importing it, which takes a second. This layer cannot use an adapter's
#: `private.py`, but tests/frameworks/torch/test_private.py shows that the name still holds.
COMPILER_MODULE = "torch._dynamo"


def is_tensor(value: object) -> bool:
    """Whether a value is a torch tensor."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_dtensor(tensor: object) -> bool:
    """Whether a torch tensor is spread over the ranks, so that to read it may wait for them."""
    return hasattr(tensor, "to_local")


def is_capturing() -> bool:
    """Whether this thread is recording a CUDA graph, so that its operations do not really run."""
    cuda = sys.modules.get("torch.cuda")
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())


def read_together(values: Iterable[Any]) -> list[Any]:
    """Returns the values, with a float in place of each torch tensor, which must have one element.

    It makes one read for each device and type, since only tensors that are alike can be stacked.
    """
    found = list(values)
    if (torch := sys.modules.get("torch")) is None:
        return found
    alike: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for index, value in enumerate(found):
        if isinstance(value, torch.Tensor):
            alike[value.device, value.dtype, value.shape].append(index)
    for (device, _, _), indices in alike.items():
        if device.type == "cuda" and torch.cuda.is_initialized():
            torch.cuda.synchronize(device)  # Another stream than the current may have made them.
        numbers = torch.stack([found[index] for index in indices]).reshape(-1).tolist()
        for index, number in zip(indices, numbers, strict=True):
            found[index] = float(number)
    return found


def _uncompiled(function: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """Returns the function, kept from being compiled when the user's compiled `step` calls it."""
    if COMPILER_MODULE in sys.modules:
        function = sys.modules["torch"].compiler.disable(function)
    return function


@dataclass(slots=True)
class _QueuedWork:
    """Some values, and the function that is to get them once their tensors are read."""

    values: list[Any]
    use: Callable[[list[Any]], object]
    is_read: bool = False


class TensorQueue:
    """A queue of work that waits for the numbers in torch tensors, and is done in order.

    Any thread may call it, but only the one that last gave it a tensor reads. A fault becomes a
    warning.
    """

    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        #: The entries whose work is not yet done, oldest first. Only this class changes it.
        self.waiting: deque[_QueuedWork] = deque()
        self._trainer: threading.Thread | None = None
        self._due = 0.0
        self._lock = threading.RLock()

    def add(self, values: Iterable[Any], use: Callable[[list[Any]], object]) -> None:
        """Has `use` called with the values, each torch tensor among them turned into a float.

        The call comes at once if there is no tensor and nothing waits. A tensor must have one
        element and never change, as those of `values.token` do.
        """
        values = list(values)
        if any(map(is_tensor, values)):
            if is_capturing():
                return
            self._trainer = threading.current_thread()
        elif not self.waiting:
            use(values)
            return
        if not self.waiting:
            self._due = time.monotonic() + WAIT_SECONDS
        self.waiting.append(_QueuedWork(values, use))
        self.read_if_due()

    def read_if_due(self) -> None:
        """Calls `read` if the oldest entry has waited long enough, or the queue is full."""
        if self.waiting and (time.monotonic() > self._due or len(self.waiting) >= _MAX_WAITING):
            self.read()

    def read(self, last_chance: bool = False) -> None:
        """Turns the queued tensors into floats, and calls the functions that wait for them.

        It does nothing while another thread is training. But at the `last_chance`, as when a
        watchdog ends the run, any thread may read if all are on the CPU.
        """
        if not self.waiting or is_capturing():
            return
        trainer = self._trainer
        is_foreign = trainer is not threading.current_thread() and trainer and trainer.is_alive()
        if is_foreign and not (last_chance and self._all_on_cpu()):
            return
        with self._lock:
            self._read_entries()
            # A signal's handler may get here from within `use`, so an entry is taken off first.
            while self.waiting and self.waiting[0].is_read:
                entry = self.waiting.popleft()
                try:
                    entry.use(entry.values)
                except Exception as error:
                    self._faults.report("record a tensor's value", error)

    def _all_on_cpu(self) -> bool:
        """Whether every queued tensor is on the CPU."""
        values = (value for entry in list(self.waiting) for value in entry.values)
        return all(value.is_cpu for value in values if is_tensor(value))

    def _read_entries(self) -> None:
        """Turns the tensors of all waiting entries into floats, or drops all if that fails."""
        entries = list(self.waiting)
        try:
            numbers = iter(_uncompiled(read_together)(v for entry in entries for v in entry.values))
        except Exception as error:  # The device has failed, and would fail again.
            self._faults.report("read tensors from their device", error)
            self.waiting.clear()
            return
        for entry in entries:
            entry.values, entry.is_read = [next(numbers) for _ in entry.values], True
