"""The checkpoints of `tf.train.Checkpoint`."""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import TypedDict

from tb_lr_plugin._checkpoints.formats.base import Description
from tb_lr_plugin._checkpoints.formats.keras.snippets import set_rate
from tb_lr_plugin._checkpoints.formats.subject import (
    AVERAGES,
    COMPARE,
    RESTORES,
    RESUMES,
    Subject,
    call,
    keywords,
    literal,
    unused_identifier,
)

# A checkpoint of an object itself, and not of keys that name objects, has such children.
_OF_A_ROOT = frozenset(["root", "layer-0", "layer_with_weights-0", "_operations", "_layers"])
_OF_AN_OPTIMIZER = frozenset(["_iterations", "iter"])
_WITHOUT_OPTIMIZERS = """\

def without_optimizers(part):  # A compiled model's may differ from the one that was saved.
    children = tf.train.TrackableView.children(part)
    rest = {k: v for k, v in children.items() if not hasattr(v, "apply_gradients")}
    return part if len(rest) == len(children) else tf.train.Checkpoint(**rest)

"""


class TensorFlowDetails(TypedDict, total=False):
    """Metadata of a TensorFlow checkpoint, from which the code that loads it is generated."""

    #: The keywords that `tf.train.Checkpoint` was given, and those of them that are optimizers.
    keys: list[str]
    optimizers: list[str]
    #: One of its other objects holds an optimizer, as a compiled model does.
    inner_optimizer: bool
    #: It was given one object, and no keywords.
    rooted: bool
    #: It was written by `save`, and not by `write`.
    save_counter: bool


def recognise(path: str, implied: str) -> Description | None:
    """Returns the format and metadata of the TensorFlow checkpoint with this prefix, else None."""
    if not os.path.isfile(path + ".index"):
        return None
    details: TensorFlowDetails = {}
    # A checkpoint of TensorFlow 1 has no objects to view.
    with contextlib.suppress(Exception):
        import tensorflow as tf

        # `list_variables` would leave out a model whose weights an optimizer reaches first.
        view = tf.train.CheckpointView(path)
        details = _details(view.children(0), view.children)
    return Description(path, "tf-checkpoint", dict(details))


def details_of(checkpoint: object) -> TensorFlowDetails:
    """Returns the keys of an in-memory `tf.train.Checkpoint`, and which of them are optimizers.

    It reads no file, so it works before a save has been written.
    """
    import tensorflow as tf

    children = tf.train.TrackableView.children
    return _details(children(checkpoint), children)


def _details(
    top: Mapping[str, object], children: Callable[[object], Mapping[str, object]]
) -> TensorFlowDetails:
    """Returns metadata on a TensorFlow checkpoint's object graph: its keys and its optimizers.

    `top` has the top-level objects by key, and `children` lists any object's children.
    """

    def is_optimizer(node: object) -> bool:
        return not _OF_AN_OPTIMIZER.isdisjoint(children(node))

    rooted = not _OF_A_ROOT.isdisjoint(top)
    keys = [] if rooted else [key for key in top if key != "save_counter"]
    optimizers = [key for key in keys if is_optimizer(top[key])]
    others = [top[key] for key in keys if key not in optimizers]
    inner = (
        top.values() if rooted else (node for part in others for node in children(part).values())
    )
    return {
        "keys": keys,
        "optimizers": optimizers,
        "inner_optimizer": any(map(is_optimizer, inner)),
        "rooted": rooted,
        "save_counter": "save_counter" in top,
    }


def holds_weights(details: TensorFlowDetails, name: str) -> bool:
    """Whether a TensorFlow checkpoint holds anything besides optimizers."""
    keys = details.get("keys")
    return not keys or keys != details.get("optimizers")


def restore(subject: Subject[TensorFlowDetails]) -> list[str]:
    """Returns Python code that loads a TensorFlow checkpoint's weights, without optimizers."""
    return [
        *subject.header(list(_models(subject).values()), RESTORES),
        *_of_weights(subject),
        *_read(subject, literal(subject.path)),
    ]


def resume(subject: Subject[TensorFlowDetails]) -> list[str]:
    """Returns Python code that loads all of a TensorFlow checkpoint, so that training goes on."""
    remarks, objects = [], _objects(subject)
    optimizers = [name for key, name in objects.items() if key not in _models(subject)]
    if subject.details.get("optimizers") == []:
        if subject.details.get("inner_optimizer") is False:
            raise subject.lacks_optimizer("give the optimizer to tf.train.Checkpoint too")
        remarks = [
            "# Not exact unless these objects hold the optimizer, as a compiled model does. The",
            "# checkpoint has no other, so any other would start over, and its schedule too.",
        ]
    return [
        *subject.header(list(objects.values()), RESUMES),
        "import tensorflow as tf",
        "",
        "# An optimizer takes its state back only if it has the schedule that it was saved with.",
        *call("checkpoint = tf.train.Checkpoint", keywords(objects)),
        *_read(subject, literal(subject.path)),
        *subject.change_of_rate(list(map(set_rate, optimizers or ["model.optimizer"]))),
        "",
        *remarks,
        *subject.carry_on(),
    ]


def average(subject: Subject[TensorFlowDetails]) -> list[str]:
    """Returns Python code that averages nearby checkpoints and evaluates the mean."""
    models = _models(subject).values()
    return [
        *subject.header([*models, "evaluate (takes no arguments)"], AVERAGES),
        *_of_weights(subject),
        *subject.path_list(),
        "variables = [",
        "    variable",
        f"    for part in [{', '.join(models)}]",
        '    for variable in getattr(part, "variables", [part])',
        '    if "float" in str(getattr(variable, "dtype", ""))',
        "]",
        "values = []",
        "for path in paths:",
        *(f"    {line}" for line in _read(subject, "path")),
        "    values.append([variable.numpy().copy() for variable in variables])",
        "for variable, alike in zip(variables, zip(*values)):",
        "    variable.assign(sum(alike) / len(alike))",
        "",
        COMPARE,
        "print(evaluate())",
    ]


def _objects(subject: Subject[TensorFlowDetails]) -> dict[str, str]:
    """Maps each top-level key of the checkpoint to its variable's name in the generated code."""
    keys = subject.details.get("keys", ["model", "optimizer"])
    objects = {"root": "model"} if subject.details.get("rooted") else {}
    for key in keys:
        objects[key] = unused_identifier(key, ["tf", "checkpoint", "restored", *objects.values()])
    return objects


def _models(subject: Subject[TensorFlowDetails]) -> dict[str, str]:
    """Maps each top-level key that is not an optimizer to its variable in the generated code."""
    optimizers = subject.details.get("optimizers", ["optimizer"])
    return {key: name for key, name in _objects(subject).items() if key not in optimizers}


def _of_weights(subject: Subject[TensorFlowDetails]) -> list[str]:
    """Returns code that builds a `tf.train.Checkpoint` of the models, without any optimizer.

    An optimizer with a schedule has other variables than one without, and would not match.
    """
    models, helper = _models(subject), []
    if subject.details.get("inner_optimizer", True):
        models = {key: f"without_optimizers({name})" for key, name in models.items()}
        helper = _WITHOUT_OPTIMIZERS.split("\n")
    checkpoint = call("checkpoint = tf.train.Checkpoint", keywords(models))
    return ["import tensorflow as tf", "", *helper, *checkpoint]


def _read(subject: Subject[TensorFlowDetails], path: str) -> list[str]:
    """Returns code that restores `checkpoint` from `path`, and asserts that its objects matched.

    `path` is a Python expression for the files' prefix.
    """
    # `restore` also brings back the save counter, by which a manager numbers its next files.
    method = "restore" if subject.details.get("save_counter", True) else "read"
    return [
        *call(f"restored = checkpoint.{method}", [path]),
        "restored.expect_partial().assert_existing_objects_matched()",
    ]
