"""FSDP2 under Lightning, and Accelerate's saves. They take long to import, so they stand apart."""

import time
from functools import partial

import torch.distributed as dist
from accelerate import Accelerator
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy

from tb_lr_plugin import Recorder, load
from tb_lr_plugin.lightning import LRCurveCallback
from tests.frameworks.lightning import lit
from tests.frameworks.torch.sharded import job, module


class Sharded(module.Lit):
    def configure_model(self):
        job.shard(self.net)


def with_lightning(folder, rank, checkpointing=False):
    def trainer(*callbacks):
        return lit.trainer(
            folder,
            max_epochs=job.EPOCHS,
            devices=job.RANKS,
            strategy=ModelParallelStrategy(job.RANKS, 1),
            enable_checkpointing=any(isinstance(c, ModelCheckpoint) for c in callbacks),
            num_sanity_val_steps=0,
            callbacks=list(callbacks),
        )

    data = lit.batches(job.STEPS * job.RANKS), lit.batches(job.RANKS)
    model, savers = Sharded(), [ModelCheckpoint(folder / "ckpt")] * checkpointing
    trainer(LRCurveCallback(folder), *savers).fit(model, *data)
    dist.barrier()
    scope = {"model": Sharded(1), "trainer": trainer()}
    exec(load(folder).best().checkpoint.snippet("resume"), scope)
    scope["trainer"].fit(scope["model"], *data, ckpt_path=scope["ckpt_path"])
    weights = {"weights": job.weights(model), "resumed": job.weights(scope["model"])}
    return {"losses": model.losses, **weights}


def with_accelerate(folder, rank):
    """Not sharded, but each rank writes its random state, and no barrier follows."""

    def prepared(seed):
        accelerator = Accelerator(cpu=True)
        model, optimizer, scheduler = job.with_optimizer(job.network(seed))
        accelerator.register_for_checkpointing(scheduler)
        return accelerator, (*accelerator.prepare(model, optimizer), scheduler)

    (accelerator, parts), losses = prepared(0), []
    with Recorder(folder) as recorder:
        recorder.watch(parts[1])
        for epoch in range(1, job.EPOCHS + 1):
            job.train_epoch(*parts)
            losses.append(job.val_loss(parts[0].module))
            recorder.log_metrics({"val_loss": losses[-1]}, epoch=epoch)
            time.sleep(0.2 * rank)
            accelerator.save_state(folder / "state")
            recorder.log_checkpoint(folder / "state")
    dist.barrier()
    accelerator, again = prepared(1)
    exec(load(folder).best().checkpoint.snippet("resume"), scope := {"accelerator": accelerator})
    for _ in range(scope["initial_epoch"], job.EPOCHS):
        job.train_epoch(*again)
    return {"losses": losses, "weights": job.weights(parts[0]), "resumed": job.weights(again[0])}


JOBS = {
    "lightning": with_lightning,
    "lightnings_checkpoints": partial(with_lightning, checkpointing=True),
    "accelerate": with_accelerate,
}
