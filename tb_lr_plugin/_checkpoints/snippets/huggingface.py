"""Snippets for the checkpoint folders of Hugging Face's Trainer."""

from tb_lr_plugin._checkpoints.snippets import torch
from tb_lr_plugin._checkpoints.snippets.subject import (
    AVERAGES,
    COMPARE,
    RESTORES,
    RESUMES,
    SnippetError,
    Subject,
    identifier,
    literal,
)

_TRAINER = "trainer (built as in training)"
_ADAPTER_FILE = "adapter_model.safetensors"


def restore(subject: Subject) -> list[str]:
    path = f"path = {literal(subject.path)}"
    if subject.get("adapter", False):
        needs, imports = ["model (the base model)"], ["import peft", ""]
        body = ["model = peft.PeftModel.from_pretrained(model, path)"]
    elif file := subject.get("state_file", ""):
        needs, imports = ["model"], [_reader(file), ""]
        body = [f"model.load_state_dict({_read(file)})"]
    else:
        needs, imports = _own_class(subject), [*_imports(subject), ""]
        body = _from_pretrained(subject, "model")
    return [*subject.header(needs, RESTORES), *imports, path, *body, "model.eval()"]


def resume(subject: Subject) -> list[str]:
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


def average(subject: Subject) -> list[str]:
    needs, into = [_TRAINER], "trainer.model.load_state_dict(mean)"
    if subject.get("adapter", False):
        imports = ["import peft", _reader(_ADAPTER_FILE)]
        body = torch.collect([], _read(_ADAPTER_FILE))
        into = "peft.set_peft_model_state_dict(trainer.model, mean)"
    elif file := subject.get("state_file", ""):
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


def _own_class(subject: Subject) -> list[str]:
    return [identifier(subject.get("class", ""))] if subject.get("own_class", False) else []


def _imports(subject: Subject) -> list[str]:
    return [] if _own_class(subject) else ["import transformers"]


def _from_pretrained(subject: Subject, variable: str) -> list[str]:
    if name := subject.get("class", ""):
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
