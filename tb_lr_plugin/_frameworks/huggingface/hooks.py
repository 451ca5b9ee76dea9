"""One `Trainer.train` being recorded."""

import atexit
import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any

from tb_lr_plugin._format.records import Setup
from tb_lr_plugin._frameworks.huggingface import saves
from tb_lr_plugin._frameworks.torch import schedulers
from tb_lr_plugin._frameworks.torch.fit import Fit, scaling
from tb_lr_plugin._record.saves import SaveEvent
from tb_lr_plugin._record.session import Outcome
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._record.values import scalars

_TRAINING_METRICS = ("loss", "grad_norm")
_NOT_METRICS = ("epoch", "_runtime", "_per_second", "_preparation_time", "num_input_tokens_seen")


class TrainerFit(Fit):
    """No method raises, and none waits for another rank in a collective."""

    def __init__(self, settings: Settings, args: Any, state: Any, objects: dict[str, Any]) -> None:
        """`objects` are the keyword arguments that the Trainer gives to every hook."""
        super().__init__(settings, objects["model"], state.global_step, state.is_world_process_zero)
        self._args, self._state, self._objects = args, state, objects
        self._folders: list[str] = []
        self._ranks = args.world_size
        self._judge_due = False
        # No hook fires on an exception.
        atexit.register(self.close, "interrupted")
        with self.faults.guard("watch the optimizer"):
            self._describe_run()

    def log_training(self, logs: Mapping[str, Any]) -> None:
        if "train_runtime" in logs:
            # The last hook before `load_best_model_at_end` replaces the weights.
            self.keep_best()
        elif "loss" in logs:
            self._log({name: logs[name] for name in _TRAINING_METRICS if name in logs})

    def log_evaluation(self, metrics: Mapping[str, Any]) -> None:
        self._log({k: value for k, value in metrics.items() if not k.endswith(_NOT_METRICS)})
        self._judge_due = True
        with self.faults.guard("look at the weights"):
            scored = self.writes and self.settings.monitor in metrics
            if scored and not _sharded(self._args, self._objects["model"]):
                self.probe.note()

    def begin_step(self) -> None:
        self.keep_best()
        self.probe.forget()

    def keep_best(self) -> None:
        """Call it once the Trainer has had its own chance to save the evaluated weights."""
        if not self._judge_due:
            return
        self._judge_due = False
        with self.faults.guard("save the best checkpoint"):
            if not (self.session.wants_save() and self.probe.is_as_validated()):
                return
            if _sharded(self._args, self._objects["model"]):
                self.faults.warn(
                    "the model is sharded, so only what the Trainer saves can be kept. Give "
                    "saving and evaluation the same interval."
                )
                return
            self.session.save_if_best(self._write, self._state.global_step)

    def log_save(self) -> None:
        with self.faults.guard("record a checkpoint"):
            step = self._state.global_step
            path = os.path.abspath(os.path.join(self._args.output_dir, f"checkpoint-{step}"))
            # A trial of a hyperparameter search saves in a folder that no hook is told.
            if not self.writes or self._state.is_hyper_param_search:
                return
            if self._ranks > 1 and not saves.wait_for_ranks(path, self._ranks):
                self._ranks = 1
            save = saves.describe(path, self._model_itself())
            validated = self.probe.is_as_validated()
            self.session.log_save(dataclasses.replace(save, validated=validated), step)
            self._folders.append(path)
        self._log_removals()

    def finish(self) -> None:
        self._log_removals()
        self.close("early-stop" if self._state.global_step < self._state.max_steps else "finished")

    def close(self, outcome: Outcome) -> None:
        atexit.unregister(self.close)
        super().close(outcome)

    def _log(self, metrics: Mapping[str, Any]) -> None:
        with self.faults.guard("record the metrics"):
            done = self._state.epoch or 0.0
            epoch = round(done) if done >= 1 and abs(done - round(done)) < 1e-9 else None
            self.session.log_metrics(scalars(metrics), epoch, self._state.global_step)

    def _log_removals(self) -> None:
        for path in [path for path in self._folders if not os.path.isdir(path)]:
            self._folders.remove(path)
            limit = self._args.save_total_limit
            self.session.log_removal(path, f"by the Trainer (save_total_limit={limit})")

    def _model_itself(self) -> Any:
        # `torch.compile` wraps a model, and has no public way back.
        return getattr(self._objects["model"], "_orig_mod", self._objects["model"])

    def _write(self, path: str) -> SaveEvent:
        return saves.write(path, self._model_itself(), self._args, self._state, self._objects)

    def _describe_run(self) -> None:
        args, state = self._args, self._state
        try:
            batches = len(self._objects["train_dataloader"])
            per_epoch = math.ceil(batches / args.gradient_accumulation_steps)
        except (TypeError, NotImplementedError):  # A stream has no length.
            per_epoch = None
        left = max(state.max_steps - state.global_step, 0)
        replicas = args.world_size * max(args.n_gpu, 1)
        self.session.set_up(Setup(replicas, args.device.type, per_epoch, self.session.step + left))

        follower = self.updates.follow(self._objects["optimizer"])
        scaled = scaling(getattr(self._objects["optimizer"], "scaler", None))
        follower.schedule(schedulers.unwrap(self._objects["lr_scheduler"]), **scaled)
        follower.bind(self.session)
        self.plan(follower, left, lambda updates: updates)


def _sharded(args: Any, model: Any) -> bool:
    """By the training arguments, by `accelerate launch`, or by how the model was loaded."""
    launched = (os.environ.get(f"ACCELERATE_USE_{name}", "") for name in ("FSDP", "DEEPSPEED"))
    if args.fsdp or args.deepspeed or "true" in map(str.lower, launched):
        return True
    return any(type(weight).__name__ == "DTensor" for weight in model.parameters())
