"""Keras fixes its backend at import, so each further one runs the tests in a process of its own.

A new test runs everywhere, until it is listed here.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

HERE = Path(__file__).parent
PARTS = "rates losses checkpoints mid_epoch snippets rate_finder guest private".split()

#: Parts of the names of tests that try the engine or a rule, on paths that other tests take on
#: each backend. They run on TensorFlow only.
OF_THE_ENGINE = """
    restarted_save_best_only save_between_validations first_nan_is_not_best monitor_that_never
    cannot_be_saved_whole not_made_again[False] called_again[KeyboardInterrupt] the_steps[2]
    after_an_epochs_last_batch in_on_epoch_end outside_a_fit
    late_in_a_long_epoch too_coarse_for what_cannot_be_tested
    resume_with_a_fresh_optimizer very_long_fit mistake_in_the_plan decay_that_compounds
    counts_accumulated_batches run_ahead_of_its_preview callback_sets_has_no_plan fit_in_a_loop
""".split()
#: Those that try Keras's own callbacks, which are the same on each backend, but not in tf_keras.
OF_THE_PACKAGE = """
    early_stopping_is_marked undoes_the_cuts waits_for_the_loss_to_rise third_party_callback
    unknown_length known_settings stock_callbacks_that_change_the_rate[before]
""".split()


@pytest.mark.slow
@pytest.mark.parametrize("flavor", ["jax", "torch", "tf_keras"])
def test_what_depends_on_the_backend_passes_on(flavor, tmp_path, tmp_path_factory):
    files = [HERE / f"test_{part}.py" for part in PARTS]
    files.append(ROOT / "tests/analysis/findings/test_keras.py")
    left_out = OF_THE_ENGINE + OF_THE_PACKAGE * (flavor != "tf_keras")
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}", "--tb=short"]
    env = {
        **os.environ,
        "KERAS_UNDER_TEST": flavor,
        # Much of JAX's time goes into compiling, and many tests and snippets compile the same step.
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path_factory.mktemp("compiled")),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "-k", f"not ({' or '.join(left_out)})", *files],
        cwd=ROOT,
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
