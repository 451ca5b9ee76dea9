"""The `--fast` option of pytest, which runs only the tests that need no framework and no browser.

A test that imports one of the heavy packages is skipped at that import, so no list of files has to
be kept. A test that is slow for another reason, such as a framework in a child process, is marked
`slow`.
"""

import sys

import pytest

HEAVY_PACKAGES = set(
    "accelerate flax jax keras lightning moto optax orbax playwright safetensors tensorflow "
    "tf_keras torch transformers".split()
)
HEAVY_FOLDERS = ("browser", "frameworks")


class SkipAtHeavyImport:
    def find_spec(self, name, path=None, target=None):
        if name in HEAVY_PACKAGES:
            pytest.skip(f"it needs {name}", allow_module_level=True)


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="need no framework and no browser")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out by --fast")
    if config.getoption("--fast"):
        sys.meta_path.insert(0, SkipAtHeavyImport())


def pytest_ignore_collect(collection_path, config):
    heavy = [config.rootpath / "tests" / name for name in HEAVY_FOLDERS]
    return True if config.getoption("--fast") and collection_path in heavy else None


def pytest_runtest_setup(item):
    if item.config.getoption("--fast") and item.get_closest_marker("slow"):
        pytest.skip("it is slow")
