"""Each private name of torch that we use still exists, and means what we take it to."""

import sys
import threading

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.optim import SGD, lr_scheduler

from tb_lr_plugin._frameworks.torch import private
from tb_lr_plugin._record import tensors
from tests.frameworks.torch.oracle import update, weight


def test_a_scheduler_shows_its_parts_and_its_last_rates():
    optimizer = SGD([weight()], lr=1.0)
    parts = [lr_scheduler.ConstantLR(optimizer, 0.5), lr_scheduler.StepLR(optimizer, 2)]
    sequence = lr_scheduler.SequentialLR(optimizer, parts, [3])
    assert private.milestones(sequence) == [3]
    assert private.children(sequence) == parts
    assert private.children(lr_scheduler.ChainedScheduler(parts)) == parts
    assert private.last_rates(sequence) == [0.5]


def test_one_cycle_shows_its_warm_up():
    scheduler = lr_scheduler.OneCycleLR(SGD([weight()]), 1.0, 100, pct_start=0.25)
    assert private.one_cycle_warmup(scheduler) == 25


def test_an_optimizers_hooks_can_be_found_and_removed():
    optimizer, calls = SGD([weight()]), []
    assert private.takes_step_hooks(optimizer)
    assert private.takes_state_hooks(optimizer)
    optimizer.register_step_pre_hook(lambda *_: calls.append("before"))
    optimizer.register_step_post_hook(lambda *_: calls.append("after"))
    private.remove_step_hooks(optimizer, lambda hook: True)
    update(optimizer)
    assert calls == []


def test_a_fused_step_is_told_of_a_skip():
    w, scaler, flags = torch.nn.Parameter(torch.zeros(1)), torch.amp.GradScaler("cpu"), []
    optimizer = SGD([w], fused=True)
    optimizer.register_step_post_hook(lambda *_: flags.append(private.skip_flag(optimizer).item()))
    scaler.scale((w * torch.inf).sum()).backward()
    scaler.step(optimizer)
    assert flags == [1]


def test_the_step_that_makes_a_state_is_told_from_one_at_a_rate_of_0():
    model, answers = torch.nn.Linear(1, 1), []
    optimizer = SGD(model.parameters(), lr=0.0)
    optimizer.register_step_pre_hook(lambda *_: answers.append(private.is_making_state(optimizer)))
    get_state_dict(model, optimizer)
    optimizer.step()
    assert answers == [True, False]


def test_fsdp1_still_marks_its_weights():
    """A wrapped model needs a process group, so only `make test-sharded` trains one."""
    from torch.distributed.fsdp import _common_utils, _flat_param

    assert _common_utils.FSDP_FLATTENED == "_fsdp_flattened"
    assert private.is_flattened_by_fsdp(_flat_param.FlatParameter(torch.ones(1)))


def test_a_compiled_model_gives_its_original():
    model = torch.nn.Linear(1, 1)
    assert private.uncompiled(torch.compile(model, backend="eager")) is model


def test_a_loader_keeps_its_workers_under_the_name_that_we_clear():
    loader = torch.utils.data.DataLoader([0])
    names = set(vars(loader))
    private.detach_workers(loader)
    assert set(vars(loader)) == names


def test_the_thread_of_an_async_save_is_found(tmp_path):
    writing, go_on = threading.Event(), threading.Event()

    class Held(dcp.FileSystemWriter):
        def write_data(self, plan, planner):
            self.thread = threading.current_thread()
            writing.set()
            go_on.wait(60)
            return super().write_data(plan, planner)

    writer = Held(tmp_path)
    future = dcp.async_save({"w": torch.ones(1)}, storage_writer=writer)
    writing.wait(60)
    found = private.background_savers()
    go_on.set()
    future.result()
    assert found == [writer.thread]


def test_compiling_imports_the_module_that_we_look_for():
    torch.compile(torch.sin, backend="eager")
    assert tensors.COMPILER_MODULE in sys.modules


def test_the_store_of_the_process_group_can_be_asked_for():
    with pytest.raises(ValueError, match="process group has not been initialized"):
        private.default_store()
