import os

import pytest
from hypothesis import settings

os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_unexpected_fault(recwarn):
    """We turn our faults into warnings, so a test could pass over one. Expect it with `warns`."""
    yield
    ours = [str(w.message) for w in recwarn if str(w.message).startswith("tb_lr_plugin:")]
    assert not ours


def pytest_collection_modifyitems(items):
    """The slowest files go first, or one worker would be left alone with them at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_backends.py", "test_end_to_end.py"))
