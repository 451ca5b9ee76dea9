"""The checkpoint folders of Hugging Face's Trainer, and the folders of `save_pretrained`."""

import json
import os
import re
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
from tb_lr_plugin._checkpoints.formats.torch import writer
from tb_lr_plugin._checkpoints.formats.torch.choice import source_of
from tb_lr_plugin._checkpoints.formats.torch.parts import Part
from tb_lr_plugin._checkpoints.formats.torch_folders import weights
from tb_lr_plugin._storage.files import open_shared

_TRAINER = "trainer (built as in training)"
_STATE_FILES = ("model.safetensors", "pytorch_model.bin")
_WHOLE = (*_STATE_FILES, *(f"{name}.index.json" for name in _STATE_FILES))
# PEFT saves the adapter of this name in the folder itself, and each other in a subfolder.
_DEFAULT = "default"
# DeepSpeed keeps the optimizer in "global_step<N>".
_OPTIMIZER = ("optimizer", "global_step")
# What the Trainer writes besides the model, and what a tokenizer does.
_NO_MODEL = re.compile(
    r"(optimizer|scheduler|scaler|rng_state|training_args|\.).*|.*\.(json|txt|md|jinja|model)"
)
# The models of sentence-transformers, which their constructors load.
_ENCODERS = ("SentenceTransformer", "CrossEncoder", "SparseEncoder")
_EVALUATE = ("scores = trainer.evaluate()", "print(scores)")
_CHANGE_RATE = (
    "from transformers import TrainerCallback",
    "class ChangeRate(TrainerCallback):",
    "    def on_train_begin(self, *_, optimizer, lr_scheduler, **__):",
    "        for group in optimizer.param_groups:",
    '            group["lr"] *= new_rate / group.get("initial_lr", group["lr"])',
    "        lr_scheduler.base_lrs = [new_rate] * len(optimizer.param_groups)",
    "trainer.add_callback(ChangeRate())",
)

#: Metadata of a Hugging Face folder, from which the code that loads it is generated.
HuggingFaceDetails = TypedDict(
    "HuggingFaceDetails",
    {
        # Whether the folder has the optimizer's state.
        "optimizer": bool,
        # It has a PEFT adapter, and not the base model.
        "adapter": bool,
        # The names of its adapters, if there are any but the default, and of those in use.
        "adapters": list[str],
        "active": list[str],
        # Where the weights are, if there are only shards of them.
        "weights": weights.StoredWeights,
        # The file with the state dict of a model that has no `from_pretrained`.
        "state_file": str,
        # The name of the model's class, and whether that is the user's own.
        "class": str,
        "own_class": bool,
        # It has nothing that could be a model's weights.
        "no_weights": bool,
    },
    total=False,
)


def recognise(path: str, implied: str) -> Description | None:
    """Returns the format and metadata of a Trainer's or a `save_pretrained` folder, else None."""
    signs = ("trainer_state.json", "modules.json", "adapter_config.json")
    has_sign = any(os.path.isfile(os.path.join(path, name)) for name in signs)
    if not (implied == "huggingface" or has_sign or _is_pretrained(path)):
        return None
    optimizer = any(name.startswith(_OPTIMIZER) for name in os.listdir(path))
    return Description(path, "huggingface", {"optimizer": optimizer, **_of_folder(path)})


def holds_weights(details: HuggingFaceDetails, name: str) -> bool:
    """Whether the folder has any file that could be a model's weights."""
    return not details.get("no_weights")


def details_of(path: str, model: object) -> HuggingFaceDetails:
    """Returns metadata that only the in-memory model can tell about the folder it was saved to.

    That is its active PEFT adapters, its class name, or the file with its plain state dict.
    """
    stored, kind = _of_folder(path), type(model)
    if "adapters" in stored:
        active = getattr(model, "active_adapters", ())
        return {"active": list(active() if callable(active) else active)}
    if stored:
        return {}
    if hasattr(kind, "from_pretrained") or kind.__name__ in _ENCODERS:
        return {
            "class": kind.__name__,
            "own_class": not kind.__module__.startswith("transformers."),
        }
    file = next((name for name in _WHOLE if os.path.isfile(os.path.join(path, name))), None)
    return {"state_file": file} if file else {}


def _of_folder(path: str) -> HuggingFaceDetails:
    """Inspects a Hugging Face folder, and returns metadata on how it stores its weights.

    It tells PEFT adapters, sentence-transformers, sharded saves, a plain state dict and a folder
    with no weights. The result is empty for an ordinary pretrained model.
    """
    names = sorted(os.listdir(path))
    places = [(_DEFAULT, path), *((name, os.path.join(path, name)) for name in names)]
    adapters = [name for name, place in places if os.path.isfile(f"{place}/adapter_config.json")]
    if all(map(_NO_MODEL.fullmatch, names)):
        return {"no_weights": True}
    if "modules.json" in names:
        return {"class": _encoder_in(path)}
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


def of_names(names: Collection[str]) -> HuggingFaceDetails:
    """Tells from a folder's file names if it has an adapter, sentence encoder or state dict.

    The result is that metadata, which is empty for an ordinary pretrained model.
    """
    if "modules.json" in names:
        return {"class": _ENCODERS[0]}
    if "adapter_config.json" in names:
        return {"adapter": True}
    if "config.json" not in names:
        for name in _WHOLE:
            if name in names:
                return {"state_file": name}
    return {}


def restore(subject: Subject[HuggingFaceDetails]) -> list[str]:
    """Returns Python code that loads the model, or its adapters, from a Hugging Face folder."""
    if parts := _parts(subject):
        return writer.restore(subject, parts)
    if subject.details.get("adapter"):
        needs, imports, body = ["model (the base model)"], ["import peft"], _adapted(subject)
    else:
        needs, imports, body = _pretrained(subject, "model")
    path = f"path = {literal(subject.path)}"
    return [*subject.header(needs, RESTORES), *imports, "", path, *body, "model.eval()"]


def resume(subject: Subject[HuggingFaceDetails]) -> list[str]:
    """Returns Python code that has a Trainer carry on from a checkpoint folder."""
    if subject.details.get("optimizer") is False:
        raise subject.lacks_optimizer("let the Trainer save, with save_only_model off")
    return [
        *subject.header([_TRAINER], RESUMES),
        f"path = {literal(subject.path)}",
        *subject.change_of_rate(_CHANGE_RATE, "peak rate and place in the schedule"),
        "trainer.train(resume_from_checkpoint=path)",
    ]


def average(subject: Subject[HuggingFaceDetails]) -> list[str]:
    """Returns Python code that averages nearby folders' weights and evaluates the mean."""
    if "weights" in subject.details:
        evaluation = writer.Evaluation(("trainer (built around that model)",), _EVALUATE)
        return writer.average(subject, _parts(subject), evaluation)
    if parts := _parts(subject):
        evaluation = writer.Evaluation((_TRAINER,), _EVALUATE, model="trainer.model")
        return writer.average(subject, parts, evaluation)
    needs: list[str] = []
    if subject.details.get("adapter"):
        imports, body = ["import peft"], []
        for name in subject.details.get("adapters", [_DEFAULT]):
            body += writer.mean_of([], f'peft.load_peft_weights({_place_of(name)}, device="cpu")')
            body.append(f"peft.set_peft_model_state_dict(trainer.model, mean{_naming(name)})")
    else:
        needs, imports, reading = _pretrained(subject, "saved")
        body = writer.mean_of(reading, "saved.state_dict()")
        body.append("trainer.model.load_state_dict(mean)")
    return [
        *subject.header([_TRAINER, *needs], AVERAGES),
        *sorted([*imports, "import torch"]),
        "",
        *subject.path_list(),
        *body,
        "",
        COMPARE,
        *_EVALUATE,
    ]


def _is_pretrained(path: str) -> bool:
    """Whether a folder has the config and the weights that `save_pretrained` writes."""
    has_config = os.path.isfile(os.path.join(path, "config.json"))
    return has_config and any(os.path.isfile(os.path.join(path, name)) for name in _WHOLE)


def _encoder_in(path: str) -> str:
    """Returns the class name of the sentence-transformers model in a folder.

    Old versions do not store it, and have only SentenceTransformer.
    """
    config, kind = os.path.join(path, "config_sentence_transformers.json"), None
    if os.path.isfile(config):
        with open_shared(config, "rb") as file:
            kind = json.load(file).get("model_type")
    return kind if kind in _ENCODERS else _ENCODERS[0]


def _parts(subject: Subject[HuggingFaceDetails]) -> list[Part]:
    """Returns where the folder's model is, if it must be loaded as a plain or sharded state dict.

    The list is empty if `from_pretrained` or the like loads it.
    """
    if file := subject.details.get("state_file", ""):
        return [Part(source_of(subject.path, {"weights_only": True}, file), "model")]
    return weights.parts(subject.path, subject.details.get("weights"))


def _adapted(subject: Subject[HuggingFaceDetails]) -> list[str]:
    """Returns code that loads the PEFT adapters onto `model`, and selects the active one."""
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
    """Returns a Python expression for a PEFT adapter's folder, in terms of the variable `path`."""
    return "path" if adapter == _DEFAULT else f"path + {literal('/' + adapter)}"


def _naming(adapter: str) -> str:
    """Returns the code `, adapter_name=...` for a PEFT call, or "" for the default adapter."""
    return "" if adapter == _DEFAULT else f", adapter_name={literal(adapter)}"


def _pretrained(
    subject: Subject[HuggingFaceDetails], variable: str
) -> tuple[list[str], list[str], list[str]]:
    """Returns code that loads the pretrained model in the folder at `path` into `variable`.

    The three lists are the names that the user must define, the imports and the loading lines.
    """
    name = identifier(subject.details["class"]) if subject.details.get("class") else None
    if name in _ENCODERS:
        lines = [f"{variable} = sentence_transformers.{name}(path)"]
        return [], ["import sentence_transformers"], lines
    if name and subject.details.get("own_class"):
        return [name], [], [f"{variable} = {name}.from_pretrained(path)"]
    lines = [
        "architecture = transformers.AutoConfig.from_pretrained(path).architectures[0]",
        f"{variable} = getattr(transformers, architecture).from_pretrained(path)",
    ]
    if name:
        lines = [f"{variable} = transformers.{name}.from_pretrained(path)"]
    return [], ["import transformers"], lines
