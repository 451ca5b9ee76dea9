import socket
from concurrent.futures import ThreadPoolExecutor

from tb_lr_plugin import load
from tests.support import ROOT, run_python

ONE_OF_TWO = """
import sys
import jax, jax.numpy as jnp, optax
from jax._src import xla_bridge
from tb_lr_plugin import Recorder
from tb_lr_plugin._frameworks import ranks

folder, port, process = sys.argv[1:]
jax.config.update("jax_cpu_collectives_implementation", None)  # It would listen beyond loopback.
jax.distributed.initialize(
    f"127.0.0.1:{port}", 2, int(process), cluster_detection_method="deactivate",
    coordinator_bind_address=f"127.0.0.1:{port}",
)
writes = ranks.is_writer()
assert not xla_bridge.backends_are_initialized()

optimizer = optax.sgd(lambda count: count + 1.0)
state = optimizer.init(jnp.zeros(()))
update = jax.jit(lambda state: optimizer.update(jnp.ones(()), state), donate_argnums=0)
recorder = Recorder(folder)  # It is never closed.
recorder.watch(optimizer)
changes = []
for _ in range(4):
    change, state = update(state)
    recorder.step(state)
    changes.append(-float(change))
print(Recorder().log_dir)
print((writes, ranks.is_writer(), changes))
"""


def test_of_two_processes_the_first_writes_and_loses_nothing_at_exit(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    env = {"JAX_PLATFORMS": "cpu"}
    with ThreadPoolExecutor() as pool:
        said = list(pool.map(lambda i: run_python(ONE_OF_TWO, tmp_path, port, i, env=env), (0, 1)))
    rates = load(tmp_path).runs["."].learning_rates["default"].values.tolist()
    assert [text.splitlines()[-1] for text in said] == [str((w, w, rates)) for w in (True, False)]
    assert len({text.splitlines()[-2] for text in said}) == 1, "they agree on a default folder"
    assert len(list(tmp_path.glob("lr_curve/*.lr_curve"))) == 1


def test_a_state_that_is_replicated_over_two_devices(tmp_path):
    code = """
        import sys
        import jax, jax.numpy as jnp, numpy as np, optax
        from tb_lr_plugin import Recorder

        optimizer = optax.inject_hyperparams(optax.sgd)(lambda count: count + 1.0)
        update = lambda state: optimizer.update(jnp.ones(()), state, jnp.zeros(()))
        mesh = jax.sharding.Mesh(np.array(jax.devices()), "all")
        everywhere = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
        start = optimizer.init(jnp.zeros(()))
        for name, step, state in [
            ("pmap", jax.pmap(update), jax.tree.map(lambda x: jnp.stack([x, x]), start)),
            ("mesh", jax.jit(update, donate_argnums=0), jax.device_put(start, everywhere)),
        ]:
            with Recorder(f"{sys.argv[1]}/{name}") as recorder:
                recorder.watch(optimizer)
                for _ in range(3):
                    change, state = step(state)
                    recorder.step(state)
                    print(-np.ravel(change)[0])
    """
    env = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    changes = [float(line) for line in run_python(code, tmp_path, env=env).split()]
    runs = load(tmp_path).runs
    assert [
        v for n in ("pmap", "mesh") for v in runs[n].learning_rates["default"].values
    ] == changes


def test_the_demo_keeps_a_best_epoch_that_its_manager_deleted(tmp_path):
    demo = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    run_python(demo, ROOT / "demo/jax_loop.py", "--log-dir", tmp_path)
    run = load(tmp_path).runs["."]
    assert list(run.learning_rates) == ["body", "head"]
    assert run.best().epoch < run.checkpoints[-1].epoch
    assert run.best().checkpoint.status == "present"
