"""Chooses the parts that a snippet loads from a checkpoint of one or several torch files."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from tb_lr_plugin._checkpoints.formats.subject import SavedFile, Subject, literal
from tb_lr_plugin._checkpoints.formats.torch import roles
from tb_lr_plugin._checkpoints.formats.torch.files import LoadingDetails, TorchDetails, listed_parts
from tb_lr_plugin._checkpoints.formats.torch.parts import Part, PartSource, SourceKind
from tb_lr_plugin._checkpoints.formats.torch.roles import Role
from tb_lr_plugin._storage.paths import base_name

_ROLES: dict[str, Role] = {role: role for role in get_args(Role)}
_UNSEEN = "The file could not be looked into, so the code tries the usual keys."


def of_checkpoint(subject: Subject[TorchDetails]) -> list[Part]:
    """Returns the models, optimizers and other objects to load from a checkpoint's torch files.

    Each object is taken once. Another file of the same step may add one, as "optimizer.pt" does, or
    be a second save of the same ones, as "best.pt" is.
    """
    # Of two files with the same role, one that is there and was looked into is the better.
    others = sorted(subject.companions, key=lambda f: (bool(f.lost), "parts" not in f.details))
    files = [SavedFile(subject.path, subject.details), *others]
    contents = [_of_file(file, alone=not others) for file in files]
    chosen: list[Part] = []
    for parts in sorted(contents, key=lambda parts: not _models(parts)):
        known = _models(chosen)
        new = [model for model in _models(parts) if _is_another(model, known)]
        if new or (len(known) > 1 and not _models(parts)):
            chosen += [part for part in parts if part.role != "model" or part in new]
        else:
            # A file that is known to have the optimizer goes before one that might.
            sure = {part.role for part in parts if part.keys is not None} - {"model"}
            chosen = [part for part in chosen if part.keys is not None or part.role not in sure]
            taken = {part.role for part in chosen}
            chosen += [part for part in parts if part.role not in taken]
    return chosen


def source_of(path: str, details: LoadingDetails, member: str = "") -> PartSource:
    """Returns a record of how to read a torch file: as a pickle, TorchScript, safetensors or index.

    The file is at `path`, or at `member` in that folder.
    """
    name = member or path
    kind: SourceKind = "script" if details.get("script") else "pickle"
    if name.endswith((".safetensors", ".index.json")):
        kind = "index" if name.endswith(".json") else "safetensors"
    classes = tuple(details.get("classes", []))
    return PartSource(path, kind, member, weights_only=details.get("weights_only"), classes=classes)


def _models(parts: Sequence[Part]) -> list[Part]:
    """Returns those of the parts that are models."""
    return [part for part in parts if part.role == "model"]


def _is_another(model: Part, known: Sequence[Part]) -> bool:
    """Whether a model differs from all known ones: by its bytes or, failing that, by its name."""

    def differs(other: Part) -> bool:
        if model.checksum is not None and other.checksum is not None:
            return model.checksum != other.checksum
        if roles.names_an_average(model.name) != roles.names_an_average(other.name):
            return True
        return model.name != other.name and {model.name, other.name}.isdisjoint(["", "model"])

    return not known or (model.doubt is None and all(map(differs, known)))


def _of_file(file: SavedFile[TorchDetails], alone: bool) -> list[Part]:
    """Returns the models, optimizers and so on in one torch file, with the validated one marked.

    They are guessed from the file's name if it was never inspected. `alone` says that the
    checkpoint has no other files.
    """
    entries = tuple(file.details.get("entries", []))
    source = replace(source_of(file.path, file.details), entries=entries, lost=file.lost)
    subject, validated = roles.subject_of(base_name(file.path)), file.details.get("validated")
    if "parts" in file.details:
        parts = _seen(file.details, source, subject)
    elif not alone and (role := roles.role_by_name(base_name(file.path))) != "model":
        return [Part(source, _ROLES[role], name=subject)] if role in _ROLES else []
    elif source.kind != "pickle":
        parts = [Part(source, "model", name=subject)]
    else:
        model = Part(source, "model", None, subject, doubt=_UNSEEN)
        parts = [model, Part(source, "optimizer", None, subject)]
    if not validated:
        return parts
    parts = [replace(part, validated=_is_entry(part, validated)) for part in parts]
    may_have_it = validated in entries or "parts" not in file.details
    if may_have_it and not any(part.validated for part in parts):
        parts.append(Part(source, "average", (validated,), validated, validated=True))
    return parts


def _seen(details: TorchDetails, source: PartSource, subject: str) -> list[Part]:
    """Turns the logged metadata on a torch file's models, optimizers and so on into named `Part`s.

    `subject` is the telling word of the file's name, such as "generator", which may name them.
    """
    listed = [stored for stored in listed_parts(details) if stored["role"] in _ROLES]
    parts = []
    for stored in listed:
        keys, role = tuple(stored["keys"]), _ROLES[stored["role"]]
        name = "_".join(filter(None, (roles.subject_of(str(key)) for key in keys)))
        if any(isinstance(key, int) for key in keys):
            name = "_".join(map(str, keys))
        if sum(other["role"] == role for other in listed) == 1:
            name = subject if role == "model" or len(listed) == 1 else f"{subject}_{role}"
        doubt = (
            f"It is not certain that the entry {literal(keys[-1])} is the model. "
            "If it is not, change that key below."
            if stored.get("unsure") and keys
            else None
        )
        parts.append(
            Part(
                source,
                role,
                keys,
                name.removeprefix("_"),
                whole=stored.get("whole", False),
                prefix=stored.get("prefix", ""),
                strays=tuple(stored.get("strays", [])),
                adapter=stored.get("adapter", False),
                half=stored.get("half"),
                checksum=stored.get("checksum"),
                doubt=doubt,
            )
        )
    return parts


def _is_entry(part: Part, entry: str) -> bool:
    """Whether `part` is a model that is stored under the key `entry`, or is the whole file."""
    if part.role != "model" or part.keys is None:
        return False
    return not part.keys or entry in (*part.keys, ".".join(map(str, part.keys)))
