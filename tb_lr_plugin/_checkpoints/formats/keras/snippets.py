"""Snippets for Keras's whole-model files, its weight files and its Orbax folders."""

from tb_lr_plugin._checkpoints.formats.keras.callbacks import rebuild
from tb_lr_plugin._checkpoints.formats.keras.files import KerasDetails
from tb_lr_plugin._checkpoints.formats.subject import (
    AVERAGES,
    COMPARE,
    RESTORES,
    RESUMES,
    Subject,
    call,
    identifier,
    literal,
)


def set_rate(optimizer: str) -> str:
    """Returns a line of code that sets the named Keras optimizer's learning rate to `new_rate`."""
    return f"{optimizer}.learning_rate = new_rate  # A number, or a schedule where it had one."


def restore(subject: Subject[KerasDetails]) -> list[str]:
    """Returns Python code that loads a Keras model, or its weights, as it was validated."""
    return [
        *subject.header(_needs(subject, compiled=_ema_apart(subject)), RESTORES),
        *_imports(subject),
        *_load(subject, literal(subject.path), optimizer=_ema_apart(subject)),
        *_apply_ema(subject),
    ]


def resume(subject: Subject[KerasDetails]) -> list[str]:
    """Returns Python code that loads a Keras model with its optimizer and callbacks' state."""
    if subject.details.get("optimizer") is False:
        raise subject.lacks_optimizer("save the compiled model as .keras")
    lines = [
        *subject.header(_needs(subject, compiled=True), RESUMES),
        *_imports(subject, keras=True),
        *_load(subject, literal(subject.path), optimizer=True),
    ]
    if subject.format == "keras-h5" and not _is_of_tf_keras(subject):
        lines += [
            "",
            "# From this format Keras 3 builds the optimizer for no weights, and drops its state.",
            "import h5py",
            "",
            "model.optimizer.built = False",
            "model.optimizer.build(model.trainable_variables)",
            f"with h5py.File({literal(subject.path)}) as file:",
            '    saved = file["optimizer_weights"]',
            '    state = [saved[name][()] for name in saved.attrs["weight_names"]]',
            "model.optimizer.set_weights(state)",
        ]
    if subject.details.get("ema", "") == "in_model":
        lines += [
            "",
            "# The file has the averaged weights in the model. Training needs the raw ones there.",
            'optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)',
            "averages = optimizer._model_variables_moving_average",
            "for variable, other in zip(model.trainable_variables, averages):",
            "    averaged, raw = variable.numpy().copy(), other.numpy().copy()",
            "    variable.assign(raw)",
            "    other.assign(averaged)",
        ]
    return [*lines, "", *_carry_on(subject)]


def average(subject: Subject[KerasDetails]) -> list[str]:
    """Returns Python code that averages nearby Keras files and evaluates the mean."""
    needs = [*_needs(subject, compiled=True), "validation_data (as given to fit)"]
    body = [*_load(subject, "path", optimizer=_ema_apart(subject)), *_apply_ema(subject)]
    return [
        *subject.header(needs, AVERAGES),
        *_imports(subject, numpy=True),
        *subject.path_list(),
        "weights = []",
        "for path in paths:",
        *(f"    {line}" for line in body),
        "    weights.append(model.get_weights())",
        "model.set_weights([",
        '    alike[-1] if alike[0].dtype.kind in "iub" else np.mean(alike, axis=0)',
        "    for alike in zip(*weights)",
        "])",
        "",
        COMPARE,
        "data = validation_data if type(validation_data) in (tuple, list) else [validation_data]",
        "scores = model.evaluate(",
        '    **dict(zip(("x", "y", "sample_weight"), data)), return_dict=True, verbose=0',
        ")",
        "print(scores)",
    ]


def _carry_on(subject: Subject[KerasDetails]) -> list[str]:
    """Returns the end of the code that resumes Keras training, which follows the model's loading.

    It sets `initial_epoch`, recreates the callbacks, and shows in comments how to call `fit`.
    """
    change = subject.change_of_rate([set_rate("model.optimizer")])
    start = subject.initial_epoch()
    if "epochs_done" in subject.details:
        start = f"initial_epoch = {subject.details['epochs_done']}"
    if not (batches := subject.details.get("batches_done")):
        return [
            start,
            *rebuild(subject),
            *change,
            "",
            "# Now train as before, with your other callbacks added:",
            "# model.fit(..., initial_epoch=initial_epoch, callbacks=[*callbacks, ...])",
        ]
    return [
        start,
        f"batches_done = {batches}",
        *rebuild(subject, fits=2),
        *change,
        "",
        "# It was saved within an epoch, and the order of the data is not in the checkpoint.",
        "# Finish that epoch on the batches that are left, with your other callbacks added:",
        "# model.fit(data.skip(batches_done), ..., initial_epoch=initial_epoch,",
        "#           epochs=initial_epoch + 1, callbacks=[*callbacks, ...])",
        "# model.fit(data, ..., initial_epoch=initial_epoch + 1, callbacks=[*callbacks, ...])",
    ]


def _weights_only(subject: Subject[KerasDetails]) -> bool:
    """Whether the checkpoint has only weights, so that the user must build the model."""
    return subject.format == "keras-weights" or subject.details.get("weights_only", False)


def _is_of_tf_keras(subject: Subject[KerasDetails]) -> bool:
    """Whether Keras 2, as the package `tf_keras`, wrote the checkpoint."""
    return subject.details.get("package") == "tf_keras"


def _ema_apart(subject: Subject[KerasDetails]) -> bool:
    """Whether validation ran on averaged weights that lie in the optimizer, not in the model."""
    return subject.details.get("ema", "") == "in_optimizer"


def _custom_objects(subject: Subject[KerasDetails]) -> dict[str, str]:
    """Maps each custom name in the file, such as "package>Class", to the variable for it."""
    listed = subject.details.get("custom_objects", [])
    return {name: identifier(name.rpartition(">")[2]) for name in listed}


def _needs(subject: Subject[KerasDetails], compiled: bool) -> list[str]:
    """Returns the objects that must exist before the snippet runs, for its header."""
    if not _weights_only(subject):
        return list(dict.fromkeys(_custom_objects(subject).values()))
    if compiled and subject.details.get("own_optimizers"):
        return ["model (built and compiled as in training; its optimizers built too)"]
    return [f"model (built {'and compiled ' if compiled else ''}as in training)"]


def _imports(subject: Subject[KerasDetails], keras: bool = False, numpy: bool = False) -> list[str]:
    """Returns the generated code's import lines. `keras` and `numpy` force those two imports."""
    whole = not _weights_only(subject)
    lines = []
    if whole and subject.format == "keras-orbax":
        lines += ["import os", "import shutil", "import tempfile", ""]
    if whole or keras:
        lines.append("import tf_keras as keras" if _is_of_tf_keras(subject) else "import keras")
    if numpy:
        lines.append("import numpy as np")
    return [*lines, ""] if lines else []


def _load(subject: Subject[KerasDetails], path: str, optimizer: bool) -> list[str]:
    """Returns code that loads a Keras model, or only its weights, into the variable `model`.

    `path` is a Python expression. With `optimizer`, a weights file's optimizer state is loaded too.
    """
    if _weights_only(subject):
        legacy = _is_of_tf_keras(subject)
        build = [
            "# An optimizer that is not built takes no state from the file.",
            'if hasattr(model.optimizer, "build"):' if legacy else "if not model.optimizer.built:",
            "    model.optimizer.build(model.trainable_variables)",
        ]
        wanted = optimizer and not subject.details.get("own_optimizers")
        return [*(build if wanted else []), *call("model.load_weights", [path])]

    options = []
    # Keras 3.10 fails on an .h5 file's loss of a short name, unless that is given as itself.
    aliases = {name: literal(name) for name in subject.details.get("aliases", [])}
    if custom := _custom_objects(subject) | aliases:
        pairs = ", ".join(f"{literal(name)}: {variable}" for name, variable in custom.items())
        options.append(f"custom_objects={{{pairs}}}")
    caution = []
    if subject.details.get("lambdas"):
        caution = ["# The file holds a lambda, which runs on loading. Load only a file you trust."]
        options.append("safe_mode=False")
    if subject.format != "keras-orbax":
        return [*caution, *call("model = keras.models.load_model", [path, *options])]
    return [
        *caution,
        "# Keras loads the latest step of a folder, so it gets a folder with this step alone.",
        "with tempfile.TemporaryDirectory() as root:",
        f"    step = {path}",
        "    shutil.copytree(step, os.path.join(root, os.path.basename(step)))",
        *call("model = keras.models.load_model", ["root", *options], indent="    "),
    ]


def _apply_ema(subject: Subject[KerasDetails]) -> list[str]:
    """Returns the lines that move the optimizer's averaged weights into the model, if needed."""
    if not _ema_apart(subject):
        return []
    return [
        "# Validation ran on the moving average of the weights, which the optimizer holds.",
        "model.optimizer.finalize_variable_values(model.trainable_variables)",
    ]
