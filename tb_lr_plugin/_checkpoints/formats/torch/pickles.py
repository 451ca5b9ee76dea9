"""Outlines what `torch.save` wrote. It imports nothing, runs no code and reads no tensor."""

import pickle
import re
import zipfile
from dataclasses import dataclass
from typing import IO, Any

_LEGACY_START = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)

# What `torch.load(weights_only=True)` accepts in a new process.
_HARMLESS = re.compile(
    r"collections\.(OrderedDict|Counter)|_codecs\.encode|(__builtin__|builtins)\.(set|complex|bytearray)"
    r"|torch\.(\w+Storage|Size|Tensor|device|bool|(b?float|u?int|complex|qu?int)\d\w*|per_\w+)"
    r"|torch\._utils\._rebuild_\w+|torch\._tensor\._rebuild_from_type_v2"
    r"|torch\.nn\.parameter\.Parameter|torch\.serialization\._get_layout"
)


class StandIn(dict[Any, Any]):
    """Takes the place of every class and function, and of what calling one would give."""

    #: Where the real one is, such as "torch.optim.sgd.SGD".
    origin = ""
    #: What the pickle would have set as the object's attributes.
    state: Any = None

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def extend(self, items: Any) -> None:
        pass

    append = extend


@dataclass(frozen=True)
class Outline:
    content: Any
    weights_only: bool
    #: Classes and functions of the training script itself.
    own_names: list[str]
    #: A TorchScript archive, which `torch.load` is not for.
    script: bool = False


class _Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.origins: dict[str, type] = {}

    def find_class(self, module: str, name: str) -> type:
        origin = f"{module}.{name}"
        if origin not in self.origins:
            self.origins[origin] = type("StandIn", (StandIn,), {"origin": origin})
        return self.origins[origin]

    def persistent_load(self, reference: Any) -> Any:
        # The old format refers to a module's class in this way, and both refer to tensors' data.
        return reference[1] if reference[0] == "module" else None


def outline(path: str) -> Outline:
    """Raises if `torch.save` did not write the file."""
    with open(path, "rb") as file:
        if file.read(len(_LEGACY_START)) == _LEGACY_START:
            for _ in ("version", "platform"):
                _Reader(file).load()
            return _read(file)
        with zipfile.ZipFile(file) as archive:
            members = {name.partition("/")[2]: name for name in archive.namelist()}
            if "constants.pkl" in members:
                return Outline(None, False, [], script=True)
            with archive.open(members["data.pkl"]) as data:
                return _read(data)


def _read(file: IO[bytes]) -> Outline:
    start = file.tell()
    usual_protocol = file.read(2) == pickle.PROTO + b"\x02"
    file.seek(start)
    reader = _Reader(file)
    content = reader.load()
    own = [name.split(".")[1] for name in reader.origins if name.startswith("__main__.")]
    return Outline(content, usual_protocol and all(map(_HARMLESS.fullmatch, reader.origins)), own)
