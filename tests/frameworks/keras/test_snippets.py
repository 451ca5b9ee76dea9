"""Each snippet runs in a new process, where we are not installed, and gives what it promises."""

import numpy as np
import pytest

from tb_lr_plugin import load
from tests.checkpoints.new_rate import resume_with_new_rate
from tests.frameworks.keras.toy import (
    FLAVOR,
    LEGACY,
    USER_CODE,
    Halving,
    LRCurveCallback,
    Scaled,
    build,
    fit,
    keras,
    val_loss,
)
from tests.support import run_snippets

EPOCHS = 7
FRESH = "model = build(seed=9)"
RESUME = f"""
history = model.fit(x, y, epochs={EPOCHS}, initial_epoch=initial_epoch, callbacks=callbacks, **FIT)
result = dict(losses=history.history["val_loss"], weights=model.get_weights())
"""


def saver(folder, name, **options):
    return keras.callbacks.ModelCheckpoint(str(folder / name), **options)


def swapper(on_epoch=False):
    return keras.callbacks.SwapEMAWeights(on_epoch)


def plateau():
    return keras.callbacks.ReduceLROnPlateau(patience=2, factor=0.5, cooldown=1, min_delta=0.3)


EMA = {"use_ema": True, "ema_momentum": 0.8}

# By name: the model, the user's other callbacks, and what the user makes before the snippet.
SETUPS = {
    "custom_objects": (lambda: build(Halving(0.03), extra=[Scaled()]), lambda f: [], ""),
    "subclassed": (
        lambda: build(subclassed=True),
        lambda f: [],
        "model = build(subclassed=True, seed=9)",
    ),
    "plateau": (
        build,
        lambda f: [
            saver(f, 'it\'s "{epoch}".keras'),
            plateau(),
            saver(f, "best.keras", save_best_only=True),
        ],
        "",
    ),
    "weights": (build, lambda f: [saver(f, "{epoch}.weights.h5", save_weights_only=True)], FRESH),
    "h5": (lambda: build(extra=[Scaled()]), lambda f: [saver(f, "{epoch}.h5")], ""),
    "lambda": (
        lambda: build(extra=[keras.layers.Lambda(lambda v: v * 2, output_shape=(32,))]),
        lambda f: [saver(f, "{epoch}.keras")],
        "",
    ),
}
if LEGACY:
    SETUPS["tf_weights"] = (
        build,
        lambda f: [saver(f, "ckpt_{epoch}", save_weights_only=True)],
        FRESH,
    )
else:
    SETUPS["ema"] = (lambda: build(**EMA), lambda f: [swapper()], "")
    SETUPS["ema_by_user"] = (
        lambda: build(**EMA),
        lambda f: [swapper(), saver(f, "{epoch}.keras")],
        "",
    )
    SETUPS["orbax"] = (build, lambda f: [keras.callbacks.OrbaxCheckpoint(str(f / "orbax"))], "")
if FLAVOR in ("jax", "torch"):
    SETUPS = {name: SETUPS[name] for name in ("custom_objects", "plateau", "weights", "ema")}

AVERAGED = [name for name in ("plateau", "weights") if name in SETUPS]


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    expected, cases = {}, {}
    for name, (make, others, before) in SETUPS.items():
        folder = tmp_path_factory.mktemp(name)
        model = make()
        losses = fit(
            model, *others(folder), LRCurveCallback(folder / "run", keep_best=2), epochs=EPOCHS
        )
        run = load(folder / "run").runs["."]
        before = USER_CODE + before
        cases[f"restore {name}"] = (
            before,
            run.best().checkpoint.snippet(),
            "result = val_loss(model)",
        )

        start = next(
            c for c in run.checkpoints if c.status == "present" and c.epoch > (name in AVERAGED)
        )
        expected[name] = {
            "run": run,
            "losses": losses,
            "weights": model.get_weights(),
            "from": start.epoch,
        }
        if name in AVERAGED:
            cases[f"average {name}"] = before, start.snippet("average"), "result = scores['loss']"
            files = {c.epoch: c.path for c in reversed(run.checkpoints)}
            expected[name]["average"] = loss_of_mean([files[start.epoch + i] for i in (-1, 0, 1)])
        more = "callbacks.append(keras.callbacks.SwapEMAWeights())" if "ema" in name else ""
        cases[f"resume {name}"] = before, start.snippet("resume"), more + RESUME
        if name == "plateau":
            after = "result = float(model.optimizer.learning_rate.numpy())"
            cases["new rate"] = f"{before}\nnew_rate = 0.5", resume_with_new_rate(start), after
    return expected, run_snippets(cases), cases


def loss_of_mean(paths):
    model, weights = build(), []
    for path in paths:
        model.load_weights(path)
        weights.append(model.get_weights())
    model.set_weights([sum(alike) / len(paths) for alike in zip(*weights, strict=True)])
    return val_loss(model)


@pytest.mark.parametrize("name", SETUPS)
def test_restore_reproduces_the_best_loss(name, trials):
    expected, results, cases = trials
    best = min(expected[name]["losses"])
    assert results[f"restore {name}"] == pytest.approx(best, rel=1e-4)
    assert f"# Expect val_loss = {best:.6g}." in cases[f"restore {name}"][1]


@pytest.mark.parametrize("name", SETUPS)
def test_resume_equals_a_run_that_was_never_interrupted(name, trials):
    expected, results = trials[0][name], trials[1]
    resumed = results[f"resume {name}"]
    assert expected["from"] < EPOCHS
    assert resumed["losses"] == pytest.approx(expected["losses"][expected["from"] :], rel=1e-4)
    for weights, wanted in zip(resumed["weights"], expected["weights"], strict=True):
        np.testing.assert_allclose(weights, wanted, atol=1e-5 if "ema" in name else 0)


def test_resume_carries_the_plateau_and_the_savers_threshold(trials):
    expected, _, cases = trials
    rates = expected["plateau"]["run"].learning_rates["default"].values
    assert len(set(rates[4 * expected["plateau"]["from"] :])) > 1, "the rate should drop later"
    assert (
        f"initial_value_threshold={min(expected['plateau']['losses'])!r}"
        in cases["resume plateau"][1]
    )


@pytest.mark.parametrize("name", AVERAGED)
def test_average_evaluates_the_mean_of_three_epochs(name, trials):
    expected, results, _ = trials
    assert results[f"average {name}"] == pytest.approx(expected[name]["average"], rel=1e-4)


def test_the_first_comment_names_what_must_exist(trials):
    cases = trials[2]
    assert cases["restore custom_objects"][1].startswith("# Needs: Scaled, Halving\n")
    assert cases["restore weights"][1].startswith("# Needs: model ")


def test_a_resume_can_take_a_new_rate(trials):
    assert trials[1]["new rate"] == 0.5
