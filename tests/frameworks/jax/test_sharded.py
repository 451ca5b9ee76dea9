"""An Orbax save of arrays that span two processes."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tb_lr_plugin import load
from tests.frameworks.jax import job
from tests.support import run_python, run_snippets

pytestmark = pytest.mark.skipif(
    not os.environ.get("TB_LR_SHARDED"), reason="it is slow; `make test-sharded` runs it"
)

JOB = Path(job.__file__).read_text()
ON_CPU = {"JAX_PLATFORMS": "cpu"}
JOIN = """
import functools, sys
import jax
from jax._src.lib import _jax

folder, port, process = sys.argv[1:4]
# Left to itself, Gloo would listen beyond loopback.
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
jax.distributed.initialize(
    f"127.0.0.1:{port}", 2, int(process), cluster_detection_method="deactivate",
    coordinator_bind_address=f"127.0.0.1:{port}",
)
"""
SHARD = """
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

def spread(array):
    mesh = Mesh(np.array(jax.devices()), "all")
    sharding = NamedSharding(mesh, PartitionSpec(*["all"] * array.ndim))
    return jax.make_array_from_callback(array.shape, sharding, np.asarray(array).__getitem__)

state = jax.tree.map(spread, new_state())
assert not state["params"]["w"].is_fully_addressable
"""
TRAIN = """
import glob, shutil, warnings
import orbax.checkpoint as ocp
from tb_lr_plugin import Recorder

def record(name, epochs, **options):
    options = ocp.CheckpointManagerOptions(max_to_keep=1, **options)
    manager = ocp.CheckpointManager(f"{folder}/{name}/checkpoints", options=options)
    with manager, Recorder(f"{folder}/{name}/logs") as recorder:
        recorder.watch(optimizer, manager)

        def after_epoch(state, epoch):
            recorder.log_metrics({"val_loss": evaluate(state)}, epoch=epoch)
            manager.save(epoch, args=ocp.args.StandardSave(state))

        train(state, epochs, lambda state: recorder.step(state["opt_state"]), after_epoch)

def hide_a_part():
    for part in glob.glob(f"{folder}/apart/checkpoints/1*/default/ocdbt.process_1"):
        shutil.rmtree(part)

with warnings.catch_warnings(record=True) as caught:
    record("shared", range(1, 6))
    record("apart", [1], async_options=ocp.AsyncOptions(post_finalization_callback=hide_a_part))
print([str(w.message) for w in caught if "tb_lr_plugin" in str(w.message)])
"""
RESUME = """
state = train(state, range(initial_epoch + 1, 6))
assert not state["params"]["w"].is_fully_addressable
print(float(state["params"]["w"].addressable_data(0)[0]))
"""


def in_two_processes(code, folder):
    """Returns the last line that each printed."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]

    def run(process):
        source = JOIN + JOB + SHARD + code
        return run_python(source, folder, port, process, env=ON_CPU, timeout=240)

    with ThreadPoolExecutor() as pool:
        return [printed.splitlines()[-1] for printed in pool.map(run, (0, 1))]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    return folder, in_two_processes(TRAIN, folder)


def test_the_best_outlives_rotation_and_loads_whole_or_sharded(trained):
    folder, _ = trained
    weights = [0.0]
    job.train(job.new_state(), range(1, 6), lambda s: weights.append(float(s["params"]["w"][0])))
    run = load(folder / "shared/logs").runs["."]
    np.testing.assert_allclose(run.learning_rates["default"].values, np.diff(weights), rtol=1e-4)
    best = run.best().checkpoint
    assert (best.epoch, best.status) == (3, "present")
    assert [path.name for path in (folder / "shared/checkpoints").iterdir()] == ["5"]
    assert len(list(Path(best.path).glob("default/ocdbt.process_*"))) == 2

    case = JOB + "state = new_state()\n", best.snippet(), "result = state['params']['w']"
    assert run_snippets({"restore": case})["restore"] == pytest.approx([weights[9]] * 2)
    resumed = in_two_processes(best.snippet("resume") + RESUME, folder)
    assert [*map(float, resumed)] == pytest.approx([weights[15]] * 2)


def test_a_part_that_the_writer_cannot_see_is_never_called_present(trained):
    folder, (writer, other) = trained
    assert [c.status for c in load(folder / "apart/logs").runs["."].checkpoints] == ["unchecked"]
    assert writer.count("tb_lr_plugin:") == 1
    assert "ocdbt.process_1" in writer
    assert other == "[]"
