"""The checkpoint folders of Hugging Face's Trainer."""

import os
from collections.abc import Collection
from typing import TypedDict

from tb_lr_plugin._checkpoints.formats.base import Description
from tb_lr_plugin._checkpoints.formats.subject import (
    AVERAGES,
    COMPARE,
    RESTORES,
    RESUMES,
    Subject,
    identifier,
    literal,
)
from tb_lr_plugin._checkpoints.formats.torch import snippets as torch
from tb_lr_plugin._checkpoints.formats.torch_folders import weights

_TRAINER = "trainer (built as in training)"
_STATE_FILES = ("model.safetensors", "pytorch_model.bin")
_WHOLE = (*_STATE_FILES, *(f"{name}.index.json" for name in _STATE_FILES))
# PEFT saves the adapter of this name in the folder itself, and each other in a subfolder.
_DEFAULT = "default"
# DeepSpeed keeps the optimizer in "global_step<N>".
_OPTIMIZER = ("optimizer", "global_step")

Details = TypedDict(
    "Details",
    {
        # Whether the folder has the optimizer's state.
        "optimizer": bool,
        # It has a PEFT adapter, and not the base model.
        "adapter": bool,
        # The names of its adapters, if there are any but the default, and of those in use.
        "adapters": list[str],
        "active": list[str],
        # Where the weights are, if there are only shards of them.
        "weights": weights.Weights,
        # The file with the state dict of a model that has no `from_pretrained`.
        "state_file": str,
        # The name of the model's class, and whether that is the user's own.
        "class": str,
        "own_class": bool,
    },
    total=False,
)


def recognise(path: str, implied: str) -> Description | None:
    if implied != "huggingface" and not os.path.isfile(os.path.join(path, "trainer_state.json")):
        return None
    names = os.listdir(path)
    optimizer = any(name.startswith(_OPTIMIZER) for name in names)
    return Description(path, "huggingface", {"optimizer": optimizer, **of_folder(path)})


def of_folder(path: str) -> Details:
    """How the weights are stored. It is empty for a model that `from_pretrained` loads."""
    names = sorted(os.listdir(path))
    places = [(_DEFAULT, path), *((name, os.path.join(path, name)) for name in names)]
    adapters = [name for name, place in places if os.path.isfile(f"{place}/adapter_config.json")]
    if adapters:
        return (
            {"adapter": True} if adapters == [_DEFAULT] else {"adapter": True, "adapters": adapters}
        )
    if not any(name in names for name in _WHOLE):
        for name in names:
            of_engine = name.startswith(("pytorch_model_fsdp", "global_step"))
            if of_engine and (found := weights.find(path, name)):
                # DeepSpeed's folder has another name at each step.
                return {"weights": {**found, "name": None} if found["kind"] == "zero3" else found}
    return of_names(names)


def of_names(names: Collection[str]) -> Details:
    """As much of that as the names of the folder's files tell."""
    if "adapter_config.json" in names:
        return {"adapter": True}
    if "config.json" not in names:
        for name in _STATE_FILES:
            if name in names:
                return {"state_file": name}
    return {}


def restore(subject: Subject[Details]) -> list[str]:
    if "weights" in subject.details:
        return weights.restore(subject, {"model": subject.details["weights"]})
    path = f"path = {literal(subject.path)}"
    if subject.details.get("adapter"):
        needs, imports, body = ["model (the base model)"], ["import peft", ""], _adapted(subject)
    elif file := subject.details.get("state_file", ""):
        needs, imports = ["model"], [_reader(file), ""]
        body = [f"model.load_state_dict({_read(file)})"]
    else:
        needs, imports = _own_class(subject), [*_imports(subject), ""]
        body = _from_pretrained(subject, "model")
    return [*subject.header(needs, RESTORES), *imports, path, *body, "model.eval()"]


def resume(subject: Subject[Details]) -> list[str]:
    if subject.details.get("optimizer") is False:
        raise subject.lacks_optimizer("leave save_only_model off")
    return [
        *subject.header([_TRAINER], RESUMES),
        f"path = {literal(subject.path)}",
        "trainer.train(resume_from_checkpoint=path)",
    ]


def average(subject: Subject[Details]) -> list[str]:
    if "weights" in subject.details:
        evaluate = ["scores = trainer.evaluate()", "print(scores)"]
        needs = ["trainer (built around that model)"]
        return weights.average(subject, {"model": subject.details["weights"]}, needs, evaluate)
    needs, into = [_TRAINER], ["trainer.model.load_state_dict(mean)"]
    if subject.details.get("adapter"):
        imports, body, into = ["import peft"], [], []
        for name in subject.details.get("adapters", [_DEFAULT]):
            body += torch.collect([], f'peft.load_peft_weights({_place_of(name)}, device="cpu")')
            body.append(f"peft.set_peft_model_state_dict(trainer.model, mean{_naming(name)})")
    elif file := subject.details.get("state_file", ""):
        imports, body = [_reader(file)], torch.collect([], _read(file))
    else:
        needs += _own_class(subject)
        imports = _imports(subject)
        body = torch.collect(_from_pretrained(subject, "saved"), "saved.state_dict()")
    return [
        *subject.header(needs, AVERAGES),
        *sorted({*imports, "import torch"}),
        "",
        *subject.path_list(),
        *body,
        *into,
        "",
        COMPARE,
        "scores = trainer.evaluate()",
        "print(scores)",
    ]


def _adapted(subject: Subject[Details]) -> list[str]:
    first, *others = subject.details.get("adapters") or [_DEFAULT]
    lines = [f"model = peft.PeftModel.from_pretrained(model, {_place_of(first)}{_naming(first)})"]
    lines += [f"model.load_adapter({_place_of(name)}, {literal(name)})" for name in others]
    if not others:
        return lines
    active = subject.details.get("active")
    if not active:
        return [*lines, "# The log does not say which was in use. Choose it with set_adapter."]
    owner, chosen = ("model", active[0]) if len(active) == 1 else ("model.base_model", active)
    return [*lines, f"{owner}.set_adapter({literal(chosen)})"]


def _place_of(adapter: str) -> str:
    return "path" if adapter == _DEFAULT else f"path + {literal('/' + adapter)}"


def _naming(adapter: str) -> str:
    return "" if adapter == _DEFAULT else f", adapter_name={literal(adapter)}"


def _own_class(subject: Subject[Details]) -> list[str]:
    return (
        [identifier(subject.details.get("class", ""))] if subject.details.get("own_class") else []
    )


def _imports(subject: Subject[Details]) -> list[str]:
    return [] if _own_class(subject) else ["import transformers"]


def _from_pretrained(subject: Subject[Details], variable: str) -> list[str]:
    if name := subject.details.get("class", ""):
        package = "" if _own_class(subject) else "transformers."
        return [f"{variable} = {package}{identifier(name)}.from_pretrained(path)"]
    return [
        "architecture = transformers.AutoConfig.from_pretrained(path).architectures[0]",
        f"{variable} = getattr(transformers, architecture).from_pretrained(path)",
    ]


def _reader(file: str) -> str:
    return "import safetensors.torch" if file.endswith(".safetensors") else "import torch"


def _read(file: str) -> str:
    where = f"path + {literal('/' + file)}"
    if file.endswith(".safetensors"):
        return f"safetensors.torch.load_file({where})"
    return f'torch.load({where}, map_location="cpu", weights_only=True)'
