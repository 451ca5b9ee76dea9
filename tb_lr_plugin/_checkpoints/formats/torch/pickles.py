"""Reads the structure of a torch file. It imports nothing, runs no code and reads no tensor.

The training thread waits for it, so its time and memory are bounded whatever the file holds.
"""

import io
import os
import pickle
import pickletools
import re
import struct
import sys
import zipfile
from dataclasses import dataclass, field
from typing import IO, Any

from tb_lr_plugin._storage.files import open_shared

#: The largest pickle that is read, without its long strings and arrays: some 7,000 tensors.
_MAX_BYTES = 800_000
#: The longest pickle that is abridged, as the old format's always is: some 2,500 tensors.
_MAX_OPCODES = 75_000
#: A longer string is taken for data, such as a NumPy array's, and is skipped.
_LONG_BYTES = 1024
# An empty set takes a hundred times as much memory as its opcodes. Nothing else comes near that.
_MAX_SETS = 20_000

_LEGACY_STARTS = tuple(
    pickle.dumps(0x1950A86A20F9469CFC6C, protocol)
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1)
)
# A zip archive's first header: its mark, and the lengths of the name and padding that follow.
_ZIP_HEADER = struct.Struct("<4s22xHH")
_TAIL_BYTES = 1 << 16
# A pickle's last opcode, and the archive's next header.
_END_OF_MEMBER = re.compile(rb"\.PK(\x03\x04|\x07\x08)")

# By opcode: the length of its argument, or one of pickletools' negative constants.
_ARGUMENTS = {op.code.encode("latin1"): op.arg.n if op.arg else 0 for op in pickletools.opcodes}
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}

# What `torch.load(weights_only=True)` accepts in a new process.
_HARMLESS = re.compile(
    r"collections\.(OrderedDict|Counter)|_codecs\.encode|(__builtin__|builtins)\.(set|complex|bytearray)"
    r"|torch\.(\w+Storage|Size|Tensor|device|bool|(b?float|u?int|complex|qu?int)\d\w*|per_\w+)"
    r"|torch\._utils\._rebuild_\w+|torch\._tensor\._rebuild_from_type_v2"
    r"|torch\.nn\.parameter\.Parameter|torch\.serialization\._get_layout"
)
# What it accepts only in later releases than our floor.
_HARMLESS_SINCE_2_6 = re.compile(
    r"collections\.Counter|_codecs\..*|_*builtins?_*\..*|torch\.device"
)


class StandIn(dict[Any, Any]):
    """An inert substitute for any class or function in a pickle, and for what calling it gives."""

    #: Where the real one is, such as "torch.optim.sgd.SGD".
    origin = ""
    #: What the pickle would have set as the object's attributes.
    state: Any = None
    #: The first argument of the call. That of a tensor is the name of its data in the archive.
    source: Any = None

    def __init__(self, source: object = None, /, *arguments: object, **keywords: object) -> None:
        self.source = source

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __setstate__(self, state: object) -> None:
        self.state = state

    def extend(self, items: object) -> None:
        """Ignores the items that a pickle adds to a list-like object."""

    append = extend


@dataclass(frozen=True)
class FileStructure:
    """The structure of a torch file, read without tensors and with placeholders for objects."""

    content: Any = None
    weights_only: bool = False
    #: Classes and functions of the training script itself.
    own_names: list[str] = field(default_factory=list)
    #: A TorchScript archive, which `torch.load` is not for.
    script: bool = False
    #: The pickle is past the limits, so nothing is known of its content.
    too_large: bool = False
    #: By the name of a tensor's data: the checksum that the archive has of it.
    checksums: dict[str, int] = field(default_factory=dict)
    #: By the name of a tensor's data: its class, such as "torch.HalfStorage".
    storages: dict[str, str] = field(default_factory=dict)


class _TooLargeError(Exception):
    """A pickle has too many bytes or opcodes to be inspected quickly."""


class InertUnpickler(pickle.Unpickler):
    """An unpickler that imports and runs nothing: it makes a placeholder for every object."""

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BufferedReader(io.BytesIO(data)), encoding="latin1")
        self.origins: dict[str, type] = {}
        self.storages: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> type:
        """Returns a `StandIn` class in place of the named one, which is never imported."""
        origin = f"{module}.{name}"
        if origin not in self.origins:
            self.origins[origin] = type("StandIn", (StandIn,), {"origin": origin})
        return self.origins[origin]

    def persistent_load(self, reference: Any) -> Any:
        """Returns the name of a tensor's data in place of the data, and notes its class."""
        # The old format refers to a module's class in this way, and both refer to tensors' data.
        if reference[0] == "module":
            return reference[1]
        self.storages[reference[2]] = getattr(reference[1], "origin", "")
        return reference[2]


def structure_of(path: str) -> FileStructure | None:
    """Returns a torch file's structure without its tensors; None if it is no torch file."""
    with open_shared(path, "rb") as file:
        head = file.read(1024)
        if head.startswith(_LEGACY_STARTS):
            file.seek(0)
            for _ in ("mark", "version", "platform"):
                _abridged(file)
            return _read(file, zipped=False)
        if not head.startswith(b"PK\x03\x04"):
            return None
        # The archive's own list of members is left alone for now: another program's may be huge.
        _, name_length, padding = _ZIP_HEADER.unpack_from(head)
        file.seek(max(os.fstat(file.fileno()).st_size - _TAIL_BYTES, 0))
        if b"/constants.pkl" in file.read():
            return FileStructure(script=True)
        file.seek(_ZIP_HEADER.size)
        if not file.read(name_length).endswith(b"/data.pkl"):
            return None
        file.seek(padding, os.SEEK_CUR)
        return _read(file, zipped=True)


def _read(file: IO[bytes], zipped: bool) -> FileStructure:
    """Unpickles a torch file's structure from the current position, with placeholders for objects.

    It also tells whether `weights_only` would accept the file. `zipped` says that it is a zip
    archive.
    """
    start = file.tell()
    data = file.read(_MAX_BYTES)
    usual_protocol = data.startswith(pickle.PROTO + b"\x02")
    whole = zipped and _END_OF_MEMBER.search(data)
    if not whole or data.count(pickle.EMPTY_SET + pickle.MEMOIZE) > _MAX_SETS:
        file.seek(start)
        try:
            data = _abridged(file)
        except _TooLargeError:
            return FileStructure(too_large=True)
    reader = InertUnpickler(data)
    content = reader.load()
    # torch 2.16 refuses any file of the old format under `weights_only`.
    harmless = zipped and usual_protocol and all(map(_is_harmless, reader.origins))
    own = [name.split(".")[1] for name in reader.origins if name.startswith("__main__.")]
    checksums = _checksums(file) if zipped else {}
    return FileStructure(content, harmless, own, checksums=checksums, storages=reader.storages)


def _checksums(file: IO[bytes]) -> dict[str, int]:
    """Returns the CRC that a zip archive has of each member, by the member's base name."""
    with zipfile.ZipFile(file) as archive:
        return {info.filename.rpartition("/")[2]: info.CRC for info in archive.infolist()}


def _abridged(file: IO[bytes]) -> bytes:
    """Reads the next pickle, and returns it with long strings and bytes left empty."""
    kept, read = bytearray(), file.read
    for _ in range(_MAX_OPCODES):
        opcode = read(1)
        length = _ARGUMENTS[opcode]
        if length >= 0:
            argument = read(length)
        elif length == pickletools.UP_TO_NEWLINE:
            lines = 2 if opcode in (pickle.GLOBAL, pickle.INST) else 1
            argument = b"".join(file.readline(_MAX_BYTES) for _ in range(lines))
        else:
            argument = read(_LENGTH_BYTES[length])
            length = int.from_bytes(argument, "little")
            if length > _LONG_BYTES:
                file.seek(length, os.SEEK_CUR)
                argument = bytes(len(argument))
            else:
                argument += read(length)
        if opcode != pickle.FRAME:  # Frames are optional, and their lengths would be wrong.
            kept += opcode + argument
        if opcode == pickle.STOP:
            return bytes(kept)
        if len(kept) > _MAX_BYTES:
            break
    raise _TooLargeError


def _is_harmless(origin: str) -> bool:
    """Whether `torch.load(weights_only=True)` accepts the class or function of this dotted name.

    It goes by the version of torch that is imported, if one is.
    """
    # That torch saved the file, and is the likeliest to load it. Its version compares as a number.
    old = "torch" in sys.modules and sys.modules["torch"].__version__ < "2.6"
    return bool(_HARMLESS.fullmatch(origin)) and not (old and _HARMLESS_SINCE_2_6.fullmatch(origin))
