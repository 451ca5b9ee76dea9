"""DeepSpeed's ZeRO on CPUs, in a plain loop and under the Trainer."""

import sys
from functools import partial

import deepspeed
import torch
import torch.distributed as dist
from accelerate import DistributedType, PartialState

from tb_lr_plugin import Recorder, load
from tb_lr_plugin.huggingface import LRCurveCallback
from tests.frameworks.huggingface import hf
from tests.frameworks.torch.sharded import job

# An optional C++ all-reduce, which would have to be compiled.
sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
# Accelerate finds no backend for DeepSpeed on CPUs, and would take each rank to be alone.
PartialState._prepare_backend = lambda *_: ("gloo", DistributedType.MULTI_CPU)


def config(stage, **more):
    # Small parts make stage 3 step the optimizer several times for one group.
    zero = {"stage": stage, "sub_group_size": 1, "stage3_param_persistence_threshold": 0}
    return {"zero_optimization": zero, "zero_allow_untested_optimizer": True, **more}


def engine_of(model, optimizer, scheduler, stage, **more):
    options = config(stage, train_micro_batch_size_per_gpu=1, gradient_clipping=0, **more)
    return deepspeed.initialize(
        model=model, optimizer=optimizer, lr_scheduler=scheduler, config=options
    )[0]


def whole(model):
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        return [p.detach().flatten().tolist() for p in model.parameters()]


class Sums(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (torch.nn.Parameter(torch.zeros(4)) for _ in range(3))

    def forward(self):
        return self.a.sum() + self.b.sum() + self.c.sum()


def oracle(stage, watching, folder, rank):
    model, falls = Sums(), []
    groups = [{"params": [model.a, model.b]}, {"params": [model.c], "lr": 0.25, "name": "slow"}]
    optimizer = torch.optim.SGD(groups, lr=1.0)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: t + 1)
    with Recorder(folder, monitor=None) as recorder:
        if watching == "early":
            recorder.watch(optimizer)
        engine = engine_of(model, optimizer, scheduler, stage, gradient_accumulation_steps=2)
        recorder.watch(engine if watching == "engine" else scheduler)
        for _ in range(5):
            before = whole(model)
            for _ in range(2):
                engine.backward(engine())
                engine.step()
            falls.append([old[0] - new[0] for old, new in zip(before, whole(model), strict=True)])
    return {"falls": falls}


def loop(stage, if_best, folder, rank):
    def built(seed):
        return engine_of(*job.with_optimizer(job.network(seed)), stage)

    def train_epoch(engine):
        for _ in range(job.STEPS):
            engine.backward(job.train_loss(engine))
            engine.step()

    engine, losses = built(0), []
    with Recorder(folder) as recorder:
        recorder.watch(engine.optimizer)
        for epoch in range(1, job.EPOCHS + 1):
            train_epoch(engine)
            losses.append(job.val_loss(engine))
            recorder.log_metrics({"val_loss": losses[-1]}, epoch=epoch)
            if if_best:
                recorder.save_if_best(engine.save_checkpoint)
            else:
                engine.save_checkpoint(folder / "ckpt")
                recorder.log_checkpoint(folder / "ckpt")
    dist.barrier()
    exec(load(folder).best().checkpoint.snippet("resume"), scope := {"engine": (again := built(1))})
    with Recorder(folder / "again", monitor=None) as recorder:
        recorder.watch(again)
        for _ in range(scope["initial_epoch"], job.EPOCHS):
            train_epoch(again)
    return {"losses": losses, "weights": whole(engine), "resumed": whole(again)}


def with_trainer(stage, folder, rank):
    def trainer(name, callbacks, seed):
        automatic = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
        made = hf.bert_trainer(
            folder / name,
            hf.bert("stock", seed),
            callbacks,
            deepspeed=config(stage, **dict.fromkeys(automatic, "auto")),
            per_device_train_batch_size=2,
            num_train_epochs=3,
            eval_strategy="epoch",
            save_strategy="epoch",
            save_total_limit=1,
            optim="adamw_torch",
            average_tokens_across_devices=False,  # It would double this model's loss.
            use_cpu=False,
        )
        made.remove_callback(hf.Witness)
        return made

    first = trainer("out", [LRCurveCallback(folder, keep_best=3)], 0)
    first.train()
    losses = [entry["eval_loss"] for entry in first.state.log_history if "eval_loss" in entry]
    weights = whole(first.model)
    dist.barrier()
    code = load(folder).runs["."].checkpoints[0].snippet("resume")
    exec(code, scope := {"trainer": trainer("again", [], 1)})
    return {"losses": losses, "weights": weights, "resumed": whole(scope["trainer"].model)}


JOBS = {}
for stage in (1, 2, 3):
    JOBS[f"oracle_{stage}"] = partial(oracle, stage, "engine")
    JOBS[f"oracle_early_{stage}"] = partial(oracle, stage, "early")
    JOBS[f"loop_{stage}"] = partial(loop, stage, False)
JOBS["if_best_3"] = partial(loop, 3, True)
JOBS |= {f"trainer_{stage}": partial(with_trainer, stage) for stage in (2, 3)}
