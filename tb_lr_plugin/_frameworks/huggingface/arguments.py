"""Reads what a Trainer's arguments mean for its recording."""

import math
import os
import re

from transformers import TrainerState, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

from tb_lr_plugin._format.evidence import Request
from tb_lr_plugin._format.records import BEST_FOLDER
from tb_lr_plugin._frameworks import evidence
from tb_lr_plugin._record.session import Session
from tb_lr_plugin._record.settings import Settings

# The training arguments that are recorded, each under the name that it has in our log.
_RECORDED = {
    "seed": "seed",
    "data_seed": "data_seed",
    "gradient_accumulation_steps": "gradient_accumulation_steps",
    "max_grad_norm": "max_grad_norm",
    "label_smoothing": "label_smoothing_factor",
    "neftune_noise_alpha": "neftune_noise_alpha",
}


def hparams(args: TrainingArguments, state: TrainerState) -> dict[str, object]:
    """Returns the training arguments that are recorded. The batch size is one process's."""
    found = {name: getattr(args, argument, None) for name, argument in _RECORDED.items()}
    found["batch_size"] = state.train_batch_size or args.train_batch_size
    found["precision"] = "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32"
    # A search's other settings tell its trials apart. The Trainer adds a few entries of its own.
    left_out = {"learning_rate", "per_device_train_batch_size", "wandb", "assignments", "metric"}
    tried = {name: v for name, v in (state.trial_params or {}).items() if name not in left_out}
    return {**tried, **found}


def warnings(settings: Settings, args: TrainingArguments) -> list[str]:
    """Returns warnings if the Trainer's best metric is not ours, or a push would upload copies."""
    found = []
    if args.metric_for_best_model and settings.monitor:
        metric = _best_metric(args)
        mode = "max" if args.greater_is_better else "min"
        if metric != settings.monitor:
            found.append(
                f"the Trainer's best checkpoint is by {metric}, and this callback's is by "
                f"{settings.monitor}. To keep the same one, pass "
                f"monitor={metric!r}, mode={mode!r} to LRCurveCallback."
            )
    usual = os.path.join(settings.folder, BEST_FOLDER)
    if args.push_to_hub and settings.best_folder and os.path.isdir(usual) and os.listdir(usual):
        found.append(
            f"push_to_hub will upload the checkpoints that were kept earlier in {usual}, with "
            "their optimizer's state. Move that folder out of output_dir to prevent that."
        )
    return found


def record_request(session: Session, args: TrainingArguments, state: TrainerState) -> None:
    """Logs the warm-up, schedule, rate, resume and best model that the arguments ask for.

    It warns of one that the Trainer ignored. Call it when the training begins, and when it ends.
    """
    default_rate = getattr(type(args), "learning_rate", None)
    best_step, final_step = _best_and_final(args, state)
    request = Request(
        step=state.global_step,
        warmup_steps=int(args.get_warmup_steps(state.max_steps)),
        schedule=str(getattr(args.lr_scheduler_type, "value", args.lr_scheduler_type)),
        rate=None if args.learning_rate == default_rate else float(args.learning_rate),
        resume_from=None if state.global_step else _checkpoint_to_resume(args),
        best_step=best_step,
        final_step=final_step,
    )
    evidence.record_request(session, request)


def _checkpoint_to_resume(args: TrainingArguments) -> str | None:
    """Returns the checkpoint that the arguments name, if the Trainer could resume from it."""
    # Scripts also set the argument before any checkpoint exists, or to load weights alone.
    asked = args.resume_from_checkpoint
    if str(asked).lower() == "true" and os.path.isdir(args.output_dir):
        asked = get_last_checkpoint(args.output_dir)
    if not isinstance(asked, str | os.PathLike):
        return None
    return str(asked) if os.path.isfile(os.path.join(asked, "trainer_state.json")) else None


def _best_and_final(args: TrainingArguments, state: TrainerState) -> tuple[int | None, int | None]:
    """Returns the step of the best evaluation, and that of the weights that training left.

    Both are None without `load_best_model_at_end`, and until the training has ended.
    """
    if not args.load_best_model_at_end:
        return None, None
    name, sign = _best_metric(args), -1 if args.greater_is_better else 1
    costs = {entry["step"]: sign * entry[name] for entry in state.log_history if name in entry}
    costs = {step: cost for step, cost in costs.items() if step and math.isfinite(cost)}
    if not (costs and state.log_history and "train_runtime" in state.log_history[-1]):
        return None, None
    loaded = re.search(r"checkpoint-(\d+)$", state.best_model_checkpoint or "")
    final = int(loaded[1]) if loaded else state.global_step
    return min(costs, key=lambda step: (costs[step], step != final)), final


def _best_metric(args: TrainingArguments) -> str:
    """Returns the logged name of the metric by which the Trainer chooses its best checkpoint."""
    metric: str = args.metric_for_best_model or "loss"
    return metric if metric.startswith("eval_") else f"eval_{metric}"
