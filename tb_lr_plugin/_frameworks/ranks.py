"""Which process of a distributed job writes. Only frameworks that are already loaded are asked."""

import sys


def is_writer() -> bool:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    return _is_tensorflow_chief()


def _is_tensorflow_chief() -> bool:
    # A strategy knows this too, but a loop's bookkeeping runs outside of its scope.
    module = sys.modules.get("tensorflow.python.eager.context")
    context = module and module.context_safe()
    task = getattr(context, "_collective_ops_server_def", None)
    if context is None or task is None:
        return True
    return context.collective_leader in ("", f"/job:{task.job_name}/replica:0/task:{task.task_index}")
