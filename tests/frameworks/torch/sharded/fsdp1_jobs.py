"""FSDP1, the wrapper class, with flat weights and with the original ones."""

from functools import partial

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.fsdp import FullyShardedDataParallel

from tb_lr_plugin import Recorder, load
from tests.frameworks.torch.sharded import fsdp_jobs, job


def wrapped(model, original_weights):
    cpu = torch.device("cpu")
    return FullyShardedDataParallel(model, device_id=cpu, use_orig_params=original_weights)


def weights(model):
    with FullyShardedDataParallel.summon_full_params(model):
        return torch.cat([p.detach().flatten() for p in model.parameters()]).tolist()


def training(seed, original_weights):
    model = wrapped(job.network(seed), original_weights)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    return model, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)


def gathered(recorder, folder, epoch, parts):
    """Rank 0 saves the whole model as one file, always under the same name."""
    options = StateDictOptions(full_state_dict=True)
    state = get_model_state_dict(parts[0], options=options)
    if dist.get_rank() == 0:
        torch.save(state, folder / "last.pt")
    recorder.log_checkpoint(folder / "last.pt")


def loop(save, original_weights, folder, rank):
    parts, losses = training(0, original_weights), []
    with Recorder(folder) as recorder:
        recorder.watch(parts[1], parts[2])
        for epoch in range(1, job.EPOCHS + 1):
            job.train_epoch(*parts)
            losses.append(job.val_loss(parts[0]))
            recorder.log_metrics({"val_loss": losses[-1]}, epoch=epoch)
            save(recorder, folder, epoch, parts)
    result = {"losses": losses, "weights": weights(parts[0])}
    dist.barrier()
    if save is gathered:
        return result
    parts = training(1, original_weights)
    scope = dict(zip(("model", "optimizer", "scheduler"), parts, strict=True))
    exec(load(folder).best().checkpoint.snippet("resume"), scope)
    for _ in range(scope["initial_epoch"], job.EPOCHS):
        job.train_epoch(*parts)
    return {**result, "resumed": weights(parts[0])}


def oracle(original_weights, folder, rank):
    model = wrapped(torch.nn.Linear(1, 2, bias=False, dtype=torch.float64), original_weights)
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: t + 1)
    falls = []
    with Recorder(folder, monitor=None) as recorder:
        recorder.watch(optimizer)
        for _ in range(5):
            before = weights(model)[0]
            model(torch.ones(1, dtype=torch.float64)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
            falls.append(before - weights(model)[0])
    return {"falls": falls}


JOBS = {}
for kind, original in (("flat", False), ("original", True)):
    JOBS[f"oracle_{kind}"] = partial(oracle, original)
    for save in (fsdp_jobs.rotating, fsdp_jobs.if_best, gathered):
        JOBS[f"{save.__name__}_{kind}"] = partial(loop, save, original)
