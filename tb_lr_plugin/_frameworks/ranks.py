"""Which process of a distributed job writes, and how all agree on a name.

Only frameworks that are already loaded are asked. None has a public way to either without side
effects, so this uses private names. Each framework's test with two processes covers them.
"""

import itertools
import os
import sys
from datetime import timedelta
from typing import Any

from tb_lr_plugin._record import faults

#: A store answers at once, unless the job is already broken.
_STORE_SECONDS = 10

_AGREEMENTS = itertools.count()


def is_writer() -> bool:
    """Whether this process is the one that writes the log."""
    if distributed := _torch_group():
        return bool(distributed.get_rank() == 0)
    return _jax_process() == 0 and _is_tensorflow_chief()


def agree_on(proposal: str) -> str:
    """The first proposal that any rank made in its own call of this number.

    It goes through the job's key-value store, so no rank waits for another, and a script may call
    it on one rank alone. Where there is no such store, each process has its own proposal.
    """
    with faults.suppress(Exception):
        if store := _torch_store():
            return str(store.compare_set(_next_key(), "", proposal).decode())
        if client := _jax_client():
            with faults.suppress(Exception):  # Another rank was first.
                client.key_value_set(key := _next_key(), proposal)
            return str(client.blocking_key_value_get(key, _STORE_SECONDS * 1000))
        if context := _tensorflow_cluster():
            with faults.suppress(Exception):
                context.set_config_key_value(key := _next_key(), proposal)
            return str(context.get_config_key_value(key, _STORE_SECONDS * 1000))
    return proposal


def _next_key() -> str:
    return f"tb_lr_plugin/{next(_AGREEMENTS)}"


def _torch_group() -> Any:
    """`torch.distributed`, if its processes have joined."""
    distributed = sys.modules.get("torch.distributed")
    joined = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if joined else None


def _torch_store() -> Any:
    if distributed := _torch_group():
        return distributed.distributed_c10d._get_default_store()
    # Before the processes have joined, torchrun's own store is there already.
    distributed = sys.modules.get("torch.distributed")
    if distributed and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        return distributed.TCPStore(host, port, timeout=timedelta(seconds=_STORE_SECONDS))
    return None


def _jax_client() -> Any:
    distributed = sys.modules.get("jax._src.distributed")
    return distributed and distributed.global_state.client


def _jax_process() -> int:
    # `jax.process_index()` would start a backend, and take its memory, in a process that has only
    # imported JAX.
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge and bridge.backends_are_initialized():
        return int(bridge.process_index())
    distributed = sys.modules.get("jax._src.distributed")
    return int(distributed.global_state.process_id or 0) if distributed else 0


def _tensorflow_cluster() -> Any:
    """TensorFlow's context, if it has several workers.

    A strategy knows of them too, but a loop's bookkeeping runs outside of its scope.
    """
    module = sys.modules.get("tensorflow.python.eager.context")
    context = module and module.context_safe()
    return context if context and context._collective_ops_server_def is not None else None


def _is_tensorflow_chief() -> bool:
    if (context := _tensorflow_cluster()) is None:
        return True
    task = context._collective_ops_server_def
    own_name = f"/job:{task.job_name}/replica:0/task:{task.task_index}"
    return context._collective_leader in ("", own_name)
