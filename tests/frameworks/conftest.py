import gc

import pytest
import torch


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    """On a busy machine, a tiny model's threads mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Each Trainer collects garbage, which takes seconds once several frameworks are imported."""
    gc.freeze()
    yield
    gc.unfreeze()
