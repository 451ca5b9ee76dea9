"""Describes a Trainer's checkpoint folder, and writes one as the Trainer would."""

import os
import random
import sys
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch.nn import Module
from transformers import TrainerState, TrainingArguments

from tb_lr_plugin._checkpoints.formats import huggingface
from tb_lr_plugin._frameworks.adapter import save_at
from tb_lr_plugin._record.saves import SaveEvent


def describe(path: str, model: Module) -> SaveEvent:
    """Returns the save event of a checkpoint folder, with how to load it, as `model` tells."""
    return save_at(path, huggingface.details_of(path, model))


def write(
    path: str, model: Module, args: TrainingArguments, state: TrainerState, objects: dict[str, Any]
) -> SaveEvent:
    """Writes a folder that `Trainer.train` can resume from, on one rank without the others.

    Asking the Trainer to save would rotate the user's checkpoints, could change which of them
    `load_best_model_at_end` loads, and would end the run if the disk were full.
    """
    os.makedirs(path)
    _write_model(path, model, args)
    if hasattr(objects.get("processing_class"), "save_pretrained"):
        objects["processing_class"].save_pretrained(path)
    if not args.save_only_model:
        optimizer = objects["optimizer"]
        scaler = getattr(optimizer, "scaler", None)
        parts = {"optimizer": optimizer, "scheduler": objects["lr_scheduler"], "scaler": scaler}
        for name, part in parts.items():
            if part is not None:
                torch.save(part.state_dict(), os.path.join(path, f"{name}.pt"))
        file = f"rng_state_{args.process_index}.pth" if args.world_size > 1 else "rng_state.pth"
        torch.save(_random_state(args), os.path.join(path, file))
    state.save_to_json(os.path.join(path, "trainer_state.json"))
    return describe(path, model)


def _write_model(path: str, model: Module, args: TrainingArguments) -> None:
    """Writes a model's weights into the folder at `path`, in the form that the Trainer loads."""
    safe = getattr(args, "save_safetensors", True)  # Only transformers 4 has the choice.
    if hasattr(model, "save_pretrained"):
        model.save_pretrained(path, **({} if safe else {"safe_serialization": False}))
        return
    state = model.state_dict()
    # safetensors refuses tied weights.
    if safe and len({weight.data_ptr() for weight in state.values()}) == len(state):
        safetensors.torch.save_file(state, f"{path}/model.safetensors", {"format": "pt"})
    else:
        torch.save(state, f"{path}/pytorch_model.bin")


def _random_state(args: TrainingArguments) -> dict[str, Any]:
    """Returns the states of all global random generators, under the Trainer's keys for them."""
    states = {"python": random.getstate(), "numpy": np.random.get_state()}
    states["cpu"] = torch.get_rng_state()
    if args.device.type in ("cuda", "npu", "hpu", "mlu", "musa"):
        device = getattr(torch, args.device.type)
        read = device.get_rng_state_all if args.world_size > 1 else device.get_rng_state
        states[args.device.type] = read()
    if xla := sys.modules.get("torch_xla.core.xla_model"):  # On a TPU, a resume asks for this.
        states["xla"] = xla.get_rng_state()
    return states
