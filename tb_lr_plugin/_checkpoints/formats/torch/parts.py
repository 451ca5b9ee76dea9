"""What a torch checkpoint holds, whichever format it has: parts, each with a role and a source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from tb_lr_plugin._checkpoints.formats.subject import literal, unused_identifier
from tb_lr_plugin._checkpoints.formats.torch.roles import USUAL_KEYS, Role

#: How a source is read. An "index" lists shards. "dcp" is `torch.distributed.checkpoint`, read
#: into one process or on every rank, and "zero3" is DeepSpeed's third stage.
SourceKind = Literal["pickle", "script", "safetensors", "index", "dcp", "dcp-on-ranks", "zero3"]

_OUR_VARIABLES = (
    "torch safetensors json os fsspec tempfile fetched Path index shard own stored find copy dcp "
    "peft helpers checkpoint path paths states mean evaluate initial_epoch initial_step"
).split()


@dataclass(frozen=True)
class PartSource:
    """A checkpoint's file or folder, with how the generated loading code must read it."""

    #: The checkpoint's path.
    path: str
    kind: SourceKind
    #: The source's place within that path, if that is a folder.
    member: str = ""
    #: The folder's file "latest" names the member, as DeepSpeed's does.
    by_latest: bool = False
    #: Whether `torch.load(weights_only=True)` accepts it. None where that is not known.
    weights_only: bool | None = True
    #: Classes and functions of the training script itself, which a pickle cannot import.
    classes: tuple[str, ...] = ()
    #: The keys of the saved dict, by which a snippet names what it does not load.
    entries: tuple[str, ...] = ()
    #: A sentence on why it cannot be read.
    lost: str | None = None


@dataclass(frozen=True)
class Part:
    """One object in a checkpoint, such as a model or an optimizer."""

    source: PartSource
    role: Role
    #: The keys and indices that lead to it in `checkpoint`. None if a snippet must search for it.
    keys: tuple[str | int, ...] | None = ()
    #: What it is called if there are several in its role. `with_variables` makes it a variable.
    name: str = ""
    #: A remark on the object that the user must provide, such as "the LightningModule".
    remark: str = ""
    #: The object itself was pickled, not its state dict.
    whole: bool = False
    #: Though it was pickled whole, only its state is taken, into the user's own object.
    into_own: bool = False
    #: What a wrapper put before the name of each weight.
    prefix: str = ""
    #: Entries among its weights that are no weights, such as "epoch".
    strays: tuple[str, ...] = ()
    #: It is a PEFT adapter, without the base model.
    adapter: bool = False
    #: "float16" or "bfloat16", where its weights are stored as that.
    half: str | None = None
    #: How a sharded optimizer's state is stored: by the weights' names, "numbered" or "flat".
    layout: str = ""
    #: Equal for a model that was saved to two files, such as "last.pt" and "best.pt".
    checksum: int | None = None
    #: A sentence on why it may not be what its role says.
    doubt: str | None = None
    #: The metrics were measured on it.
    validated: bool = False

    @property
    def stored(self) -> str:
        """A Python expression for this object in the loaded file, such as `checkpoint["model"]`."""
        if self.keys is None:
            return f"find(checkpoint, {literal(USUAL_KEYS[self.role])})"
        return "checkpoint" + "".join(f"[{literal(key)}]" for key in self.keys)

    @property
    def state(self) -> str:
        """A Python expression for this object's state dict, ready for `load_state_dict`.

        It removes a wrapper's prefix such as "module.", and entries that are no weights.
        """
        if self.whole:
            return f"{self.stored}.state_dict()"
        if not (self.prefix or self.strays):
            return self.stored
        key = f"k.removeprefix({literal(self.prefix)})" if self.prefix else "k"
        only = f" if k not in {literal(self.strays)}" if self.strays else ""
        return f"{{{key}: v for k, v in {self.stored}.items(){only}}}"


def with_variables(parts: Sequence[Part]) -> list[Part]:
    """Sorts a checkpoint's objects, models first, and gives each a unique Python variable name."""
    named: list[Part] = []
    for role in get_args(Role):
        alike = [part for part in parts if part.role == role]
        for part in alike:
            keeps_name = part.name and (len(alike) > 1 or role == "average")
            taken = [*_OUR_VARIABLES, *(other.name for other in named)]
            variable = unused_identifier(part.name if keeps_name else role, taken)
            named.append(replace(part, name=variable))
    return named


def by_source(parts: Sequence[Part]) -> dict[PartSource, list[Part]]:
    """Groups the parts by the file or folder that they are read from."""
    grouped: dict[PartSource, list[Part]] = {}
    for part in parts:
        grouped.setdefault(part.source, []).append(part)
    return grouped
