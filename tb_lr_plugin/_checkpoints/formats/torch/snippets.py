"""Snippets for what `torch.save` wrote: a state dict, a dict of several, or a whole module."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tb_lr_plugin._checkpoints.formats.subject import (
    AVERAGES,
    COMPARE,
    RESTORES,
    RESUMES,
    SnippetError,
    Subject,
    call,
    identifier,
    literal,
)
from tb_lr_plugin._checkpoints.formats.torch.files import Details, Loading

TRUST = "# The file holds Python objects, whose code runs on loading. Load only a file you trust."

_USUAL_KEYS = {
    "model": ["model", "state_dict", "model_state_dict", "net"],
    "optimizer": ["optimizer", "optimizer_state_dict", "optim"],
    "scheduler": ["scheduler", "scheduler_state_dict", "lr_scheduler"],
}
_ROLES = ("model", "optimizer", "scheduler", "scaler")
_OUR_VARIABLES = ("torch", "checkpoint", "path", "paths", "states", "mean", "evaluate")


@dataclass(frozen=True)
class _Part:
    """One object in the file."""

    role: str
    variable: str
    #: Python source that finds it in `checkpoint`.
    source: str
    #: The object itself was pickled, not its state dict.
    whole: bool = False
    #: What a wrapper put before the name of each weight.
    prefix: str = ""

    @property
    def state(self) -> str:
        if self.whole:
            return f"{self.source}.state_dict()"
        if not self.prefix:
            return self.source
        return f"{{k.removeprefix({literal(self.prefix)}): v for k, v in {self.source}.items()}}"

    @property
    def needs(self) -> list[str]:
        bare = " (without DDP or torch.compile around it)" if self.prefix else ""
        return [] if self.whole else [self.variable + bare]

    def load(self) -> list[str]:
        if self.whole:
            return [f"{self.variable} = {self.source}"]
        return call(f"{self.variable}.load_state_dict", [self.state])


def restore(subject: Subject[Details]) -> list[str]:
    models = _models(subject)
    return [
        *subject.header(_needs(subject, models), RESTORES),
        *_imports(subject),
        *_load(subject, literal(subject.path)),
        *(line for part in models for line in part.load()),
        *(f"{part.variable}.eval()" for part in models),
    ]


def resume(subject: Subject[Details]) -> list[str]:
    parts = _parts(subject)
    if not {"model", "optimizer"} <= {part.role for part in parts}:
        raise SnippetError(
            f"{subject.path} lacks the optimizer's state or the model's, so training cannot carry "
            "on exactly. Use the restore snippet, and from now on save "
            '{"model": model.state_dict(), "optimizer": optimizer.state_dict()}.'
        )
    if not all(part.whole for part in parts if part.role != "scaler"):
        # The user's optimizer holds the weights of the user's model, not of an unpickled one.
        parts = [_Part(p.role, p.variable, p.state) if p.whole else p for p in parts]
    needs, extra = _needs(subject, parts), []
    if "parts" not in subject.details:
        needs.append("scheduler (if the file has one)")
        extra = [
            f"for key in {literal(_USUAL_KEYS['scheduler'])}:",
            "    if key in checkpoint:",
            "        scheduler.load_state_dict(checkpoint[key])",
        ]
    elif "scheduler" in subject.details and all(part.role != "scheduler" for part in parts):
        extra = ["# The file lacks the scheduler's state, so the schedule starts over."]
        if state := subject.details.get("scheduler", {}):
            needs.append("scheduler")
            extra = [
                "# The file lacks the scheduler's state. This is what it was:",
                "scheduler.load_state_dict({",
                *(f"    {literal(key)}: {literal(value)}," for key, value in state.items()),
                "})",
            ]
    return [
        *subject.header(needs, RESUMES),
        *_imports(subject),
        *_load(subject, literal(subject.path)),
        *(line for part in parts for line in part.load()),
        *extra,
        "",
        subject.initial_epoch(),
        "# Now train as before, with: for epoch in range(initial_epoch + 1, epochs + 1)",
    ]


def average(subject: Subject[Details]) -> list[str]:
    models = _models(subject)
    lines = [
        *subject.header([*_needs(subject, models), "evaluate (takes no arguments)"], AVERAGES),
        *_imports(subject),
        *subject.path_list(),
    ]
    for part in models:
        lines += collect(_load(subject, "path"), part.state)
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


def _load(subject: Subject[Details], path: str) -> list[str]:
    """Sets `checkpoint`."""
    if subject.path.endswith(".safetensors"):
        return call("checkpoint = safetensors.torch.load_file", [path])
    return load(subject.details, path)


def load(details: Loading, path: str) -> list[str]:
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


def _imports(subject: Subject[Details]) -> list[str]:
    safetensors = ["import safetensors.torch"] if subject.path.endswith(".safetensors") else []
    return [*safetensors, "import torch", ""]


def _needs(subject: Subject[Details], parts: Sequence[_Part]) -> list[str]:
    return [*(need for part in parts for need in part.needs), *classes(subject.details)]


def _models(subject: Subject[Details]) -> list[_Part]:
    if models := [part for part in _parts(subject) if part.role == "model"]:
        return models
    raise SnippetError(f"{subject.path} holds neither a module nor a module's state dict.")


def _parts(subject: Subject[Details]) -> list[_Part]:
    if subject.path.endswith(".safetensors"):
        return [_Part("model", "model", "checkpoint")]
    if "parts" not in subject.details:
        # Nobody looked into the file, so the snippet does.
        find = "next((checkpoint[k] for k in {} if k in checkpoint), checkpoint)"
        return [_Part(role, role, find.format(literal(_USUAL_KEYS[role]))) for role in _ROLES[:2]]

    listed = subject.details["parts"]
    parts: list[_Part] = []
    for role in _ROLES:
        alike = [part for part in listed if part.get("role") == role]
        for part in alike:
            keys = part["keys"] if isinstance(part.get("keys"), list) else []
            name = role
            if len(alike) > 1:
                name = identifier(re.sub(r"_state(_dict)?$", "", "_".join(map(str, keys))))
            while name in (*_OUR_VARIABLES, *(other.variable for other in parts)):
                name += "_"
            source = "checkpoint" + "".join(f"[{literal(key)}]" for key in keys)
            whole, prefix = bool(part.get("whole")), str(part.get("prefix", ""))
            parts.append(_Part(role, name, source, whole, prefix))
    return parts
