"""Runs a range test in a Hugging Face Trainer's own loop, with none of its callbacks."""

import copy

from torch import Tensor
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from tb_lr_plugin._frameworks import rate_finder
from tb_lr_plugin._frameworks.rate_finder import Ramp
from tb_lr_plugin._frameworks.snapshot import Snapshot
from tb_lr_plugin._frameworks.torch import optimizers
from tb_lr_plugin._frameworks.torch.rate_finder import RampedOptimizer, keep

#: What this module tests, in the words of an error message.
TAKES = "a Hugging Face Trainer"


def run(trainer: Trainer, data: object, ramp: Ramp, snapshot: Snapshot) -> None:
    """Runs a learning-rate range test: trains with the Trainer at `ramp`'s rising rates.

    `snapshot` is told what to restore afterwards. Raises ValueError for a distributed Trainer.
    """
    if data is not None:
        raise TypeError("A Trainer has its own data. Call find_learning_rate(trainer).")
    if trainer.args.world_size > 1 or trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
        raise ValueError(rate_finder.SEVERAL_PROCESSES)
    accelerator = trainer.accelerator
    keep(snapshot, trainer.model, vars(accelerator), vars(accelerator.gradient_state))
    if trainer.optimizer is not None:
        snapshot.keep(optimizers.unwrap(trainer.optimizer))
    for holder in (trainer, trainer.train_dataset, trainer.data_collator):
        snapshot.keep_surface(holder)

    callback = _HuggingFaceRamp(trainer, ramp, snapshot)
    # Without the callback that directs the flow, nothing is evaluated, logged or saved.
    trainer.callback_handler = copy.copy(trainer.callback_handler)
    trainer.callback_handler.callbacks = [callback]
    trainer.args = copy.copy(trainer.args)
    vars(trainer.args).update(max_steps=ramp.most_updates, eval_on_start=False)
    trainer.control = TrainerControl()
    trainer.training_step = callback.training_step
    # The model is the one that `model_init` has made, and the user's scheduler must not move.
    trainer.model_init = trainer.lr_scheduler = None
    trainer.train()


class _HuggingFaceRamp(TrainerCallback):
    """A callback that sets each update's rate in a range test, and reports its loss to the test."""

    def __init__(self, trainer: Trainer, ramp: Ramp, snapshot: Snapshot) -> None:
        self._trainer, self._ramp, self._snapshot = trainer, ramp, snapshot
        self._training_step = trainer.training_step
        self._loss = 0.0

    def training_step(self, *arguments: object, **options: object) -> Tensor:
        """Calls the Trainer's own `training_step`, and adds its loss to that of the update."""
        loss = self._training_step(*arguments, **options)
        self._loss += loss.item()  # The Trainer has scaled it by its share of the update.
        return loss

    def on_train_begin(self, *_: object, **__: object) -> None:
        """Hooks into the Trainer's optimizer, so that it updates at the range test's rates."""
        optimizer, scaler = self._trainer.optimizer, self._trainer.accelerator.scaler
        self._updates = RampedOptimizer(
            optimizers.unwrap(optimizer), self._ramp, self._snapshot, scaler
        )

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        """Reports the update's loss to the range test, and stops training once the test is done."""
        self._updates.note(self._loss)
        self._loss = 0.0
        control.should_training_stop = self._ramp.done or state.global_step >= state.max_steps
