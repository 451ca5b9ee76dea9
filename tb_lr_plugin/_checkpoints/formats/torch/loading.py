"""The lines of a torch snippet that read each kind of source, and that load a part from it."""

from collections.abc import Sequence

from tb_lr_plugin._checkpoints.formats.subject import call, literal
from tb_lr_plugin._checkpoints.formats.torch.parts import Part, PartSource
from tb_lr_plugin._checkpoints.formats.torch.roles import names_an_average

TRUST = "# Loading it this way can run code that is in it. Load only a checkpoint you trust."

_ON_CPU = 'map_location="cpu"'
_FLAT = "options=helpers.StateDictOptions(flatten_optimizer_state_dict=True)"
_IMPORT_DCP = "import torch.distributed.checkpoint as dcp"
_IMPORTS = {
    "safetensors": ["import safetensors.torch"],
    "dcp": [_IMPORT_DCP],
    "dcp-on-ranks": [_IMPORT_DCP, "from torch.distributed.checkpoint import state_dict as helpers"],
    "zero3": ["from deepspeed.utils import zero_to_fp32"],
}
_FIND = """\

def find(saved, keys):
    if isinstance(saved, dict):
        saved = next((saved[key] for key in keys if key in saved), saved)
    return saved.state_dict() if hasattr(saved, "state_dict") else saved

"""


def preamble(parts: Sequence[Part], standard: Sequence[str] = ()) -> list[str]:
    """Returns the import lines, and any helper function, of the code that loads these objects.

    `standard` has further import lines, of the standard library.
    """
    sources = [part.source for part in parts]
    first, imports = list(standard), {"import torch"}
    if any(source.kind == "index" for source in sources):
        first += ["import json", "from pathlib import Path"]
    if any(part.adapter for part in parts):
        imports.add("import peft")
    for source in sources:
        imports.update(_IMPORTS.get("safetensors" if _is_safetensors(source) else source.kind, []))
    lines = [*first, ""] if first else []
    lines += [*sorted(imports, key=lambda line: (line.startswith("from"), line)), ""]
    return lines + (_FIND.split("\n") if any(part.keys is None for part in parts) else [])


def read(parts: Sequence[Part], path: str) -> list[str]:
    """Returns code that reads the file or folder with these objects into the variable `checkpoint`.

    `path` is a Python expression for the checkpoint's path, or for that of another one like it.
    """
    source = parts[0].source
    place = f"{path} + {literal('/' + source.member)}" if source.member else path
    if source.kind == "pickle":
        return _unpickle(source, place)
    if source.kind == "script":
        return call("checkpoint = torch.jit.load", [place, _ON_CPU])
    if source.kind == "zero3":
        # An empty tag stands for the folder itself. With no tag, DeepSpeed reads "latest".
        tag = [] if source.by_latest else [f"tag={literal(source.member)}"]
        function = "zero_to_fp32.get_fp32_state_dict_from_zero_checkpoint"
        return [TRUST, *call(f"checkpoint = {function}", [path, *tag])]
    if source.kind in ("dcp", "dcp-on-ranks"):
        return [
            *_template(parts),
            TRUST,
            *call("dcp.load", ["checkpoint", f"checkpoint_id={place}"]),
        ]
    if source.kind == "safetensors":
        return [*call("checkpoint = safetensors.torch.load_file", [place]), *_untie(parts[0])]
    shard = f"torch.load(index.parent / shard, {_ON_CPU}, weights_only=True)"
    if _is_safetensors(source):
        shard = "safetensors.torch.load_file(index.parent / shard)"
    return [
        f"index = Path({place})",
        "checkpoint = {}",
        'for shard in set(json.loads(index.read_text())["weight_map"].values()):',
        *call("checkpoint.update", [shard], indent="    "),
        *_untie(parts[0]),
    ]


def load(part: Part, among: Sequence[Part]) -> list[str]:
    """Returns code that loads one model, optimizer or the like from `checkpoint` into its variable.

    `among` is all the objects being loaded, in which a sharded optimizer's model is found.
    """
    if part.whole and not part.into_own:
        return [f"{part.name} = {part.stored}{'.float()' if part.half else ''}"]
    if part.source.kind == "dcp-on-ranks":
        if part.role == "model" and not part.adapter:
            return call("helpers.set_model_state_dict", [part.name, part.state])
        if part.role == "optimizer" and part.layout != "numbered":
            model, optimizer, *options = _helpers_arguments(part, among)
            return call(
                "helpers.set_optimizer_state_dict", [model, optimizer, part.state, *options]
            )
    return assign(part, part.state)


def assign(part: Part, state: str) -> list[str]:
    """Returns code that passes the expression `state` to `load_state_dict`, or to PEFT's loader."""
    if part.adapter:
        return call("peft.set_peft_model_state_dict", [part.name, state])
    return call(f"{part.name}.load_state_dict", [state])


def _is_safetensors(source: PartSource) -> bool:
    """Whether a source is a safetensors file, or an index of such files."""
    name = source.member or source.path
    return source.kind == "safetensors" or name.endswith(".safetensors.index.json")


def _unpickle(source: PartSource, place: str) -> list[str]:
    """Returns code that calls `torch.load` on `place`, with a warning comment unless it is safe."""
    caution = {
        True: [],
        False: [TRUST],
        None: ["# If this refuses a file that you trust, set weights_only=False."],
    }[source.weights_only]
    arguments = [place, _ON_CPU, f"weights_only={source.weights_only is not False}"]
    return [*caution, *call("checkpoint = torch.load", arguments)]


def _untie(model: Part) -> list[str]:
    """Returns the lines that add tied weights, which are stored once, under their other names."""
    if model.adapter:
        return []
    prefix = f"prefix={literal(model.prefix)}" if model.prefix else ""
    return [
        "# Tied weights are stored under only one of their names.",
        f"own = {{k: v.data_ptr() for k, v in {model.name}.state_dict({prefix}).items()}}",
        "stored = {own.get(k): v for k, v in checkpoint.items()}",
        "checkpoint = {k: stored[at] for k, at in own.items() if at in stored} | checkpoint",
    ]


def _template(parts: Sequence[Part]) -> list[str]:
    """Returns lines that make a dict in the shape of the saved one, for `dcp.load` to fill."""
    if not parts[0].keys:
        return [f"checkpoint = {_own_state(parts[0], parts)}"]
    priming = [
        f"helpers.get_optimizer_state_dict({', '.join(_helpers_arguments(part, parts))})"
        "  # It gives the optimizer a state to load into."
        for part in parts
        if part.layout == "numbered"
    ]
    entries = [f"    {literal(p.keys[0])}: {_own_state(p, parts)}," for p in parts if p.keys]
    return [*priming, "checkpoint = {", *entries, "}"]


def _own_state(part: Part, among: Sequence[Part]) -> str:
    """Returns an expression that gets the state dict of the user's object, in its saved form."""
    if part.adapter:
        return f"peft.get_peft_model_state_dict({part.name})"
    if part.source.kind == "dcp-on-ranks":
        if part.role == "model":
            return f"helpers.get_model_state_dict({part.name})"
        if part.role == "optimizer" and part.layout != "numbered":
            return f"helpers.get_optimizer_state_dict({', '.join(_helpers_arguments(part, among))})"
    return f"{part.name}.state_dict()"


def _helpers_arguments(optimizer: Part, among: Sequence[Part]) -> list[str]:
    """Returns, as code, the arguments of torch's `get_` and `set_optimizer_state_dict`.

    They are the optimizer's model, the optimizer and any options.
    """
    models = [part.name for part in among if part.role == "model"]
    trained = [name for name in models if not names_an_average(name)] or models
    position = [part for part in among if part.role == "optimizer"].index(optimizer)
    options = [_FLAT] if optimizer.layout == "flat" else []
    return [trained[min(position, len(trained) - 1)], optimizer.name, *options]
