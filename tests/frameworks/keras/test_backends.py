"""Keras fixes its backend at import, so each further one runs these tests in its own process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

HERE = Path(__file__).parent
PARTS = ("rates", "losses", "checkpoints", "mid_epoch", "snippets", "rate_finder")


@pytest.mark.parametrize("flavor", ["jax", "torch", "tf_keras"])
def test_the_same_tests_pass_on(flavor, tmp_path):
    files = [HERE / f"test_{part}.py" for part in PARTS]
    files.append(ROOT / "tests/analysis/findings/test_keras.py")
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            f"--basetemp={tmp_path}",
            *files,
        ],
        cwd=ROOT,
        env={**os.environ, "KERAS_UNDER_TEST": flavor},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
