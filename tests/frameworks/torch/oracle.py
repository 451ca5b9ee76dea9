"""One scalar weight, loss = w, plain SGD: the weight's change in an update is the rate applied."""

import dataclasses

import numpy as np
import torch

from tb_lr_plugin import load
from tb_lr_plugin._checkpoints import snippets
from tests.logs import data_of


def weight(size=()):
    return torch.nn.Parameter(torch.zeros(size, dtype=torch.float64))


def first_weights(optimizer):
    return np.array([g["params"][0].detach().flatten()[0].item() for g in optimizer.param_groups])


def update(optimizer, step=None):
    """Makes one update, and returns by how much each group's weight fell."""
    before = first_weights(optimizer)
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.grad = torch.ones_like(parameter)
    (step or optimizer.step)()
    return before - first_weights(optimizer)


def falls(optimizer, scheduler, steps):
    """By step and group, with the scheduler stepped after every update."""
    rows = []
    for _ in range(steps):
        rows.append(update(optimizer))
        if scheduler:
            scheduler.step()
    return np.array(rows)


def run_of(log_dir):
    return load(log_dir).runs["."]


def blind_snippet(log_dir, kind, index=None):
    """As for a file in a stock log, of which nothing is known. By default the best epoch's."""
    run = data_of(log_dir)
    segment, saved = run.checkpoints()[run_of(log_dir).best().epoch - 1 if index is None else index]
    return snippets.snippet(run, segment, dataclasses.replace(saved, details={}), kind, None)


def assert_rates(series, truth, steps=None, rtol=1e-9):
    assert series.steps.tolist() == list(steps or range(1, len(truth) + 1))
    np.testing.assert_allclose(series.values, truth, rtol=rtol, atol=1e-13)
