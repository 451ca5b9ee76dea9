"""The checkpoints of `tf.train.Checkpoint`."""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from tb_lr_plugin._checkpoints.formats.base import Description
from tb_lr_plugin._checkpoints.formats.subject import (
    AVERAGES,
    COMPARE,
    RESTORES,
    RESUMES,
    Subject,
    call,
    identifier,
    keywords,
    literal,
)

# A checkpoint of an object itself, and not of keys that name objects, has such children.
_OF_A_ROOT = frozenset(["root", "layer-0", "layer_with_weights-0", "_operations", "_layers"])
_OF_AN_OPTIMIZER = frozenset(["_iterations", "iter"])


class Details(TypedDict, total=False):
    """What the snippets of a TensorFlow checkpoint need to know."""

    #: The keywords that `tf.train.Checkpoint` was given, and those of them that are optimizers.
    keys: list[str]
    optimizers: list[str]
    #: With no such keyword, one of its objects holds an optimizer, as a compiled model does.
    inner_optimizer: bool
    #: It was given one object, and no keywords.
    rooted: bool
    #: It was written by `save`, and not by `write`.
    save_counter: bool


def recognise(path: str, implied: str) -> Description | None:
    if not os.path.isfile(path + ".index"):
        return None
    details: Details = {}
    # A checkpoint of TensorFlow 1 has no objects to view.
    with contextlib.suppress(Exception):
        import tensorflow as tf

        # `list_variables` would leave out a model whose weights an optimizer reaches first.
        view = tf.train.CheckpointView(path)
        details = _details(view.children(0), view.children)
    return Description(path, "tf-checkpoint", dict(details))


def details_of(checkpoint: Any) -> Details:
    """From the live object, since an asynchronous save has no file yet."""
    import tensorflow as tf

    children = tf.train.TrackableView.children
    return _details(children(checkpoint), children)


def _details(top: Mapping[str, Any], children: Callable[[Any], Mapping[str, Any]]) -> Details:
    def is_optimizer(node: Any) -> bool:
        return not _OF_AN_OPTIMIZER.isdisjoint(children(node))

    rooted = not _OF_A_ROOT.isdisjoint(top)
    keys = [] if rooted else [key for key in top if key != "save_counter"]
    optimizers = [key for key in keys if is_optimizer(top[key])]
    inner = top.values() if rooted else (n for key in keys for n in children(top[key]).values())
    return {
        "keys": keys,
        "optimizers": optimizers,
        "inner_optimizer": not optimizers and any(map(is_optimizer, inner)),
        "rooted": rooted,
        "save_counter": "save_counter" in top,
    }


def holds_weights(details: Details, name: str) -> bool:
    keys = details.get("keys")
    return not keys or keys != details.get("optimizers")


def restore(subject: Subject[Details]) -> list[str]:
    return [
        *subject.header(list(_objects(subject).values()), RESTORES),
        *_checkpoint(subject),
        *_read(subject, literal(subject.path)),
    ]


def resume(subject: Subject[Details]) -> list[str]:
    remarks = []
    if subject.details.get("optimizers") == []:
        if subject.details.get("inner_optimizer") is False:
            raise subject.lacks_optimizer("give the optimizer to tf.train.Checkpoint too")
        remarks = [
            "# Not exact unless these objects hold the optimizer, as a compiled model does. The",
            "# checkpoint has no other, so any other would start over, and its schedule too.",
        ]
    return [
        *subject.header(list(_objects(subject).values()), RESUMES),
        *_checkpoint(subject),
        *_read(subject, literal(subject.path)),
        "",
        *remarks,
        *subject.carry_on(),
    ]


def average(subject: Subject[Details]) -> list[str]:
    objects = _objects(subject)
    optimizers = subject.details.get("optimizers", ["optimizer"])
    models = [name for key, name in objects.items() if key not in optimizers]
    return [
        *subject.header([*objects.values(), "evaluate (takes no arguments)"], AVERAGES),
        *_checkpoint(subject),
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


def _objects(subject: Subject[Details]) -> dict[str, str]:
    """From each key of the checkpoint to the variable that must hold its object."""
    keys = subject.details.get("keys", ["model", "optimizer"])
    objects = {"root": "model"} if subject.details.get("rooted") else {}
    for key in keys:
        name = identifier(key)
        while name in ("tf", "checkpoint", "restored", *objects.values()):
            name += "_"
        objects[key] = name
    return objects


def _checkpoint(subject: Subject[Details]) -> list[str]:
    return [
        "import tensorflow as tf",
        "",
        *call("checkpoint = tf.train.Checkpoint", keywords(_objects(subject))),
    ]


def _read(subject: Subject[Details], path: str) -> list[str]:
    # `restore` also brings back the save counter, by which a manager numbers its next files.
    method = "restore" if subject.details.get("save_counter", True) else "read"
    return [
        *call(f"restored = checkpoint.{method}", [path]),
        "restored.expect_partial().assert_existing_objects_matched()",
    ]
