"""FSDP2 and FSDP1 with `torch.distributed.checkpoint`, in a plain loop."""

import shutil
import time
from functools import partial

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_state_dict,
)

from tb_lr_plugin import Recorder, load
from tests.frameworks.torch.sharded import job


class SlowWriter(dcp.FileSystemWriter):
    """Rank 1's part comes well after rank 0's."""

    def write_data(self, plan, planner):
        time.sleep(0.2 * dist.get_rank())
        return super().write_data(plan, planner)


def state_of(model, optimizer, scheduler):
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "scheduler": scheduler.state_dict()}


def rotating(recorder, folder, epoch, parts):
    dcp.save(state_of(*parts), checkpoint_id=folder / f"ckpt/{epoch}")
    recorder.log_checkpoint(folder / f"ckpt/{epoch}")
    if dist.get_rank() == 0:
        shutil.rmtree(folder / f"ckpt/{epoch - 1}", ignore_errors=True)


def nested(recorder, folder, epoch, parts):
    """With the optimizer's own numbering, no scheduler, and a new name each time."""
    state = {"app": {"net": parts[0].state_dict(), "optim": parts[1].state_dict()}, "epoch": epoch}
    dcp.save(state, checkpoint_id=folder / f"ckpt/{epoch}")
    recorder.log_checkpoint(folder / f"ckpt/{epoch}")


def if_best(recorder, folder, epoch, parts):
    recorder.save_if_best(lambda path: dcp.save(state_of(*parts), checkpoint_id=path))


def gathered(recorder, folder, epoch, parts):
    """Rank 0 saves the whole model as one file, always under the same name."""
    state = get_model_state_dict(parts[0], options=StateDictOptions(full_state_dict=True))
    if dist.get_rank() == 0:
        torch.save(state, folder / "last.pt")
    recorder.log_checkpoint(folder / "last.pt")


def failing(recorder, folder, epoch, parts):
    class FullDisk(dcp.FileSystemWriter):
        def write_data(self, plan, planner):
            if dist.get_rank() == 1:
                raise OSError("No space left on device")
            return super().write_data(plan, planner)

    recorder.save_if_best(lambda path: dcp.save(state_of(*parts), storage_writer=FullDisk(path)))


def own_disks(recorder, folder, epoch, parts):
    path = folder / f"disk_{dist.get_rank()}/{epoch}"
    dcp.save(state_of(*parts), checkpoint_id=path)
    recorder.log_checkpoint(path)


def in_background(name):
    def job_of(folder, rank):
        group, futures = dist.new_group(backend="gloo"), []

        def save(recorder, folder, epoch, parts):
            while futures:
                futures.pop().result()
            path = folder / name.format(epoch)
            writer = SlowWriter(path)
            futures.append(
                dcp.async_save(state_of(*parts), storage_writer=writer, process_group=group)
            )
            recorder.log_checkpoint(path)

        result = loop(save, folder, rank)
        futures.pop().result()
        return result

    return job_of


def loop(save, folder, rank, shard=job.shard):
    parts, losses = job.with_optimizer(shard(job.network())), []
    with Recorder(folder) as recorder:
        recorder.watch(parts[1], parts[2])
        for epoch in range(1, job.EPOCHS + 1):
            job.train_epoch(*parts)
            losses.append(job.val_loss(parts[0]))
            recorder.log_metrics({"val_loss": losses[-1]}, epoch=epoch)
            save(recorder, folder, epoch, parts)
    result = {"losses": losses, "weights": job.weights(parts[0])}
    dist.barrier()
    if save in (failing, own_disks, gathered):
        return result
    if save is nested and rank == 0:
        # A restart writes into the files of the best's original.
        for file in (folder / "ckpt").glob("*/*.distcp"):
            file.write_bytes(bytes(file.stat().st_size))
    dist.barrier()
    parts = job.with_optimizer(shard(job.network(1)))
    scope = dict(zip(("model", "optimizer", "scheduler"), parts, strict=True))
    exec(load(folder).best().checkpoint.snippet("resume"), scope)
    for _ in range(scope["initial_epoch"], job.EPOCHS):
        job.train_epoch(*parts)
    return {**result, "resumed": job.weights(parts[0])}


def oracle(folder, rank, shard=job.shard):
    """SGD has no state, so each save takes a step of its own to make some."""
    model = shard(torch.nn.Linear(1, 2, bias=False, dtype=torch.float64))
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: t)
    falls = []
    with Recorder(folder, monitor=None) as recorder:
        recorder.watch(optimizer)
        for _ in range(5):
            before = job.weights(model)[0]
            model(torch.ones(1, dtype=torch.float64)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
            falls.append(before - job.weights(model)[0])
            get_state_dict(model, optimizer)
    return {"falls": falls}


JOBS = {
    **{save.__name__: partial(loop, save) for save in (rotating, nested, if_best)},
    **{save.__name__: partial(loop, save) for save in (failing, own_disks)},
    "async": in_background("ckpt/{}"),
    "async_to_one_name": in_background("last"),
    "oracle": oracle,
}
for kind, original in (("flat", False), ("original", True)):
    fsdp1 = partial(job.shard_with_fsdp1, original_weights=original)
    JOBS[f"oracle_fsdp1_{kind}"] = partial(oracle, shard=fsdp1)
    for save in (rotating, if_best, gathered):
        JOBS[f"{save.__name__}_fsdp1_{kind}"] = partial(loop, save, shard=fsdp1)
