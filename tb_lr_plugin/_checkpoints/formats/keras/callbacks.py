"""The part of a Keras resume that no checkpoint holds: the state of the stock callbacks."""

import contextlib
import re

from tb_lr_plugin._checkpoints.formats.keras.files import KerasDetails
from tb_lr_plugin._checkpoints.formats.subject import Subject, call, identifier, keywords, literal
from tb_lr_plugin._format.records import Mode

_VARIABLES = {
    "ReduceLROnPlateau": "plateau",
    "EarlyStopping": "stopping",
    "ModelCheckpoint": "saver",
    "OrbaxCheckpoint": "saver",
}
_PATHS = {"filepath", "directory"}


_OVER_TWO_FITS = """\
states = [
{states}
]


def put_back(logs):  # Keras resets these when each fit begins.
    for callback, state in states:
        vars(callback).update(state)


def take_along(logs):
    for callback, state in states:
        state.update({{key: getattr(callback, key) for key in state}})

"""


def rebuild(subject: Subject[KerasDetails], fits: int = 1) -> list[str]:
    """Returns code that recreates Keras's built-in callbacks with their logged state, to resume.

    The code also sets the learning rate that the callbacks had left. With several `fits`, it
    carries their state from one call of `fit` to the next.
    """
    lines: list[str] = []
    if "callbacks" not in subject.details:
        lines.append("# Not restored: the state of callbacks such as ReduceLROnPlateau.")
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
    states: dict[str, dict[str, object]] = {}
    listed = subject.details.get("callbacks", [])
    for callback in listed:
        # An entry that we cannot rebuild is from a later release, or not ours.
        with contextlib.suppress(KeyError, ValueError):
            kind = callback["class"]
            name = _VARIABLES[kind]
            name += f"_{len(names) + 1}" if name in names else ""
            arguments = _arguments(subject, callback["arguments"])
            state = {identifier(key): _number(value) for key, value in callback["state"].items()}
            if not _is_absolute(callback["arguments"]):
                lines.append(
                    "# Run this from the same folder as the training: the path is relative."
                )
            lines += call(f"{name} = keras.callbacks.{kind}", keywords(arguments))
            names.append(name)
            states |= {name: state} if state else {}

    if states and fits > 1:
        rows = "\n".join(f"    ({name}, {literal(state)})," for name, state in states.items())
        lines += _OVER_TWO_FITS.format(states=rows).split("\n")
        hooks = "on_train_begin=put_back, on_train_end=take_along"
        lines.append(f"carry = keras.callbacks.LambdaCallback({hooks})")
        names.append("carry")
    elif states:
        lines += ["", "", "def put_back(logs):  # Keras resets these when fit begins."]
        for name, state in states.items():
            lines += [f"    {name}.{key} = {literal(value)}" for key, value in state.items()]
        lines += ["", ""]
        names.append("keras.callbacks.LambdaCallback(on_train_begin=put_back)")
    return [*lines, f"callbacks = [{', '.join(names)}]"]


def _arguments(subject: Subject[KerasDetails], arguments: dict[str, object]) -> dict[str, str]:
    """Returns each constructor argument of a Keras callback as code, adapted to a resumed training.

    Paths follow a moved project, Orbax gets a new folder, and a saver of only the best gets the
    run's best score as its threshold.
    """
    if _is_absolute(arguments):
        moved = {name: subject.relocate(str(arguments[name])) for name in _PATHS & set(arguments)}
        arguments = arguments | moved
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


def _is_absolute(arguments: dict[str, object]) -> bool:
    """Whether a callback's `filepath` or `directory` argument is absolute or a URL.

    It is True with neither. Logs of the first release have the path as it was given.
    """
    return all(re.match(r"[/\\]|\w+:", str(arguments[name])) for name in _PATHS & set(arguments))


def _number(value: object) -> object:
    """Turns a logged string such as "inf" back into its float. Other values stay as they are."""
    return float(value) if isinstance(value, str) else value
