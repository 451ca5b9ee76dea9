"""The private names of transformers that we use, each with the reason that no public one will do.

No other module reads one, and none of Accelerate's is used.
tests/frameworks/huggingface/test_private.py shows that each still exists.
"""

import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor
from transformers import Trainer, TrainerState

from tb_lr_plugin._frameworks.patches import Patches


def calling_trainer(state: TrainerState) -> Trainer | None:
    """Returns the Trainer that is calling a hook with this state, or None.

    No hook is given the Trainer, and only the Trainer knows a batch's loss and a trial's folder.
    """
    return next((variables["self"] for variables in _trainer_variables(state)), None)


def batches_per_epoch(state: TrainerState) -> int | None:
    """Returns the length of the training data in batches, or None for a stream, which has none.

    Call it from a hook. The Trainer keeps the length in a local variable only, and to ask the
    loader would call the user's `__len__` once more than their job does.
    """
    if state.num_train_epochs == sys.maxsize:  # That is how the Trainer marks a stream.
        return None
    names = ("len_dataloader", "steps_in_epoch")  # In transformers 4, and in 5.
    found = (variables.get(name) for variables in _trainer_variables(state) for name in names)
    return next((length for length in found if isinstance(length, int)), None)


def _trainer_variables(state: TrainerState) -> Iterator[Mapping[str, Any]]:
    """Yields the local variables of each running method of the Trainer that has this state."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_varnames[:1] == ("self",):
            caller = frame.f_locals.get("self")
            if isinstance(caller, Trainer) and caller.state is state:
                yield frame.f_locals


def trial_name(trainer: Trainer, state: TrainerState) -> str | None:
    """Returns the folder of a search's current trial, such as "run-3", or None outside a search."""
    if not state.is_hyper_param_search:
        return None
    return str(os.path.relpath(trainer._get_output_dir(trainer._trial), trainer.args.output_dir))


class TrainerHooks:
    """Wrappers on a Trainer's methods, which tell of each batch's loss and of the final load.

    `before_loading` is called before `load_best_model_at_end` replaces the weights. Only the
    Trainer holds the wrappers, so that it can be freed.
    """

    def __init__(
        self,
        trainer: Trainer,
        on_loss: Callable[[Tensor], None],
        before_loading: Callable[[], None],
    ) -> None:
        self._on_loss, self._before_loading = on_loss, before_loading
        self._patches = Patches()
        self._patches.wrap(trainer, "training_step", self._training_step)
        # In transformers 4 no hook comes between the last evaluation and this.
        self._patches.wrap(trainer, "_load_best_model", self._load_best_model)

    def remove(self) -> None:
        """Takes the wrappers off the Trainer."""
        self._patches.undo()

    def _training_step(
        self, step: Callable[..., Tensor], *args: object, **kwargs: object
    ) -> Tensor:
        """Calls the Trainer's `training_step`, and tells `on_loss` the loss that it returns."""
        loss = step(*args, **kwargs)
        self._on_loss(loss)
        return loss

    def _load_best_model(
        self, load: Callable[..., object], *args: object, **kwargs: object
    ) -> object:
        """Calls `before_loading`, and then lets the Trainer load its best checkpoint."""
        self._before_loading()
        return load(*args, **kwargs)
