"""Orbax checkpoints. Their snippets need no manager, so a kept copy restores as it lies."""

import os
from typing import TypedDict

from tb_lr_plugin._checkpoints.formats.base import Description
from tb_lr_plugin._checkpoints.formats.subject import (
    AVERAGES,
    COMPARE,
    RESTORES,
    RESUMES,
    Subject,
    identifier,
    literal,
)

_TAKEN = "jax jnp json ocp os fsspec tempfile Path path paths checkpointer restored mean evaluate"


class Details(TypedDict, total=False):
    """What the snippets of an Orbax checkpoint need to know."""

    #: By the name of each saved item: "tree", "json" or "other".
    items: dict[str, str]
    #: The top keys of the only tree.
    keys: list[str]


def recognise(path: str, implied: str) -> Description | None:
    def has(*names: str) -> bool:
        return os.path.isfile(os.path.join(path, *names))

    if not has("_CHECKPOINT_METADATA") and (implied != "orbax" or has("trainer_state.json")):
        return None
    names = [] if has("_METADATA") else sorted(os.listdir(path))
    items = {name: "tree" for name in names if has(name, "_METADATA")}
    for name in names:
        if name != "metrics" and has(name, "metadata"):
            items.setdefault(name, "json")
    return Description(path, "orbax", {"items": items} if items else {})


def restore(subject: Subject[Details]) -> list[str]:
    return _one(subject, RESTORES)


def resume(subject: Subject[Details]) -> list[str]:
    return [
        *_one(subject, RESUMES),
        "",
        subject.initial_epoch(),
        "# Now train as before, with: for epoch in range(initial_epoch + 1, epochs + 1)",
        "# The schedule carries on from the optimizer's state, if that was saved.",
        "# A CheckpointManager saves no step before its latest: if it holds later ones,",
        "# delete them or give it a new folder.",
    ]


def average(subject: Subject[Details]) -> list[str]:
    trees = _variables(subject, "tree")
    names = ", ".join(trees.values())
    own = list(subject.paths).index(subject.path)
    return [
        *subject.header([*_needs(subject), f"evaluate (takes {names})"], AVERAGES),
        "from pathlib import Path",
        "",
        "import jax",
        "import jax.numpy as jnp",
        "import orbax.checkpoint as ocp",
        "",
        *subject.path_list(),
        "checkpointer = ocp.StandardCheckpointer()",
        "restored = []",
        "for path in map(Path, paths):",
        *(f"    {line}" for line in _load(trees)),
        f"    restored.append([{names}])",
        "",
        "",
        "def mean(*alike):",
        '    floats = jnp.issubdtype(getattr(alike[0], "dtype", int), jnp.floating)',
        f"    return sum(alike) / len(alike) if floats else alike[{own}]",
        "",
        "",
        f"[{names}] = jax.tree.map(mean, *restored)",
        "",
        COMPARE,
        f"print(evaluate({names}))",
    ]


def _one(subject: Subject[Details], does: str) -> list[str]:
    texts = _variables(subject, "json")
    listed = subject.details.get("items", {})
    others = [identifier(item) for item, kind in listed.items() if kind not in ("tree", "json")]
    return [
        *subject.header(_needs(subject), does),
        *(["import json"] if texts else []),
        "from pathlib import Path",
        "",
        "import orbax.checkpoint as ocp",
        "",
        f"path = Path({literal(subject.path)})",
        "checkpointer = ocp.StandardCheckpointer()",
        *_load(_variables(subject, "tree")),
        *(
            f'{name} = json.loads((path / {literal(item)} / "metadata").read_text())'
            for item, name in texts.items()
        ),
        *([f"# Restore these with their own handlers: {', '.join(others)}"] if others else []),
    ]


def _variables(subject: Subject[Details], kind: str) -> dict[str | None, str]:
    """From each item of that kind to its variable. None stands for a tree of unknown name."""
    listed = subject.details.get("items", {})
    if kind == "tree" and "tree" not in listed.values():
        return {None: "state"}
    names: dict[str, str] = {}
    for item in listed:
        name = "state" if item == "default" else identifier(item)
        while name in (*_TAKEN.split(), *names.values()):
            name += "_"
        names[item] = name
    return {item: name for item, name in names.items() if listed[item] == kind}


def _needs(subject: Subject[Details]) -> list[str]:
    keys = subject.details.get("keys", [])
    names = ", ".join(_variables(subject, "tree").values())
    shape = f"a dict of {', '.join(map(identifier, keys))}, " if keys else ""
    return [f"{names} ({shape}built as in training)"]


def _load(trees: dict[str | None, str]) -> list[str]:
    if None in trees:
        return [
            "# This expects one saved tree. If there are several, name the folder of each.",
            '[tree] = [file.parent for file in path.glob("**/_METADATA")]',
            "state = checkpointer.restore(tree, state)",
        ]
    return [
        f"{name} = checkpointer.restore(path / {literal(item)}, {name})"
        for item, name in trees.items()
    ]
