"""Which process of a distributed job writes. Only frameworks that are already loaded are asked."""

import sys


def is_writer() -> bool:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    return _jax_process() == 0 and _is_tensorflow_chief()


def _jax_process() -> int:
    # `jax.process_index()` would start a backend, and take its memory, in a process that has only
    # imported JAX. The two modules that can tell without one are private.
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge and bridge.backends_are_initialized():
        return int(bridge.process_index())
    distributed = sys.modules.get("jax._src.distributed")
    return int(distributed.global_state.process_id or 0) if distributed else 0


def _is_tensorflow_chief() -> bool:
    # A strategy knows this too, but a loop's bookkeeping runs outside of its scope.
    module = sys.modules.get("tensorflow.python.eager.context")
    context = module and module.context_safe()
    task = getattr(context, "_collective_ops_server_def", None)
    if context is None or task is None:
        return True
    return context._collective_leader in (
        "",
        f"/job:{task.job_name}/replica:0/task:{task.task_index}",
    )
