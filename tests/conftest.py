import os
import signal

import pytest
from hypothesis import settings

os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

# A process that a shell starts in the background ignores Ctrl-C, which several tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

#: These warnings are about the user's run, and many tests restart or blow up a run on purpose.
ABOUT_THE_RUN = ("holds a finished training", "blew up at step")


@pytest.fixture(autouse=True)
def no_unexpected_fault(recwarn):
    """We turn our faults into warnings, so a test could pass over one. Expect it with `warns`."""
    yield
    ours = [str(w.message) for w in recwarn if str(w.message).startswith("tb_lr_plugin:")]
    assert [text for text in ours if not any(words in text for words in ABOUT_THE_RUN)] == []


def pytest_collection_modifyitems(items):
    """The slowest files go first, or one worker would be left alone with them at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_backends.py", "test_end_to_end.py"))
