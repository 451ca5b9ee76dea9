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
    SnippetError,
    Subject,
    identifier,
    literal,
)
from tb_lr_plugin._checkpoints.formats.torch import snippets as torch

_TRAINER = "trainer (built as in training)"
_ADAPTER_FILE = "adapter_model.safetensors"
_STATE_FILES = ("model.safetensors", "pytorch_model.bin")
# DeepSpeed keeps the optimizer in "global_step<N>".
_OPTIMIZER = ("optimizer", "global_step")

Details = TypedDict(
    "Details",
    {
        # Whether the folder has the optimizer's state.
        "optimizer": bool,
        # It has a PEFT adapter, and not the base model.
        "adapter": bool,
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
    return Description(path, "huggingface", {"optimizer": optimizer, **of_names(names)})


def of_names(names: Collection[str]) -> Details:
    """How the weights are stored, from the names of the folder's files."""
    if "adapter_config.json" in names:
        return {"adapter": True}
    if "config.json" not in names:
        for name in _STATE_FILES:
            if name in names:
                return {"state_file": name}
    return {}


def restore(subject: Subject[Details]) -> list[str]:
    path = f"path = {literal(subject.path)}"
    if subject.details.get("adapter"):
        needs, imports = ["model (the base model)"], ["import peft", ""]
        body = ["model = peft.PeftModel.from_pretrained(model, path)"]
    elif file := subject.details.get("state_file", ""):
        needs, imports = ["model"], [_reader(file), ""]
        body = [f"model.load_state_dict({_read(file)})"]
    else:
        needs, imports = _own_class(subject), [*_imports(subject), ""]
        body = _from_pretrained(subject, "model")
    return [*subject.header(needs, RESTORES), *imports, path, *body, "model.eval()"]


def resume(subject: Subject[Details]) -> list[str]:
    if subject.details.get("optimizer") is False:
        raise SnippetError(
            f"{subject.path} lacks the optimizer's state, so training cannot carry on exactly. "
            "Use the restore snippet, and leave save_only_model off from now on."
        )
    return [
        *subject.header([_TRAINER], RESUMES),
        f"path = {literal(subject.path)}",
        "trainer.train(resume_from_checkpoint=path)",
    ]


def average(subject: Subject[Details]) -> list[str]:
    needs, into = [_TRAINER], "trainer.model.load_state_dict(mean)"
    if subject.details.get("adapter"):
        imports = ["import peft", _reader(_ADAPTER_FILE)]
        body = torch.collect([], _read(_ADAPTER_FILE))
        into = "peft.set_peft_model_state_dict(trainer.model, mean)"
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
        into,
        "",
        COMPARE,
        "scores = trainer.evaluate()",
        "print(scores)",
    ]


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
