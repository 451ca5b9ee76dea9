"""What the arguments of an Orbax save tell of the checkpoint, before it is written."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax

from tb_lr_plugin._checkpoints.formats.orbax import OrbaxDetails, names_an_optimizer

if TYPE_CHECKING:
    from orbax.checkpoint.args import CheckpointArgs

_KINDS = {"StandardSaveArgs": "tree", "PyTreeSaveArgs": "tree", "JsonSaveArgs": "json"}
#: A dict with more keys is taken for weights, not for the parts of a checkpoint. Chosen by eye.
_MOST_KEYS = 8


def details(args: CheckpointArgs | None) -> OrbaxDetails:
    """Describes the checkpoint that Orbax will write for these arguments of `save`."""
    if args is None:
        return {}
    items = {name: _KINDS.get(type(item).__name__, "other") for name, item in _items(args).items()}
    trees = _trees(args)
    tree = trees.get("default")
    keys = [*map(str, tree)] if isinstance(tree, Mapping) and len(tree) <= _MOST_KEYS else []
    found = OrbaxDetails(items=items, keys=keys)
    nodes = jax.tree_util.tree_flatten_with_path(trees, is_leaf=_is_from_optax)[0]
    paths = (jax.tree_util.keystr(path) for path, _ in nodes)
    if any(_is_from_optax(node) for _, node in nodes) or any(map(names_an_optimizer, paths)):
        found["optimizer"] = True
    elif "other" not in items.values():
        found["optimizer"] = False
    if parts := {name: roles for name, tree in trees.items() if (roles := _nnx_parts(tree))}:
        found["nnx"] = parts
    return found


def writers(args: CheckpointArgs | None) -> dict[str, set[int]]:
    """Returns for each item the processes that must write it, as they hold a first replica."""
    found = {}
    for name, tree in _trees(args).items() if args and jax.process_count() > 1 else ():
        arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
        spanning = {array.sharding: array for array in arrays if not array.is_fully_addressable}
        shards = (shard for array in spanning.values() for shard in array.global_shards)
        found[name] = {shard.device.process_index for shard in shards if shard.replica_id == 0}
    return found


def unseen(path: str, writers: Mapping[str, set[int]]) -> list[str]:
    """The processes' folders that a finished save lacks, as where each has a disk of its own."""
    return [
        part
        for item, processes in writers.items()
        # There are no such folders with `use_ocdbt=False`, and every process can see a bucket.
        if glob.glob("ocdbt.process_*", root_dir=os.path.join(path, item))
        for part in (f"{item}/ocdbt.process_{process}" for process in sorted(processes))
        if not os.path.isfile(os.path.join(path, part, "manifest.ocdbt"))
    ]


def _items(args: CheckpointArgs) -> dict[str, CheckpointArgs]:
    """Returns the items of Orbax save arguments by name. A lone one is named "default"."""
    return dict(args.items()) if hasattr(args, "items") else {"default": args}


def _trees(args: CheckpointArgs) -> dict[str, object]:
    """Returns the pytrees among Orbax save arguments, by their item's name."""
    items = _items(args).items()
    return {name: item.item for name, item in items if _KINDS.get(type(item).__name__) == "tree"}


def _is_from_optax(node: object) -> bool:
    """Returns whether the node's class is defined in optax."""
    return type(node).__module__.startswith("optax.")


def _nnx_parts(tree: object) -> dict[str, str]:
    """Returns the role of each NNX state in a tree, by its key, as `OrbaxDetails.nnx` has them."""
    if role := _nnx_role(tree):
        return {"": role}
    if not isinstance(tree, Mapping) or len(tree) > _MOST_KEYS:
        return {}
    roles = {key: _nnx_role(part) for key, part in tree.items() if isinstance(key, str)}
    return {key: role or "other" for key, role in roles.items()} if any(roles.values()) else {}


def _nnx_role(tree: Any) -> str | None:
    """Returns what an NNX state holds: "optimizer", "model", "parameters" or "both".

    It is None for anything but an NNX state.
    """
    nnx = sys.modules.get("flax.nnx")
    if nnx is None or not isinstance(tree, nnx.State):
        return None
    if "step" in tree and set(tree) <= {"step", "opt_state", "model"}:
        return "optimizer"
    if set(tree) == {0, 1} and _nnx_role(tree[1]) == "optimizer":
        return "both"
    every, parameters = (len(jax.tree.leaves(part)) for part in (tree, tree.filter(nnx.Param)))
    return "parameters" if every == parameters else "model"
