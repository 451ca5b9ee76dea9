"""Orbax checkpoints. Their snippets need no manager, so a kept copy restores as it lies."""

import json
import os
import re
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
    unused_identifier,
)
from tb_lr_plugin._storage.files import open_shared

#: The variables of our own snippets, which no saved item may be named after.
_TAKEN = (
    "jax jnp json nnx ocp os fsspec tempfile Path path paths checkpointer restored mean evaluate"
).split()
_IF_SAVED = ", if that was saved"
_OPTIMIZER = re.compile(r"\b(opt|optim|count|mu|nu|trace)\b|opt_?state|optimi[sz]er", re.IGNORECASE)


class OrbaxDetails(TypedDict, total=False):
    """Metadata of an Orbax checkpoint, from which the code that loads it is generated."""

    #: By the name of each saved item: "tree", "json" or "other".
    items: dict[str, str]
    #: The top keys of the only tree.
    keys: list[str]
    #: Whether an optimizer's state is in it, where that is known.
    optimizer: bool
    #: By item, then by its top key, or "" for all of it: what Flax NNX took the state of. That is
    #: "model", its "parameters" alone, "optimizer", "both" as a pair, or "other" for a plain value.
    nnx: dict[str, dict[str, str]]


def names_an_optimizer(keys: str) -> bool:
    """Whether a text of pytree keys has one typical of an optimizer, such as "opt_state"."""
    return _OPTIMIZER.search(keys) is not None


def recognise(path: str, implied: str) -> Description | None:
    """Returns an Orbax folder's format and metadata, or None for any other path.

    The metadata lists the saved items, and says whether an optimizer's state is among them.
    """

    def has(*names: str) -> bool:
        return os.path.isfile(os.path.join(path, *names))

    if not has("_CHECKPOINT_METADATA") and (implied != "orbax" or has("trainer_state.json")):
        return None
    names = [] if has("_METADATA") else sorted(os.listdir(path))
    items = {name: "tree" for name in names if has(name, "_METADATA")}
    for name in names:
        if name != "metrics" and has(name, "metadata"):
            items.setdefault(name, "json")
    details = OrbaxDetails(items=items) if items else OrbaxDetails()
    keys: list[str] = []
    for tree in (name for name in ("", *names) if has(name, "_METADATA")):
        with open_shared(os.path.join(path, tree, "_METADATA"), "rb") as file:
            keys += json.load(file).get("tree_metadata", {})
    if keys:
        details["optimizer"] = any(map(names_an_optimizer, [*items, *keys]))
    return Description(path, "orbax", dict(details))


def restore(subject: Subject[OrbaxDetails]) -> list[str]:
    """Returns Python code that loads an Orbax checkpoint into the user's pytrees."""
    return _load_one(subject, RESTORES)


def resume(subject: Subject[OrbaxDetails]) -> list[str]:
    """Returns Python code that loads an Orbax checkpoint, and says where training goes on."""
    saved = subject.details.get("optimizer")
    if saved is False:
        raise subject.lacks_optimizer("save the optimizer's state too")
    return [
        *_load_one(subject, RESUMES),
        *subject.change_of_rate(
            [
                "optimizer = optax.adamw(new_schedule)  # Or yours. It goes on at the old count.",
                "# Under inject_hyperparams, a constant rate lies in the optimizer's state:",
                "opt_state = optax.tree_utils.tree_set(opt_state, learning_rate=new_rate)",
            ],
            "place in the schedule, and any injected rate,",
        ),
        "",
        *subject.carry_on(),
        f"# The schedule carries on from the optimizer's state{'' if saved else _IF_SAVED}.",
        "# Random keys and the place in the data come back only if you saved them.",
        "# A CheckpointManager saves no step before its latest: if it holds later ones,",
        "# delete them or give it a new folder.",
    ]


def average(subject: Subject[OrbaxDetails]) -> list[str]:
    """Returns Python code that averages nearby Orbax checkpoints and evaluates the mean."""
    trees = _variables(subject, "tree")
    names = ", ".join(trees.values())
    own = list(subject.paths).index(subject.path)
    nnx = _NnxCode(subject)
    scored = ", ".join(nnx.scored) or names
    return [
        *subject.header([*_needs(subject), f"evaluate (takes {scored})"], AVERAGES),
        "from pathlib import Path",
        "",
        "import jax",
        "import jax.numpy as jnp",
        "import orbax.checkpoint as ocp",
        *nnx.imports,
        "",
        *nnx.templates,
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
        *nnx.updates,
        "",
        COMPARE,
        f"print(evaluate({scored}))",
    ]


class _NnxCode:
    """A builder of the extra code needed to restore an Orbax checkpoint into Flax NNX objects.

    It gathers the `nnx.state` lines that go before the loading, and the `nnx.update` lines after
    it.
    """

    def __init__(self, subject: Subject[OrbaxDetails]) -> None:
        self.objects: list[str] = []
        #: The objects that are models.
        self.scored: list[str] = []
        self.templates: list[str] = []
        self.updates: list[str] = []
        listed, trees = subject.details.get("nnx", {}), _variables(subject, "tree")
        self._taken = [*_TAKEN, *trees.values(), *_variables(subject, "json").values()]
        for item, tree in trees.items():
            if parts := listed.get(item or ""):
                made = {key: self._add(tree, item, key, role) for key, role in parts.items()}
                pairs = ", ".join(f"{literal(key)}: {source}" for key, source in made.items())
                self.templates.append(f"{tree} = {made.get('') or '{' + pairs + '}'}")
        self.imports = ["from flax import nnx"] if self.objects else []

    def _add(self, tree: str, item: str | None, key: str, role: str) -> str:
        """Names the variable for one entry of a saved pytree, and adds the line that updates it.

        Returns the expression, such as `nnx.state(model)`, that gives Orbax the entry's structure.
        """
        part = f"{tree}[{literal(key)}]" if key else tree
        if role == "other":
            name = self._name(key)
            self.updates.append(f"{name} = {part}")
            return name
        given = key or ("" if item == "default" else item)
        if role == "optimizer":
            name = self._name("optimizer" if given in ("", "opt_state") else given)
        else:
            name = self._name("model" if given in ("", "params") or role == "both" else given)
            self.scored.append(name)
            name = f"({name}, {self._name('optimizer')})" if role == "both" else name
        self.updates.append(f"nnx.update({name}, {part})")
        return f"nnx.state({name}{', nnx.Param' if role == 'parameters' else ''})"

    def _name(self, wanted: str | None) -> str:
        """Reserves and returns an unused variable name, as near to `wanted` as can be."""
        name = unused_identifier(wanted, [*self._taken, *self.objects])
        self.objects.append(name)
        return name


def _load_one(subject: Subject[OrbaxDetails], does: str) -> list[str]:
    """Returns the whole code that loads an Orbax checkpoint's pytrees and JSON items.

    `does` is the verb of its opening comment, such as "Restores".
    """
    texts = _variables(subject, "json")
    listed = subject.details.get("items", {})
    others = [identifier(item) for item, kind in listed.items() if kind not in ("tree", "json")]
    nnx = _NnxCode(subject)
    return [
        *subject.header(_needs(subject), does),
        *(["import json"] if texts else []),
        "from pathlib import Path",
        "",
        "import orbax.checkpoint as ocp",
        *nnx.imports,
        "",
        *nnx.templates,
        f"path = Path({literal(subject.path)})",
        "checkpointer = ocp.StandardCheckpointer()",
        *_load(_variables(subject, "tree")),
        *nnx.updates,
        *(
            f'{name} = json.loads((path / {literal(item)} / "metadata").read_text())'
            for item, name in texts.items()
        ),
        *([f"# Restore these with their own handlers: {', '.join(others)}"] if others else []),
    ]


def _variables(subject: Subject[OrbaxDetails], kind: str) -> dict[str | None, str]:
    """Maps each saved Orbax item of a kind, "tree" or "json", to its variable in generated code.

    The key None stands for a pytree whose name is not known.
    """
    listed = subject.details.get("items", {})
    if kind == "tree" and "tree" not in listed.values():
        return {None: "state"}
    names: dict[str, str] = {}
    for item in listed:
        name = "state" if item == "default" else identifier(item)
        name += "_state" if item != "default" and item in subject.details.get("nnx", {}) else ""
        names[item] = unused_identifier(name, [*_TAKEN, *names.values()])
    return {item: name for item, name in names.items() if listed[item] == kind}


def _needs(subject: Subject[OrbaxDetails]) -> list[str]:
    """Returns the text that lists the variables to build before running the loading code."""
    in_nnx = subject.details.get("nnx", {})
    plain = [name for item, name in _variables(subject, "tree").items() if item not in in_nnx]
    names = ", ".join([*_NnxCode(subject).objects, *plain])
    keys = [] if in_nnx else subject.details.get("keys", [])
    shape = f"a dict of {', '.join(map(identifier, keys))}, " if keys else ""
    return [f"{names} ({shape}built as in training)"]


def _load(trees: dict[str | None, str]) -> list[str]:
    """Returns the lines that restore each saved tree from `path` into its variable."""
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
