"""Snippets for `tf.train.Checkpoint`."""

from tb_lr_plugin._checkpoints.snippets.subject import (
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


def restore(subject: Subject) -> list[str]:
    return [
        *subject.header(list(_objects(subject).values()), RESTORES),
        *_checkpoint(subject),
        *_read(subject, literal(subject.path)),
    ]


def resume(subject: Subject) -> list[str]:
    return [
        *subject.header(list(_objects(subject).values()), RESUMES),
        *_checkpoint(subject),
        *_read(subject, literal(subject.path)),
        "",
        subject.initial_epoch(),
        "# Now train as before, with: for epoch in range(initial_epoch + 1, epochs + 1)",
    ]


def average(subject: Subject) -> list[str]:
    objects = _objects(subject)
    optimizers: list[object] = subject.get("optimizers", ["optimizer"])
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


def _objects(subject: Subject) -> dict[str, str]:
    """From each key of the checkpoint to the variable that must hold its object."""
    keys: list[object] = subject.get("keys", ["model", "optimizer"])
    objects = {"root": "model"} if subject.get("rooted", False) else {}
    for key in map(str, keys):
        name = identifier(key)
        while name in ("tf", "checkpoint", "restored", *objects.values()):
            name += "_"
        objects[key] = name
    return objects


def _checkpoint(subject: Subject) -> list[str]:
    return [
        "import tensorflow as tf",
        "",
        *call("checkpoint = tf.train.Checkpoint", keywords(_objects(subject))),
    ]


def _read(subject: Subject, path: str) -> list[str]:
    # `restore` also brings back the save counter, by which a manager numbers its next files.
    method = "restore" if subject.get("save_counter", True) else "read"
    return [
        *call(f"restored = checkpoint.{method}", [path]),
        "restored.expect_partial().assert_existing_objects_matched()",
    ]
