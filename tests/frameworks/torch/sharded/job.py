"""A user's own sharded training. It does not import us, so that a snippet's process can use it."""

import json
import os
import sys
import warnings
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

RANKS = 2
EPOCHS, STEPS = 4, 3
#: Training pulls the outputs towards 1, past this value.
TARGET = 0.55
X = torch.randn(16, 4, generator=torch.Generator().manual_seed(0))


def network(seed=0):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Tanh(), torch.nn.Linear(6, 2))


def shard(model):
    return fully_shard(model, mesh=init_device_mesh("cpu", (RANKS,)))


def shard_with_fsdp1(model, original_weights):
    cpu = torch.device("cpu")
    return FullyShardedDataParallel(model, device_id=cpu, use_orig_params=original_weights)


def train_loss(model):
    return (model(X) - 1).square().mean()


def val_loss(model):
    with torch.no_grad():
        loss = (model(X) - TARGET).square().mean().item()
    if hasattr(model, "reshard"):
        model.reshard()
    return loss


def weights(model):
    is_fsdp1 = isinstance(model, FullyShardedDataParallel)
    with model.summon_full_params(model) if is_fsdp1 else nullcontext():
        whole = (p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters())
        return torch.cat([p.detach().flatten() for p in whole]).tolist()


def with_optimizer(model):
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    return model, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)


def train_epoch(model, optimizer, scheduler):
    for _ in range(STEPS):
        train_loss(model).backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()


def launch(root, jobs):
    """Runs each job on two ranks, which are forked after the imports."""
    torch.multiprocessing.start_processes(_work, (Path(root), jobs), RANKS, start_method="fork")


def reports(root, job):
    return [json.loads((root / f"rank_{rank}.json").read_text())[job] for rank in range(RANKS)]


def _work(rank, root, jobs):
    torch.set_num_threads(1)
    # The ranks meet through a file, so that nothing listens beyond loopback.
    os.environ.update(GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    os.environ.update(LOCAL_WORLD_SIZE=str(RANKS), MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    dist.init_process_group("gloo", (root / "meet").as_uri(), timedelta(seconds=90), RANKS, rank)
    report = {}
    for name, job in jobs.items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = job(root / name, rank)
        ours = [str(w.message) for w in caught if str(w.message).startswith("tb_lr_plugin")]
        report[name] = {**result, "warnings": ours}
        (root / f"rank_{rank}.json").write_text(json.dumps(report))
        dist.barrier()
    dist.destroy_process_group()
