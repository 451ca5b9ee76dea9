import gc

import pytest


@pytest.fixture(scope="package", autouse=True)
def frozen_heap():
    """Tracing and saving set off full collections, which would each walk every loaded framework."""
    gc.freeze()
    yield
    gc.unfreeze()
