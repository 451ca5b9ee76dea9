"""A user's own torch loop, with the knobs that its mistakes need."""

import torch

from tb_lr_plugin import Recorder
from tests.analysis.findings.plain import BATCHES, EPOCHS, overfitting


def sgd(*rates):
    """Loss = w, so each weight falls by the rate that was applied."""
    weights = (torch.nn.Parameter(torch.zeros(1, dtype=torch.float64)) for _ in rates or [0])
    groups = zip(weights, rates or [0.1], strict=True)
    return torch.optim.SGD([{"params": [weight], "lr": rate} for weight, rate in groups])


def run_epochs(recorder, optimizer, scheduler, every, epochs, loss=overfitting):
    """`every` is "batch", "epoch", "metric" or "never". Returns the first group's applied rates."""
    applied, weight = [], optimizer.param_groups[0]["params"][0]
    for epoch in epochs:
        for _ in range(BATCHES):
            before = weight.item()
            for group in optimizer.param_groups:
                group["params"][0].grad = torch.ones_like(weight)
            optimizer.step()
            applied.append(before - weight.item())
            if every == "batch":
                scheduler.step()
        recorder.log_metrics({"val_loss": loss(epoch)}, epoch=epoch)
        if every in ("epoch", "metric"):
            scheduler.step(*[loss(epoch)] if every == "metric" else [])
    return applied


def train(folder, make, every="batch", optimizer=None, first=1, last=EPOCHS, **options):
    """Watches only the optimizer, as the shortest loop does."""
    optimizer = optimizer or sgd()
    scheduler = make(optimizer) if make else None
    with Recorder(folder) as recorder:
        recorder.watch(optimizer)
        epochs = range(first, last + 1)
        return run_epochs(recorder, optimizer, scheduler, make and every, epochs, **options)


def half_precision(rate):
    weights = torch.linspace(-0.1, 0.1, 200).reshape(10, 20).bfloat16()
    return torch.optim.AdamW([torch.nn.Parameter(weights)], rate)


def loop(folder, optimizer, *watched, per_batch=None, per_epoch=None):
    """Calls `per_batch()` after each update, and `per_epoch(loss)` after each validation."""
    with Recorder(folder) as recorder:
        recorder.watch(optimizer, *watched)
        for epoch in range(1, EPOCHS + 1):
            for _ in range(BATCHES):
                for group in optimizer.param_groups:
                    for weight in group["params"]:
                        weight.grad = torch.ones_like(weight)
                optimizer.step()
                if per_batch:
                    per_batch()
            recorder.log_metrics({"val_loss": overfitting(epoch)}, epoch=epoch)
            if per_epoch:
                per_epoch(overfitting(epoch))
