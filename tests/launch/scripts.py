"""Runs small scripts of our own under `tb-lr record`."""

import os
import subprocess
import sys
import textwrap

from tests.support import ROOT

TB_LR = [sys.executable, "-c", "from tb_lr_plugin._cli import main; main()"]


def record(folder, *arguments, script=None, env=None, **options):
    """Runs `tb-lr record` in `folder`. A `script` is written to train.py, and is the command."""
    if script is not None:
        (folder / "train.py").write_text(textwrap.dedent(script))
        arguments = [*arguments, "--", sys.executable, "train.py"]
    return subprocess.run(
        [*TB_LR, "record", *arguments],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", **(env or {})},
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )


def succeeded(done):
    assert done.returncode == 0, done.stderr[-4000:]
    assert "tb_lr_plugin: could not" not in done.stderr
    return done
