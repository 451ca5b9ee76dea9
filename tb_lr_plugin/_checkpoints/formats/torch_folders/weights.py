"""Where a model's weights lie in a folder, and the code that loads them into one process."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypedDict

from tb_lr_plugin._checkpoints.formats.subject import (
    AVERAGES,
    COMPARE,
    RESTORES,
    SnippetError,
    Subject,
    call,
    literal,
)
from tb_lr_plugin._checkpoints.formats.torch import pickles
from tb_lr_plugin._checkpoints.formats.torch import snippets as torch
from tb_lr_plugin._checkpoints.formats.torch_folders import dcp_index

IMPORT_DCP = "import torch.distributed.checkpoint as dcp"
TRUST = "# It holds pickles, whose code runs on loading. Load only a checkpoint that you trust."
UNWRAPPED = "(in one process, not sharded or wrapped)"

# Before stage 3, DeepSpeed's ranks all have the whole model, and one of them writes it.
_WHOLE_MODEL = "mp_rank_00_model_states.pt"
_FIRST_PART = f"zero_pp_rank_0_{_WHOLE_MODEL}"
_WRAPPERS = re.compile(r"(module\.|_orig_mod\.)*")
_MAX_HEADER = 16 << 20


class Weights(TypedDict):
    """One model's weights."""

    kind: Literal["dcp", "deepspeed", "zero3", "file"]
    #: Their file or folder within the checkpoint. None where DeepSpeed's "latest" names it.
    name: str | None
    #: What stands before the name of each weight.
    prefix: str


def find(path: str, name: str, usual_key: str = "model") -> Weights | None:
    """Those in the file or folder `name` of a checkpoint, which may be "" for its top."""
    place = os.path.join(path, name)
    if os.path.isfile(place):
        return {"kind": "file", "name": name, "prefix": wrapping(_names_in(place))}
    if index := dcp_index.read(place):
        key = next((str(keys[0]) for keys in index.entries), usual_key)
        inner = [str(keys[-1]) for keys in index.entries if keys[0] == key]
        return {"kind": "dcp", "name": name, "prefix": f"{key}.{wrapping(inner)}"}
    if os.path.isfile(os.path.join(place, _WHOLE_MODEL)):
        return {"kind": "deepspeed", "name": name, "prefix": ""}
    if os.path.isfile(os.path.join(place, _FIRST_PART)):
        return {"kind": "zero3", "name": name, "prefix": ""}
    return None


def wrapping(names: Iterable[str]) -> str:
    """What DDP and `torch.compile` have put before all of these names."""
    return min(
        (match[0] for name in names if (match := _WRAPPERS.match(name))), key=len, default=""
    )


def restore(subject: Subject[Any], models: dict[str, Weights], scored: str = "") -> list[str]:
    """`models` are by the variable that each is loaded into."""
    _require(subject, models)
    return [
        *subject.header([f"{', '.join(models)} {UNWRAPPED}"], RESTORES, scored),
        *_preamble(models.values()),
        f"path = {literal(subject.path)}",
        *(line for variable, weights in models.items() for line in _load(weights, variable)),
        *(f"{variable}.eval()" for variable in models),
    ]


def average(
    subject: Subject[Any],
    models: dict[str, Weights],
    needs: Sequence[str] = ("evaluate (takes no arguments)",),
    evaluate: Sequence[str] = ("print(evaluate())",),
) -> list[str]:
    _require(subject, models)
    lines = [
        *subject.header([f"{', '.join(models)} {UNWRAPPED}", *needs], AVERAGES),
        *_preamble(models.values(), "import copy"),
        *subject.path_list(),
    ]
    for variable, weights in models.items():
        lines += torch.collect(_load(weights, variable), f"copy.deepcopy({variable}.state_dict())")
        lines += [f"{variable}.load_state_dict(mean)", f"{variable}.eval()"]
    return [*lines, "", COMPARE, *evaluate]


def _require(subject: Subject[Any], models: dict[str, Weights]) -> None:
    if not models:
        raise SnippetError(f"No whole set of a model's weights was found in {subject.path}.")


def _preamble(models: Iterable[Weights], *standard: str) -> list[str]:
    imports = sorted({"import torch", *map(_import, models)}, key=lambda i: (i[0] == "f", i))
    trust = [TRUST] if any(weights["kind"] != "file" for weights in models) else []
    return [*standard, *([""] if standard else []), *imports, "", *trust]


def _import(weights: Weights) -> str:
    if weights["kind"] == "zero3":
        return "from deepspeed.utils import zero_to_fp32"
    if weights["kind"] == "dcp":
        return IMPORT_DCP
    return "import safetensors.torch" if _is_safetensors(weights["name"]) else "import torch"


def _load(weights: Weights, variable: str) -> list[str]:
    """Loads them from the checkpoint at `path`."""
    kind, name, prefix = weights["kind"], weights["name"], weights["prefix"]
    where = f"path + {literal('/' + name)}" if name else "path"
    if kind == "dcp":
        target = f"{{{literal(prefix[:-1])}: state}}" if prefix else "state"
        lines = [f"state = {variable}.state_dict()", f"dcp.load({target}, checkpoint_id={where})"]
    elif kind == "zero3":
        tag = [] if name is None else [f"tag={literal(name)}"]
        lines = call(
            "state = zero_to_fp32.get_fp32_state_dict_from_zero_checkpoint", ["path", *tag]
        )
    elif kind == "deepspeed":
        file = f"path + {literal(f'/{name}/{_WHOLE_MODEL}' if name else f'/{_WHOLE_MODEL}')}"
        lines = call("saved = torch.load", [file, 'map_location="cpu"', "weights_only=False"])
        lines.append('state = saved["module"]')
    elif _is_safetensors(name):
        lines = [f"state = safetensors.torch.load_file({where})", *_without(prefix)]
        lines += [
            "# Tied weights are stored under only one of their names.",
            f"own = {{k: v.data_ptr() for k, v in {variable}.state_dict().items()}}",
            "stored = {own.get(k): v for k, v in state.items()}",
            "state = {k: stored[at] for k, at in own.items() if at in stored} | state",
        ]
    else:
        lines = call("state = torch.load", [where, 'map_location="cpu"', "weights_only=True"])
        lines += _without(prefix)
    return [*lines, f"{variable}.load_state_dict(state)"]


def _without(prefix: str) -> list[str]:
    stripped = f"state = {{k.removeprefix({literal(prefix)}): v for k, v in state.items()}}"
    return [stripped] if prefix else []


def _is_safetensors(name: str | None) -> bool:
    return (name or "").endswith(".safetensors")


def _names_in(file: str) -> list[str]:
    if not _is_safetensors(file):
        outline = pickles.outline(file)
        return list(outline.content or ()) if outline else []
    with open(file, "rb") as opened:
        length = min(int.from_bytes(opened.read(8), "little"), _MAX_HEADER)
        return [name for name in json.loads(opened.read(length)) if name != "__metadata__"]
