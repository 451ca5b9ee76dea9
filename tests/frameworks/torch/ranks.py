"""The same user code on two ranks, over gloo on loopback. They are forked after the imports."""

import json
import os
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.strategies import DDPStrategy

from tb_lr_plugin import Recorder, huggingface, lightning
from tests.frameworks.huggingface import hf
from tests.frameworks.lightning import lit

RANKS = 2


def plain(folder, rank):
    model = torch.nn.Linear(1, 1, bias=False, dtype=torch.float64)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(wrapped.parameters(), lr=1.0)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: t + 1)
    torch.nn.init.zeros_(model.weight)
    falls = []
    with Recorder(folder) as recorder:
        recorder.watch(optimizer)
        for epoch, score in enumerate([2, 1, 3], start=1):
            for _ in range(4):
                before = model.weight.item()
                optimizer.zero_grad()
                # The gradient is 1 only as the mean of both ranks'.
                wrapped(torch.tensor([2.0 * rank], dtype=torch.float64)).sum().backward()
                optimizer.step()
                scheduler.step()
                falls.append(before - model.weight.item())
            recorder.log_metrics({"val_loss": score}, epoch=epoch)
            if rank == 0:
                torch.save(wrapped.state_dict(), folder / "last.pt")
            recorder.log_checkpoint(folder / "last.pt")
    return falls


def with_lightning(folder, rank, checkpointing=False):
    # The ranks disagree on which epoch is best.
    model = lit.Oracle(scores=[2, 1, 3] if rank == 0 else [1, 2, 0])
    trainer = lit.trainer(
        folder,
        max_epochs=3,
        devices=RANKS,
        strategy=DDPStrategy(),
        enable_checkpointing=checkpointing,
        callbacks=[lightning.LRCurveCallback(folder)],
    )
    trainer.fit(model, lit.batches(4 * RANKS), lit.batches(RANKS))
    return model.falls


def with_lightnings_checkpoints(folder, rank):
    return with_lightning(folder, rank, checkpointing=True)


def with_lightning_and_no_room(folder, rank):
    (folder / "lr_curve").mkdir(parents=True, exist_ok=True)
    (folder / "lr_curve" / "best").write_text("A file is in the way.")
    return with_lightning(folder, rank)


def with_no_folder(folder, rank):
    """It returns the folders that were chosen: a logger's, and two fresh ones."""
    ours = [lightning.LRCurveCallback(), lightning.LRCurveCallback(), huggingface.LRCurveCallback()]
    for callback, logger in zip(ours[:2], (CSVLogger(folder), False), strict=True):
        options = {"max_epochs": 1, "devices": RANKS, "strategy": DDPStrategy(), "logger": logger}
        trainer = lit.trainer(folder, callbacks=[callback], **options)
        trainer.fit(lit.Oracle(), lit.batches(RANKS), lit.batches(RANKS))
    hf.oracle(folder, ours[2:], ddp_backend="gloo").train()
    return [callback.log_dir for callback in ours]


def with_huggingface(folder, rank, saving="no"):
    trainer = hf.oracle(
        folder / "out",
        [huggingface.LRCurveCallback(folder)],
        model=hf.Oracle(best=8),
        per_device_train_batch_size=1,
        save_strategy=saving,
        save_total_limit=1,
        ddp_backend="gloo",
    )
    trainer.train()
    return [falls[0] for falls in trainer.witness.falls]


def with_huggingfaces_checkpoints(folder, rank):
    return with_huggingface(folder, rank, saving="epoch")


JOBS = (
    plain,
    with_lightning,
    with_lightnings_checkpoints,
    with_lightning_and_no_room,
    with_huggingface,
    with_huggingfaces_checkpoints,
    with_no_folder,
)


def work(rank, root):
    # The ranks meet through a file, so that nothing listens beyond loopback.
    os.environ.update(GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group("gloo", (root / "meet").as_uri(), timedelta(seconds=90), RANKS, rank)
    report = {}
    for job in JOBS:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            falls = job(root / job.__name__, rank)
        ours = [str(w.message) for w in caught if str(w.message).startswith("tb_lr_plugin")]
        report[job.__name__] = {"falls": falls, "warnings": ours}
        # The plain loop had none of these. The trainers read them to learn that they are launched.
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
        os.environ.update(LOCAL_WORLD_SIZE=str(RANKS), MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    (root / f"rank_{rank}.json").write_text(json.dumps(report))
    dist.barrier()
    dist.destroy_process_group()


def launch(root):
    torch.multiprocessing.start_processes(work, (Path(root),), RANKS, start_method="fork")
