"""What MLflow and DVCLive really write. `make test-trackers` installs them and runs this."""

import os
import subprocess
import sys

import pytest

from tb_lr_plugin import load

if not os.environ.get("TB_LR_TRACKERS"):
    pytest.skip("TB_LR_TRACKERS is not set", allow_module_level=True)

pytestmark = pytest.mark.slow

LOSSES = [0.75, 0.5, 0.125, 0.25]
ENVIRONMENT = {
    "PYTHONPATH": os.environ["TB_LR_TRACKERS"],
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "DVC_NO_ANALYTICS": "true",
    "DVC_STUDIO_OFFLINE": "true",
}

MLFLOW = """
import pathlib
import mlflow

mlflow.set_tracking_uri(pathlib.Path("mlruns").absolute().as_uri())
mlflow.set_experiment("digits")
for name in ("with steps", "without steps", "deleted"):
    with mlflow.start_run(run_name=name) as run:
        mlflow.log_params({"lr": 1e-5, "net/depth": 3, "optimizer": "adam", "warm": True})
        for epoch, loss in enumerate(LOSSES):
            step = epoch if name == "with steps" else None
            mlflow.log_metrics({"lr": 0.5**epoch, "train/loss": 0.01, "val/loss": loss}, step)
mlflow.delete_run(run.info.run_id)
"""

DVCLIVE = """
import dvclive

for folder, timed in (("plain", False), ("timed", True)):
    with dvclive.Live(folder, save_dvc_exp=False, dvcyaml=False) as live:
        live.log_params({"lr": 1e-5, "net": {"depth": 3}, "optimizer": "adam", "warm": True})
        for epoch, loss in enumerate(LOSSES):
            for name, value in {"lr": 0.5**epoch, "train/loss": 0.01, "val/loss": loss}.items():
                live.log_metric(name, value, timestamp=timed)
            live.next_step()
"""


@pytest.mark.parametrize(
    ("script", "names"),
    [
        (MLFLOW, ["mlruns/digits/with steps", "mlruns/digits/without steps"]),
        (DVCLIVE, ["plain", "timed"]),
    ],
    ids=["MLflow", "DVCLive"],
)
def test_a_trackers_folder_gives_its_runs_their_best_and_their_settings(tmp_path, script, names):
    command = [sys.executable, "-c", f"LOSSES = {LOSSES}\n{script}"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | ENVIRONMENT, check=True)
    runs = load(tmp_path).runs
    assert list(runs) == names
    for run in runs.values():
        assert (run.best().metric, run.best().value, run.best().epoch) == ("val/loss", 0.125, 3)
        assert run.metrics["val/loss"].values.tolist() == LOSSES
        assert run.learning_rates["lr"].values.tolist() == [1, 0.5, 0.25, 0.125]
        assert run.hparams == {"lr": 1e-5, "net/depth": 3, "optimizer": "adam", "warm": True}
