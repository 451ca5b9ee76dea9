"""Chooses the objects that a snippet loads from a checkpoint's files, and names them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tb_lr_plugin._checkpoints.formats.subject import File, Subject, call, identifier, literal
from tb_lr_plugin._checkpoints.formats.torch.files import Details, role_by_name

USUAL_KEYS = {
    "model": ["model", "state_dict", "model_state_dict", "net"],
    "optimizer": ["optimizer", "optimizer_state_dict", "optim"],
    "scheduler": ["scheduler", "scheduler_state_dict", "lr_scheduler"],
}
# An "average" is a validated entry that is no module's state, as those of EMA helpers are.
_ROLES = ("model", "average", "optimizer", "scheduler", "scaler")
_OUR_VARIABLES = (
    "torch safetensors json os fsspec tempfile fetched Path index shard own stored find "
    "checkpoint path paths states mean evaluate initial_epoch initial_step"
)


@dataclass(frozen=True)
class Loadable:
    """One object in a file, as a snippet finds it."""

    file: File[Details]
    role: str
    #: Python source that finds it in `checkpoint`.
    source: str = "checkpoint"
    #: What it is called if there are several in its role.
    name: str = ""
    variable: str = ""
    #: The object itself was pickled, not its state dict.
    whole: bool = False
    #: What a wrapper put before the name of each weight.
    prefix: str = ""
    checksum: int | None = None
    #: The snippet looks for it under the usual keys.
    guessed: bool = False
    #: The key of the file that it lies under.
    entry: str | int | None = None
    #: The metrics were measured on it.
    validated: bool = False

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
        if self.role == "average":
            return [f"{self.variable} (the object whose state_dict was saved)"]
        return [] if self.whole else [self.variable + bare]

    def load(self) -> list[str]:
        if self.whole:
            return [f"{self.variable} = {self.source}"]
        return call(f"{self.variable}.load_state_dict", [self.state])


def _is_bare(path: str) -> bool:
    """Whether its name says that it has weights and nothing else."""
    return path.endswith((".safetensors", ".index.json"))


def _is_unseen(file: File[Details]) -> bool:
    """Whether the snippet must find out what the file holds."""
    return "parts" not in file.details and not _is_bare(file.path)


def of_checkpoint(subject: Subject[Details]) -> list[Loadable]:
    """Everything in its own file, and what its other files add.

    Another file may be a part, as "optimizer.pt" is, or a second save, as "best.pt" is.
    """
    files = [File(subject.path, subject.details), *subject.companions]
    # Of two files with the same role, one that is there and was looked into is the better.
    files[1:] = sorted(files[1:], key=lambda file: (file.lost is not None, _is_unseen(file)))
    contents = [_of_file(file, alone=len(files) == 1) for file in files]
    chosen: list[Loadable] = []
    for parts in sorted(contents, key=lambda parts: all(p.role != "model" for p in parts)):
        known = {part.checksum for part in chosen if part.role == "model"}
        models = [part for part in parts if part.role == "model"]
        new = None not in known and any(p.checksum not in {None, *known} for p in models)
        several = sum(part.role == "model" for part in chosen) > 1
        if new or (several and not models):
            chosen += [p for p in parts if p.role != "model" or p.checksum not in known]
        else:
            # A file that is known to have the optimizer goes before one that might.
            sure = {part.role for part in parts if not part.guessed} - {"model"}
            chosen = [part for part in chosen if not (part.guessed and part.role in sure)]
            taken = {part.role for part in chosen}
            chosen += [part for part in parts if part.role not in taken]
    return _named(chosen)


def _of_file(file: File[Details], alone: bool) -> list[Loadable]:
    stem = re.split(r"[/\\]", file.path)[-1].partition(".")[0]
    stem = re.sub(r"[-_]?(epoch|step)?[-_=]?\d+$", "", stem) or stem
    validated = file.details.get("validated")
    if _is_bare(file.path):
        return [Loadable(file, "model", name=stem, validated=bool(validated))]
    if _is_unseen(file):
        if not alone and (role := role_by_name(stem)) != "model":
            return [Loadable(file, role, name=stem)] if role in _ROLES else []
        return [
            Loadable(
                file, role, f"find(checkpoint, {literal(USUAL_KEYS[role])})", stem, guessed=True
            )
            for role in ("model", "optimizer")
        ] + ([_entry(file, validated)] if validated else [])
    parts = []
    listed = [part for part in file.details["parts"] if part["role"] in _ROLES]
    for part in listed:
        keys, role = part["keys"], part["role"]
        name = re.sub(r"_state(_dict)?$", "", "_".join(map(str, keys)))
        if sum(other["role"] == role for other in listed) == 1:
            name = stem if role == "model" or len(listed) == 1 else f"{stem}_{role}"
        parts.append(
            Loadable(
                file,
                role,
                "checkpoint" + "".join(f"[{literal(key)}]" for key in keys),
                name,
                whole=part.get("whole", False),
                prefix=part.get("prefix", ""),
                checksum=part.get("checksum"),
                entry=keys[0] if keys else None,
                # A file that is one state dict has no other entry that could be meant.
                validated=bool(validated) and role == "model" and _leads_to(validated, keys),
            )
        )
    unloaded = validated in file.details.get("entries", []) and not any(p.validated for p in parts)
    return [*parts, _entry(file, validated)] if validated and unloaded else parts


def _leads_to(entry: str | None, keys: Sequence[str | int]) -> bool:
    return not keys or entry in (*keys, ".".join(map(str, keys)))


def _entry(file: File[Details], key: str) -> Loadable:
    return Loadable(file, "average", f"checkpoint[{literal(key)}]", key, entry=key, validated=True)


def _named(parts: Sequence[Loadable]) -> list[Loadable]:
    named: list[Loadable] = []
    for role in _ROLES:
        alike = [part for part in parts if part.role == role]
        for part in alike:
            variable = identifier(part.name) if len(alike) > 1 or role == "average" else role
            while variable in (*_OUR_VARIABLES.split(), *(other.variable for other in named)):
                variable += "_"
            named.append(replace(part, variable=variable))
    return named
