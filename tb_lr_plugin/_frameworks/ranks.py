"""Which process of a distributed job writes. Only frameworks that are already loaded are asked."""

import sys


def is_writer() -> bool:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    return True
