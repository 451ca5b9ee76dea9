"""A folder that a loop of the user's own saved with `torch.distributed.checkpoint`."""

import os
import re
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from tb_lr_plugin._checkpoints.formats.base import Description
from tb_lr_plugin._checkpoints.formats.subject import RESUMES, Subject, comment, identifier, literal
from tb_lr_plugin._checkpoints.formats.torch_folders import dcp_index, weights
from tb_lr_plugin._checkpoints.formats.torch_folders.dcp_index import Keys

Role = Literal["model", "optimizer", "scheduler", "scaler", "other"]

_MAX_PARTS = 32
# By a key of the object's state dict.
_ROLES: dict[str, Role] = {
    "param_groups": "optimizer",
    "_last_lr": "scheduler",
    "base_lrs": "scheduler",
    "growth_factor": "scaler",
}
_AVERAGED = re.compile(r"(^|[._])(ema|swa|avg|averaged?)($|[._])", re.I)
_OUR_VARIABLES = "copy dcp torch path paths state states mean saved evaluate helpers"
_FLAT = "options=helpers.StateDictOptions(flatten_optimizer_state_dict=True)"


class _Place(TypedDict):
    #: The keys that lead to it, joined by dots as they are stored.
    key: str
    role: Role


class Part(_Place, total=False):
    """One object in the saved dict."""

    #: What a wrapper put before the name of each weight.
    prefix: str
    #: An optimizer's state is by the weights' names, or else "numbered" or "flat".
    layout: str


class Details(TypedDict, total=False):
    """What the snippets of such a folder need to know."""

    #: Absent where its index could not be read.
    parts: list[Part]
    #: The watched scheduler's state, for a save that lacks it. Empty where that is not known.
    scheduler: dict[str, Any]


def recognise(path: str, implied: str) -> Description | None:
    if index := dcp_index.read(path):
        parts = _parts(index.entries)[:_MAX_PARTS]
        return Description(path, "torch-dcp", {"parts": parts} if parts else {})
    unfinished = os.path.isfile(os.path.join(path, f"__0_0{dcp_index.SUFFIX}"))
    return Description(path, "torch-dcp") if unfinished else None


def holds_weights(details: Details, name: str) -> bool:
    return any(part["role"] == "model" for part in _listed(details))


def restore(subject: Subject[Details]) -> list[str]:
    validated = (v for v, part in _named(subject).items() if part["key"] == subject.validated)
    return weights.restore(subject, _models(subject), next(validated, "")) + _doubt(subject)


def average(subject: Subject[Details]) -> list[str]:
    return weights.average(subject, _models(subject)) + _doubt(subject)


def resume(subject: Subject[Details]) -> list[str]:
    parts = _named(subject)
    models = [variable for variable, part in parts.items() if part["role"] == "model"]
    optimizers = [variable for variable, part in parts.items() if part["role"] == "optimizer"]
    if not (models and optimizers and all(part["key"] for part in parts.values())):
        raise subject.lacks_optimizer("save both results of get_state_dict(model, optimizer)")
    trained = [model for model in models if not _AVERAGED.search(model)] or models
    owners = {name: trained[min(n, len(trained) - 1)] for n, name in enumerate(optimizers)}
    before, entries, after = [], [], []
    for variable, part in parts.items():
        key = literal(f"{part['key']}.{part.get('prefix', '')}".strip("."))
        source, sink = f"{variable}.state_dict()", f"{variable}.load_state_dict(state[{key}])"
        if part["role"] == "model":
            source = f"helpers.get_model_state_dict({variable})"
            sink = f"helpers.set_model_state_dict({variable}, state[{key}])"
        elif part["role"] == "optimizer":
            pair = f"{owners[variable]}, {variable}"
            flat = f", {_FLAT}" if part.get("layout") == "flat" else ""
            by_name = f"helpers.get_optimizer_state_dict({pair}{flat})"
            if part.get("layout") == "numbered":
                before.append(f"{by_name}  # It gives the optimizer a state to load into.")
            else:
                source = by_name
                sink = f"helpers.set_optimizer_state_dict({pair}, state[{key}]{flat})"
        entries.append(f"    {key}: {source},")
        after.append(sink)
    needs, scheduler = _scheduler_apart(subject, parts)
    others = [literal(part["key"]) for part in _listed(subject.details) if part["role"] == "other"]
    return [
        *subject.header(
            [f"{', '.join([*parts, *needs])} (as in training, on every rank)"], RESUMES
        ),
        weights.IMPORT_DCP,
        "from torch.distributed.checkpoint import state_dict as helpers",
        "",
        *before,
        "state = {",
        *entries,
        "}",
        weights.TRUST,
        f"dcp.load(state, checkpoint_id={literal(subject.path)})",
        *after,
        *scheduler,
        *(comment(f"Also saved, and not loaded here: {', '.join(others)}") if others else []),
        *_doubt(subject),
        "",
        *subject.carry_on(),
    ]


def _scheduler_apart(
    subject: Subject[Details], parts: Mapping[str, Part]
) -> tuple[list[str], list[str]]:
    """The needs and the lines for a scheduler that the save lacks."""
    if any(part["role"] == "scheduler" for part in parts.values()):
        return [], []
    if not (state := subject.details.get("scheduler")):
        return [], ["# Not restored: a scheduler's state. If you use a scheduler, it starts over."]
    return ["scheduler"], [
        "# The save lacks the scheduler's state. This is what it was:",
        "scheduler.load_state_dict({",
        *(f"    {literal(key)}: {literal(value)}," for key, value in state.items()),
        "})",
    ]


def _doubt(subject: Subject[Details]) -> list[str]:
    guess = "# Its index was not read, so its keys are a guess. Change them to those of your save."
    return [] if "parts" in subject.details else [guess]


def _listed(details: Details) -> list[Part]:
    usual: list[Part] = [
        {"key": "model", "role": "model"},
        {"key": "optimizer", "role": "optimizer"},
    ]
    return details.get("parts", usual)


def _named(subject: Subject[Details]) -> dict[str, Part]:
    """By the variable that each is loaded into."""
    parts = [part for part in _listed(subject.details) if part["role"] != "other"]
    named: dict[str, Part] = {}
    for part in parts:
        alone = sum(other["role"] == part["role"] for other in parts) == 1
        variable = part["role"] if alone else identifier(part["key"])
        while variable in (*_OUR_VARIABLES.split(), *named):
            variable += "_"
        named[variable] = part
    return named


def _models(subject: Subject[Details]) -> dict[str, weights.Weights]:
    return {
        variable: {
            "kind": "dcp",
            "name": "",
            "prefix": f"{part['key']}.{part.get('prefix', '')}".removeprefix("."),
        }
        for variable, part in _named(subject).items()
        if part["role"] == "model"
    }


def _parts(entries: Mapping[Keys, bool], above: Keys = ()) -> list[Part]:
    """`entries` are those of the dict that `above` leads to, by the keys from there on."""
    key, names = ".".join(map(str, above)), {str(keys[0]) for keys in entries if keys}
    heads = {name.partition(".")[0] for name in names}
    if role := next((role for name, role in _ROLES.items() if name in heads), None):
        part = Part(key=key, role=role)
        states = [str(keys[1]) for keys in entries if keys[0] == "state" and len(keys) > 1]
        if role == "optimizer" and "param_groups" not in names:
            part["layout"] = "flat"
        elif role == "optimizer" and states and all(map(str.isdigit, states)):
            part["layout"] = "numbered"
        return [part]
    tensors = [str(keys[0]) for keys, is_tensor in entries.items() if is_tensor and len(keys) == 1]
    # A dict of tensors may as well hold metrics or random states.
    is_named_so = bool(tensors) and re.search("model|net|state_dict", key)
    if is_named_so or any("." in name or name in ("weight", "bias") for name in tensors):
        return [Part(key=key, role="model", prefix=weights.wrapping(tensors))]
    inner: dict[str | int, dict[Keys, bool]] = {}
    for keys, is_tensor in entries.items():
        if keys:
            inner.setdefault(keys[0], {})[keys[1:]] = is_tensor
    parts = [part for name, rest in inner.items() for part in _parts(rest, (*above, name))]
    if above and all(part["role"] == "other" for part in parts):
        return [Part(key=key, role="other")]
    return parts
