"""What it costs to record a rate and a loss at every step, beside Trackio, MLflow and DVCLive.

    TB_LR_TRACKERS=DIR python -m benchmarks.trackers [--steps N] [--rounds N]

`tests/trackers/install` puts the three into DIR. Each writes to local files with its telemetry off,
and otherwise by its defaults. A time runs from the first step until the run is closed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.common import interleaved, ratio, spread

NO_TELEMETRY = {
    "DO_NOT_TRACK": "true",
    "DVC_NO_ANALYTICS": "true",
    "DVC_STUDIO_OFFLINE": "true",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}

#: For each tracker, the code that begins a run, that logs one step and that ends the run.
TRACKERS = {
    "Recorder": (
        "from tb_lr_plugin import Recorder; run = Recorder('run', monitor=None, verbose=False)",
        "run.step(rate); run.log_metrics({'loss': loss})",
        "run.close()",
    ),
    "Trackio": (
        "import trackio; trackio.init('project', embed=False, auto_log_cpu=False)",
        "trackio.log({'lr': rate, 'loss': loss}, step)",
        "trackio.finish()",
    ),
    "MLflow": (
        "import mlflow, pathlib; mlflow.set_tracking_uri(pathlib.Path('m').absolute().as_uri())\n"
        "mlflow.start_run()",
        "mlflow.log_metrics({'lr': rate, 'loss': loss}, step)",
        "mlflow.end_run()",
    ),
    "DVCLive": (
        "import dvclive; run = dvclive.Live(save_dvc_exp=False, dvcyaml=False)",
        "run.log_metric('lr', rate); run.log_metric('loss', loss); run.next_step()",
        "run.end()",
    ),
}
SCRIPT = """
import time
{}
began = time.perf_counter()
for step in range(1, {steps} + 1):
    rate, loss = 0.999**step, 1 / step
    {}
{}
print("\\n", (time.perf_counter() - began) / {steps} * 1e6)
"""


def microseconds(name: str, steps: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, **NO_TELEMETRY, "TRACKIO_DIR": folder}
        if name != "Recorder":
            environment |= {"PYTHONPATH": os.environ["TB_LR_TRACKERS"]}
            environment |= {"MLFLOW_ALLOW_FILE_STORE": "true"}
        command = [sys.executable, "-c", SCRIPT.format(*TRACKERS[name], steps=steps)]
        output = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    return float(output.split()[-1])


def main(steps: int, rounds: int) -> None:
    times = interleaved({name: partial(microseconds, name, steps) for name in TRACKERS}, rounds)
    ours = times.pop("Recorder")
    print(f"A rate and a loss at each step, in {rounds} rounds of {steps:,} steps")
    print(f"  Recorder  {spread(ours, 'µs', 0)}")
    for name, theirs in times.items():
        print(f"  {name:9} {spread(theirs, 'µs', 0)}; ours is {ratio(ours, theirs):.3f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    main(options.steps, options.rounds)
