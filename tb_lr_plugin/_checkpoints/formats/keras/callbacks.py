"""The part of a Keras resume that no checkpoint holds: the state of the stock callbacks."""

import contextlib
from typing import Any

from tb_lr_plugin._checkpoints.formats.keras.files import Details
from tb_lr_plugin._checkpoints.formats.subject import Subject, call, identifier, keywords, literal
from tb_lr_plugin._format.records import Mode

_VARIABLES = {
    "ReduceLROnPlateau": "plateau",
    "EarlyStopping": "stopping",
    "ModelCheckpoint": "saver",
    "OrbaxCheckpoint": "saver",
}


def rebuild(subject: Subject[Details]) -> list[str]:
    """Lines that define `callbacks`."""
    lines: list[str] = []
    # The plateau may have lowered the rate after the file was written.
    rates = subject.details.get("next_rates", [])
    if len(rates) == 1:
        lines.append(f"model.optimizer.learning_rate = {literal(rates[0])}")
    elif rates:
        lines += [
            "built = [optimizer for optimizer in model.optimizer.optimizers if optimizer.built]",
            f"for optimizer, rate in zip(built, {literal(rates)}):",
            "    optimizer.learning_rate = rate",
        ]

    names: list[str] = []
    assignments: list[str] = []
    listed = subject.details.get("callbacks", [])
    for callback in listed:
        # An entry that we cannot rebuild is from a later release, or not ours.
        with contextlib.suppress(KeyError, ValueError):
            kind = callback["class"]
            name = _VARIABLES[kind]
            name += f"_{len(names) + 1}" if name in names else ""
            arguments = _arguments(subject, callback["arguments"])
            state = [
                f"    {name}.{identifier(key)} = {literal(_number(value))}"
                for key, value in callback["state"].items()
            ]
            lines += call(f"{name} = keras.callbacks.{kind}", keywords(arguments))
            names.append(name)
            assignments += state

    if assignments:
        lines += ["", "", "def put_back(logs):  # Keras resets these when fit begins."]
        lines += [*assignments, "", ""]
        names.append("keras.callbacks.LambdaCallback(on_train_begin=put_back)")
    return [*lines, f"callbacks = [{', '.join(names)}]"]


def _arguments(subject: Subject[Details], arguments: dict[str, Any]) -> dict[str, str]:
    source = {name: literal(value) for name, value in arguments.items()}
    if "directory" in arguments:
        # Orbax saves no step below the latest one in its folder.
        source["directory"] = literal(f"{arguments['directory']}-from-step-{subject.step}")
    if arguments.get("save_best_only"):
        # The saver's file holds the best of the whole run, which may lie after this epoch.
        mode: Mode = "max" if arguments["mode"] == "max" else "min"
        if (best := subject.best(str(arguments["monitor"]), mode)) is not None:
            source["initial_value_threshold"] = literal(best)
    return source


def _number(value: Any) -> Any:
    return float(value) if isinstance(value, str) else value
