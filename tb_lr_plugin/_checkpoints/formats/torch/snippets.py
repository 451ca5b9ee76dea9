"""Snippets for what `torch.save` wrote: a state dict, a dict of several, or a whole module."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tb_lr_plugin._checkpoints.formats.subject import (
    AVERAGES,
    COMPARE,
    RESTORES,
    RESUMES,
    File,
    SnippetError,
    Subject,
    call,
    comment,
    identifier,
    literal,
)
from tb_lr_plugin._checkpoints.formats.torch.files import Details, Loading
from tb_lr_plugin._checkpoints.formats.torch.parts import USUAL_KEYS, Loadable, of_checkpoint

TRUST = "# The file holds Python objects, whose code runs on loading. Load only a file you trust."

_NO_OPTIMIZER = "The file lacks the state of the optimizer. Use the restore snippet."
_AVERAGED = re.compile(r"(^|_)(ema|swa|avg|averaged?)($|_)", re.I)

_FIND = """\

def find(saved, keys):
    if isinstance(saved, dict):
        saved = next((saved[key] for key in keys if key in saved), saved)
    return saved.state_dict() if hasattr(saved, "state_dict") else saved

"""


def restore(subject: Subject[Details]) -> list[str]:
    models = [part for part in _models(subject) if not part.file.lost]
    averages = [p for p in of_checkpoint(subject) if p.role == "average" and not p.file.lost]
    parts = [*models, *averages]
    scored = " and ".join(part.variable for part in parts if part.validated)
    return [
        *subject.header(_needs(parts), RESTORES, scored),
        *([] if subject.validated else _which_was_validated(subject, models)),
        *_preamble(parts),
        *_load_all(parts),
        *(f"{part.variable}.eval()" for part in models),
    ]


def resume(subject: Subject[Details]) -> list[str]:
    parts = of_checkpoint(subject)
    _models(subject)
    if all(part.role != "optimizer" for part in parts):
        raise subject.lacks_optimizer(
            'save {"model": model.state_dict(), "optimizer": optimizer.state_dict()}'
        )
    if lost := next((part.file.lost for part in parts if part.file.lost), None):
        raise SnippetError(f"{lost} Training cannot carry on exactly, so use the restore snippet.")
    # The user's optimizer holds the weights of the user's model, not of an unpickled one, and so
    # does an optimizer that was pickled apart.
    if len(_files(parts)) > 1 or not all(part.whole for part in parts if part.role != "scaler"):
        parts = [
            replace(p, source=p.state, whole=False, prefix="") if p.whole else p for p in parts
        ]
    needs, lines = _needs(parts), _load_all(parts)
    if all(part.role != "scheduler" for part in parts):
        need, more = _scheduler_apart(subject, parts)
        needs, lines = needs + need, lines + more
    return [
        *subject.header(needs, RESUMES),
        *_preamble(parts),
        *lines,
        *_left_in_file(parts),
        "",
        *subject.carry_on(),
    ]


def average(subject: Subject[Details]) -> list[str]:
    models = _models(subject)
    lines = [
        *subject.header([*_needs(models), "evaluate (takes no arguments)"], AVERAGES),
        *_preamble(models),
        *subject.path_list(),
    ]
    for part in models:
        lines += collect(_read(part, "path"), part.state)
        lines += [*(part.load() if part.whole else []), f"{part.variable}.load_state_dict(mean)"]
        lines.append(f"{part.variable}.eval()")
    return [*lines, "", COMPARE, "print(evaluate())"]


def collect(loading: Sequence[str], state: str) -> list[str]:
    """Sets `mean` to the average of `state` over `paths`. Counters keep their last value."""
    return [
        "states = []",
        "for path in paths:",
        *(f"    {line}" for line in loading),
        f"    states.append({state})",
        "mean = {",
        "    name: sum(state[name].double() for state in states) / len(states)",
        "    if torch.is_tensor(last) and last.is_floating_point() else last",
        "    for name, last in states[-1].items()",
        "}",
    ]


def load(details: Loading, path: str) -> list[str]:
    """Sets `checkpoint`."""
    if details.get("script"):
        return call("checkpoint = torch.jit.load", [path, 'map_location="cpu"'])
    safe = details.get("weights_only", True)
    caution = [] if safe else [TRUST]
    if "weights_only" not in details:
        caution = ["# If this refuses a file that you trust, set weights_only=False."]
    arguments = [path, 'map_location="cpu"', f"weights_only={safe}"]
    return [*caution, *call("checkpoint = torch.load", arguments)]


def classes(details: Loading) -> list[str]:
    """Those of the training script itself, which a pickle cannot import."""
    return [identifier(name) for name in details.get("classes", [])]


def _models(subject: Subject[Details]) -> list[Loadable]:
    if models := [part for part in of_checkpoint(subject) if part.role == "model"]:
        return models
    raise SnippetError(f"{subject.path} holds neither a module nor a module's state dict.")


def _which_was_validated(subject: Subject[Details], models: Sequence[Loadable]) -> list[str]:
    names = [part.variable for part in models]
    if subject.value is None or len(names) < 2 or not any(map(_AVERAGED.search, names)):
        return []
    return comment(
        f"The log does not say which of {' and '.join(names)} gave that score. "
        "Pass validated= to log_checkpoint to record it."
    )


def _left_in_file(parts: Sequence[Loadable]) -> list[str]:
    """Names what the user saved and we know no use for, such as a random state."""
    left = [
        literal(entry)
        for file in _files(parts)
        for entry in file.details.get("entries", [])
        if not any(part.entry == entry for part in parts if part.file.path == file.path)
    ]
    return comment(f"Also saved, and not loaded here: {', '.join(left)}") if left else []


def _files(parts: Sequence[Loadable]) -> list[File[Details]]:
    return list({part.file.path: part.file for part in parts}.values())


def _needs(parts: Sequence[Loadable]) -> list[str]:
    own = dict.fromkeys(name for file in _files(parts) for name in classes(file.details))
    return [*(need for part in parts for need in part.needs), *own]


def _preamble(parts: Sequence[Loadable]) -> list[str]:
    paths = [part.file.path for part in parts]
    lines = []
    if any(path.endswith(".index.json") for path in paths):
        lines += ["import json", "from pathlib import Path", ""]
    if any(map(_is_safetensors, paths)):
        lines.append("import safetensors.torch")
    lines += ["import torch", ""]
    return lines + (_FIND.split("\n") if any(part.guessed for part in parts) else [])


def _is_safetensors(path: str) -> bool:
    return path.removesuffix(".index.json").endswith(".safetensors")


def _load_all(parts: Sequence[Loadable]) -> list[str]:
    lines = []
    for file in _files(parts):
        own = [part for part in parts if part.file.path == file.path]
        lines += _read(own[0], literal(file.path))
        for part in own:
            if part.guessed and part.role == "optimizer":
                lines += [
                    f'if "param_groups" not in {part.source}:',
                    f"    raise ValueError({literal(_NO_OPTIMIZER)})",
                ]
            lines += part.load()
    return lines


def _read(part: Loadable, path: str) -> list[str]:
    """Sets `checkpoint` from `path`, which is source for the part's file or one like it."""
    safetensors = _is_safetensors(part.file.path)
    if part.file.path.endswith(".index.json"):
        shard = 'torch.load(index.parent / shard, map_location="cpu", weights_only=True)'
        if safetensors:
            shard = "safetensors.torch.load_file(index.parent / shard)"
        lines = [
            f"index = Path({path})",
            "checkpoint = {}",
            'for shard in set(json.loads(index.read_text())["weight_map"].values()):',
            *call("checkpoint.update", [shard], indent="    "),
        ]
    elif safetensors:
        lines = call("checkpoint = safetensors.torch.load_file", [path])
    else:
        return load(part.file.details, path)
    return [
        *lines,
        "# Tied weights are stored under only one of their names.",
        f"own = {{k: v.data_ptr() for k, v in {part.variable}.state_dict().items()}}",
        "stored = {own.get(k): v for k, v in checkpoint.items()}",
        "checkpoint = {k: stored[at] for k, at in own.items() if at in stored} | checkpoint",
    ]


def _scheduler_apart(
    subject: Subject[Details], parts: Sequence[Loadable]
) -> tuple[list[str], list[str]]:
    """The needs and the lines of a resume whose files are not known to have the scheduler."""
    if any(part.guessed and part.role == "optimizer" for part in parts):
        return ["scheduler (if the file has one)"], [
            f"for key in {literal(USUAL_KEYS['scheduler'])}:",
            "    if key in checkpoint:",
            "        scheduler.load_state_dict(find(checkpoint, [key]))",
        ]
    if "scheduler" not in subject.details:
        return [], ["# The file has no scheduler's state. If you use a scheduler, it starts over."]
    if not (state := subject.details["scheduler"]):
        return [], ["# The file lacks the scheduler's state, so the schedule starts over."]
    return ["scheduler"], [
        "# The file lacks the scheduler's state. This is what it was:",
        "scheduler.load_state_dict({",
        *(f"    {literal(key)}: {literal(value)}," for key, value in state.items()),
        "})",
    ]
