"""Records one `Trainer.train` of Hugging Face."""

import math
import os
import weakref
from collections.abc import Mapping
from typing import Any

from transformers import TrainerState, TrainingArguments

from tb_lr_plugin._checkpoints import deletions
from tb_lr_plugin._format.records import Setup
from tb_lr_plugin._frameworks.huggingface import arguments, folders, private, saves
from tb_lr_plugin._frameworks.options import Options
from tb_lr_plugin._frameworks.patches import while_alive
from tb_lr_plugin._frameworks.torch import hparams, schedulers
from tb_lr_plugin._frameworks.torch.private import uncompiled
from tb_lr_plugin._frameworks.torch.sharding import FolderSaves
from tb_lr_plugin._frameworks.torch.trainer import TrainerAdapter, scaling
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.saves import SaveEvent
from tb_lr_plugin._record.tensors import is_dtensor
from tb_lr_plugin._record.values import tokens

_TRAINING_METRICS = ("loss", "grad_norm")
#: How the names end of what an evaluation reports beside its metrics.
_NOT_METRICS = ("epoch", "_runtime", "_per_second", "_preparation_time", "num_input_tokens_seen")
#: The Trainer counts epochs as a float, which may miss a whole number by this much. Chosen by eye.
_ROUNDING_ERROR = 1e-9


class TrainerFit(TrainerAdapter):
    """The recording of one `Trainer.train`. No method raises, or waits for another rank."""

    def __init__(
        self,
        options: Options,
        args: TrainingArguments,
        state: TrainerState,
        objects: dict[str, Any],
    ) -> None:
        """Begins the recording. `objects` are the keywords that the Trainer gives every hook."""
        self._args, self._objects = args, dict(objects)
        # No hook fires on an exception, and a callback may outlive its Trainer. The state does not.
        self._state = weakref.proxy(state, lambda _: self.abandon())
        caller, trial, logged_to = private.calling_trainer(state), None, None
        with Faults().guard("find the Trainer's folders"):
            trial, logged_to = private.trial_name(caller, state), folders.tensorboard_folder(caller)
        settings = folders.settings_for(options, objects["model"], args, trial, logged_to)
        with Faults().guard("find a folder for the kept checkpoints"):
            settings = folders.hidden_from_the_hub(settings, args)
        super().__init__(settings, objects["model"], state.is_world_process_zero)
        self.on_close(self._objects.clear)
        self._output_dir = os.path.abspath(os.path.join(args.output_dir, trial or ""))
        self._saves = FolderSaves(self)
        #: The checkpoint folders that the Trainer has saved and not yet rotated away.
        self._folders: list[str] = []
        #: Whether an evaluation has been logged whose weights may still have to be saved.
        self._was_evaluated = False
        with self.faults.guard("watch the optimizer"):
            self._describe_run(args, state)
        with self.faults.guard("record the loss of each step"):
            wrappers = private.TrainerHooks(caller, self.loss.add, self.save_if_best)
            self.on_close(while_alive(wrappers.remove))
        with self.faults.guard("read the training arguments"):
            found = arguments.hparams(args, state) | hparams.of_optimizer(objects["optimizer"])
            self.session.log_hparams(hparams.plain(found))
            for warning in arguments.warnings(settings, args) if self.writes() else ():
                self.faults.warn(warning)
            arguments.record_request(self.session, args, state)

    def counter(self) -> int | None:
        """Returns the Trainer's own count of updates, or None once the Trainer has been freed."""
        try:
            return int(self._state.global_step)
        except ReferenceError:
            return None

    def is_sharded(self) -> bool:
        """Whether the arguments, `accelerate launch` or its loading have sharded the model."""
        launched = (os.environ.get(f"ACCELERATE_USE_{name}", "") for name in ("FSDP", "DEEPSPEED"))
        if self._args.fsdp or self._args.deepspeed or "true" in map(str.lower, launched):
            return True
        return any(map(is_dtensor, self.model.parameters()))

    def log_training(self, logs: Mapping[str, object]) -> None:
        """Logs the training metrics in `logs` or, at the Trainer's summary, saves a last best."""
        if "train_runtime" in logs:
            self.save_if_best()
        elif "loss" in logs:
            self._log({name: logs[name] for name in _TRAINING_METRICS if name in logs})

    def log_evaluation(self, metrics: Mapping[str, object]) -> None:
        """Logs an evaluation's metrics, without its timings."""
        self._log({k: value for k, value in metrics.items() if not k.endswith(_NOT_METRICS)})
        self._was_evaluated = True

    def save_if_best(self) -> None:
        """Saves the weights that were last evaluated, if they are among the best and unsaved.

        Call it once the Trainer has had its own chance to save them.
        """
        if not self._was_evaluated:
            return
        self._was_evaluated = False
        with self.faults.guard("save the best checkpoint"):
            if not self.should_save():
                return
            if self.is_sharded():
                self.session.log_miss(
                    "the model is sharded, so only what the Trainer saves can be kept (give "
                    "saving and evaluation the same interval)"
                )
            else:
                self.save(self._write)

    def log_folder(self) -> None:
        """Logs the checkpoint folder that the Trainer has just saved, and those it has deleted."""
        if self.writes():
            self.log_save(self._saved)
            self._log_removals()

    def end(self) -> None:
        """Logs the final state and deleted checkpoints after `train`, and closes the log."""
        with self.faults.guard("read the training arguments"):
            self.updates.count_waiting()
            arguments.record_request(self.session, self._args, self._state)
        self._log_removals()
        self.finish(cut_short=self._state.global_step < self._state.max_steps)

    def _saved(self) -> SaveEvent:
        """Returns the event of the Trainer's save at the current step, and remembers its folder."""
        path = os.path.join(self._output_dir, f"checkpoint-{self._state.global_step}")
        self._folders.append(path)
        return self._saves.describe(path, lambda _: saves.describe(path, uncompiled(self.model)))

    def _log(self, metrics: Mapping[str, object]) -> None:
        """Logs metrics at the current step, with the epoch if that step ends one."""
        with self.faults.guard("record the metrics"):
            done = self._state.epoch or 0.0
            epoch = round(done) if done >= 1 and abs(done - round(done)) < _ROUNDING_ERROR else None
            self.log_any_metrics(tokens(metrics), epoch)

    def _log_removals(self) -> None:
        """Logs the checkpoint folders that the Trainer has rotated away since the last call."""
        for path in [path for path in self._folders if not os.path.isdir(path)]:
            self._folders.remove(path)
            setting = f"save_total_limit={self._args.save_total_limit}"
            self.session.log_removal(path, deletions.rotated("the Trainer", setting))

    def _write(self, path: str) -> SaveEvent:
        """Writes a checkpoint of the current weights at `path`, and returns the save's event."""
        return saves.write(path, uncompiled(self.model), self._args, self._state, self._objects)

    def _describe_run(self, args: TrainingArguments, state: TrainerState) -> None:
        """Hooks into the optimizer, and logs the run's length, devices, groups and future rates."""
        batches = private.batches_per_epoch(state)
        per_epoch = math.ceil(batches / args.gradient_accumulation_steps) if batches else None
        left = max(state.max_steps - state.global_step, 0)
        replicas = args.world_size * max(args.n_gpu, 1)
        self.session.set_up(Setup(replicas, args.device.type, per_epoch, self.session.step + left))

        self.updates.accumulation = args.gradient_accumulation_steps
        hooks = self.updates.follow(self._objects["optimizer"])
        scaled = scaling(getattr(self._objects["optimizer"], "scaler", None))
        hooks.schedule(schedulers.unwrap(self._objects["lr_scheduler"]), **scaled)
        hooks.bind(self.session)
        self.plan_updates(hooks, left, lambda updates: updates)
