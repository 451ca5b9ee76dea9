"""Tells which process of a distributed job writes the log, and has all of them agree on a name.

Only frameworks that are already loaded are asked, and none is imported.
"""

import itertools
import os
import sys
from datetime import timedelta
from typing import Any

from tb_lr_plugin._frameworks.jax import private as jax_private
from tb_lr_plugin._frameworks.tensorflow import private as tensorflow_private
from tb_lr_plugin._record import faults

#: How long to wait for a store, which answers at once unless the job is broken. Chosen by eye.
_STORE_SECONDS = 10

_AGREEMENTS = itertools.count()


def is_writer() -> bool:
    """Whether this process is the one that writes the log."""
    if distributed := _torch_group():
        return bool(distributed.get_rank() == 0)
    return jax_private.process_index() == 0 and tensorflow_private.is_chief()


def agree_on(proposal: str) -> str:
    """Returns the same name on every rank: the first that any rank proposed in its nth call.

    It goes through the job's key-value store, so no rank waits for another, and a script may call
    it on one rank alone. Where there is no such store, each process has its own proposal.
    """
    with faults.suppress(Exception):
        if store := _torch_store():
            return str(store.compare_set(_next_key(), "", proposal).decode())
        if client := jax_private.coordination_client():
            with faults.suppress(Exception):  # Another rank was first.
                client.key_value_set(key := _next_key(), proposal)
            return str(client.blocking_key_value_get(key, _STORE_SECONDS * 1000))
        if context := tensorflow_private.cluster_context():
            with faults.suppress(Exception):
                context.set_config_key_value(key := _next_key(), proposal)
            return str(context.get_config_key_value(key, _STORE_SECONDS * 1000))
    return proposal


def _next_key() -> str:
    """Returns a new, numbered key under which the ranks share a value in the job's store."""
    return f"tb_lr_plugin/{next(_AGREEMENTS)}"


def _torch_group() -> Any:
    """Returns `torch.distributed` if its processes have joined, and else None."""
    distributed = sys.modules.get("torch.distributed")
    joined = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if joined else None


def _torch_store() -> Any:
    """Returns the key-value store of a torch job, or None if there is no such job."""
    if _torch_group():
        from tb_lr_plugin._frameworks.torch import private  # It imports torch, which is loaded.

        return private.default_store()
    # Before the processes have joined, torchrun's own store is there already.
    distributed = sys.modules.get("torch.distributed")
    if distributed and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        return distributed.TCPStore(host, port, timeout=timedelta(seconds=_STORE_SECONDS))
    return None
