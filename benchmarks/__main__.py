"""Runs every benchmark, each in its own process. `python -m benchmarks.<name>` runs one."""

import os
import subprocess
import sys

failed = []
for name, variables in (
    ("keras_fit --peers", {"KERAS_BACKEND": "tensorflow"}),
    ("keras_fit --peers", {"KERAS_BACKEND": "jax"}),
    ("torch_step", {}),
    ("record_command", {}),
    ("trackers", {}),
    ("recording", {}),
    ("series", {}),
    ("checkpoints", {}),
    ("read_existing", {}),
    ("serving", {}),
    ("tab", {}),
    ("compare", {}),
    ("polling", {}),
    ("outcome", {}),
    ("rate_finder", {"KERAS_BACKEND": "jax"}),
):
    command = [sys.executable, "-m", *f"benchmarks.{name}".split()]
    if subprocess.run(command, env={**os.environ, **variables}).returncode:
        failed.append(name)
    print(flush=True)
if failed:
    sys.exit(f"These benchmarks failed: {', '.join(failed)}")
