"""A watched torch job keeps its device to itself, and we keep none of its objects alive."""

import gc
import threading
import time
import weakref

import numpy as np
import pytest
import torch
from torch.optim import SGD, lr_scheduler

from tb_lr_plugin import Recorder
from tb_lr_plugin._record import tensors, writing
from tests.frameworks.torch.devices import Reads
from tests.frameworks.torch.oracle import assert_rates, falls, run_of, update, weight
from tests.logs import data_of

STEPS = 200
#: A read for each doubling of the steps, when we look at the schedule, and a few at the end.
FEW_READS = 25


@pytest.fixture
def reads(monkeypatch):
    monkeypatch.setattr(tensors, "WAIT_SECONDS", 3600)
    return Reads(monkeypatch)


def scaled_updates(optimizer, slopes):
    """Makes an update at the rate 1, 2, 3... for each slope, and yields the fall of the weight."""
    (w,) = optimizer.param_groups[0]["params"]
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40)
    for rate, slope in enumerate(slopes, start=1):
        optimizer.param_groups[0]["lr"], before = float(rate), w.item()
        optimizer.zero_grad()
        scaler.scale((w * slope).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        yield before - w.item()


def test_a_fused_optimizers_skips_are_read_in_batches_and_metrics_keep_their_steps(tmp_path, reads):
    optimizer = SGD([torch.nn.Parameter(torch.zeros(1))], lr=1.0, fused=True)
    slopes, truth = [np.inf if n % 7 == 0 else 1 for n in range(STEPS)], []
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer)
        for batch, fall in enumerate(scaled_updates(optimizer, slopes)):
            recorder.step()
            if fall:
                truth.append(fall)
                recorder.log_metrics({"loss": torch.tensor(fall)})
            if batch == 100:
                recorder.log_metrics({"val_loss": 1.0})
                validated_at = len(truth)

    run = run_of(tmp_path)
    assert len(truth) == slopes.count(1)
    assert_rates(run.learning_rates["default"], truth)
    assert_rates(run.metrics["loss"], truth)
    assert run.best().step == validated_at
    assert 0 < len(reads) < FEW_READS


def test_tensor_rates_are_read_in_batches(tmp_path, reads):
    optimizer = SGD([weight()], lr=torch.tensor(1.0))
    scheduler = lr_scheduler.LambdaLR(optimizer, lambda t: t + 1)
    with Recorder(tmp_path / "watched") as watching, Recorder(tmp_path / "told") as told:
        watching.watch(optimizer)
        for _ in range(STEPS):
            update(optimizer)
            told.step(optimizer.param_groups[0]["lr"])
            scheduler.step()

    for name in ("watched", "told"):
        assert_rates(run_of(tmp_path / name).learning_rates["default"], range(1, STEPS + 1))
    assert 0 < len(reads) < FEW_READS


def test_tensors_reach_a_live_log_and_only_the_training_thread_reads_them(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "WAIT_SECONDS", 0.02)
    monkeypatch.setattr(writing, "FLUSH_SECONDS", 0.01)
    reads, total, deadline = Reads(monkeypatch), torch.zeros(()), time.monotonic() + 30
    optimizer = SGD([weight()], lr=torch.tensor(1.0))
    with Recorder(tmp_path, monitor=None) as recorder:
        recorder.watch(optimizer)
        while total < 20 or "loss" not in run_of(tmp_path).metrics:
            assert time.monotonic() < deadline
            update(optimizer)
            total += 1
            recorder.log_metrics({"loss": total})
            time.sleep(0.005)
            monitor = threading.Thread(target=recorder.log_metrics, args=[{"memory": 1.0}])
            monitor.start()
            monitor.join()

    assert reads.threads() == {threading.current_thread()}
    assert_rates(run_of(tmp_path).metrics["loss"], range(1, int(total) + 1))


def test_a_step_that_a_cuda_graph_captures_is_no_update_and_nothing_is_read(tmp_path, monkeypatch):
    optimizer, reads = SGD([weight()], lr=torch.tensor(1.0)), Reads(monkeypatch)
    with Recorder(tmp_path, monitor=None) as recorder:
        recorder.watch(optimizer)
        falls(optimizer, None, 3)
        with monkeypatch.context() as capture:
            capture.setattr(torch.cuda, "is_initialized", lambda: True)
            capture.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
            capture.setattr(tensors.time, "monotonic", lambda: np.inf)
            before = len(reads)
            optimizer.step()
            recorder.log_metrics({"loss": torch.ones(())})
            assert len(reads) == before

    assert data_of(tmp_path).steps == 3


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("told_of_scheduler", [False, True])
def test_what_the_user_drops_is_freed_at_once(tmp_path, told_of_scheduler, dtype):
    def phase(recorder, rate):
        optimizer = SGD([torch.nn.Parameter(torch.zeros(int(2 * rate), dtype=dtype))], lr=rate)
        scheduler = lr_scheduler.StepLR(optimizer, 1, 1.0)
        recorder.watch(optimizer, *[scheduler] * told_of_scheduler)
        falls(optimizer, scheduler, 2)
        recorder.log_metrics({"val_loss": rate})
        return list(map(weakref.ref, (optimizer, scheduler, *optimizer.param_groups[0]["params"])))

    SGD([weight()])  # torch's first optimizer stays in a cycle of the frames of an import.
    gc.disable()
    try:
        with Recorder(tmp_path / "run") as recorder:
            for rate in (1.0, 0.5):
                assert [reference() for reference in phase(recorder, rate)] == [None] * 3
            torch.save({"w": torch.ones(1)}, tmp_path / "last.pt")
            recorder.log_checkpoint(tmp_path / "last.pt")
    finally:
        gc.enable()

    run = run_of(tmp_path / "run")
    assert_rates(run.learning_rates["default"], [1, 1])
    assert_rates(run.learning_rates["SGD_2"], [0.5, 0.5], steps=[3, 4])
    assert run.best().checkpoint.step == 4
