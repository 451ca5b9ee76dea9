"""The queue that reads torch tensors in batches."""

import threading

import pytest

from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.tensors import TensorQueue, read_together


@pytest.fixture
def torch():
    import torch

    return torch


def in_a_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def test_plain_numbers_are_used_at_once():
    used = []
    TensorQueue(Faults()).add([1.0, None], used.append)
    assert used == [[1.0, None]]


def test_work_keeps_its_order_behind_a_tensor(torch):
    queue, used = TensorQueue(Faults()), []
    queue.add([torch.tensor(1.0), "kept"], used.append)
    queue.add([2.0], used.append)
    assert used == []
    queue.read()
    assert used == [[1.0, "kept"], [2.0]]


def test_tensors_of_other_devices_types_and_shapes_are_not_stacked_together(torch):
    class OnMps(torch.Tensor):
        device = torch.device("mps")

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function is torch.stack:
                assert {type(part) for part in args[0]} == {OnMps}
            return super().__torch_function__(function, types, args, kwargs)

    tensors = [
        torch.tensor(0.5).as_subclass(OnMps),
        torch.tensor(1.5),
        torch.tensor([[2**40 + 1]]),
        torch.tensor(0.1, dtype=torch.float64),
        torch.tensor([0.25], dtype=torch.bfloat16),
        torch.tensor(True),
    ]
    assert read_together(tensors) == [0.5, 1.5, 2**40 + 1, 0.1, 0.25, 1]


def test_another_thread_reads_only_at_the_last_chance(torch):
    queue, used = TensorQueue(Faults()), []
    queue.add([torch.tensor(1.0)], used.append)
    in_a_thread(queue.read)
    assert used == []
    in_a_thread(lambda: queue.read(last_chance=True))
    assert used == [[1.0]]


def test_what_a_finished_thread_left_is_read(torch):
    queue, used = TensorQueue(Faults()), []
    in_a_thread(lambda: queue.add([torch.tensor(1.0)], used.append))
    queue.read()
    assert used == [[1.0]]


def test_a_full_queue_is_read_without_being_asked(torch):
    queue, used, one = TensorQueue(Faults()), [], torch.tensor(1.0)
    for _ in range(10_000):
        queue.add([one], used.append)
    assert len(used) > 5000


def test_a_device_that_fails_warns_and_later_work_is_done(torch):
    queue, used = TensorQueue(Faults()), []
    queue.add([torch.ones((), device="meta")], used.append)
    with pytest.warns(UserWarning, match="could not read tensors"):
        queue.read()
    queue.add([2.0], used.append)
    assert used == [[2.0]]
