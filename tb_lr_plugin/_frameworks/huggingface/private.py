"""The private names of transformers that we use, each with the reason that no public one will do.

No other module reads one, and none of Accelerate's is used.
tests/frameworks/huggingface/test_private.py shows that each still exists.
"""

import os
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import transformers

from tb_lr_plugin._frameworks.patches import Patches


def calling_trainer(state: Any) -> Any:
    """The Trainer that is calling a hook with this state, or None.

    No hook is given it, and only it knows a batch's loss and a trial's folder.
    """
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_varnames[:1] == ("self",):
            caller = frame.f_locals.get("self")
            if isinstance(caller, transformers.Trainer) and caller.state is state:
                return caller
        frame = frame.f_back
    return None


def trial_name(trainer: Any, state: Any) -> str | None:
    """The folder in `output_dir` of the search's trial that is under way, such as "run-3"."""
    if not state.is_hyper_param_search:
        return None
    return str(os.path.relpath(trainer._get_output_dir(trainer._trial), trainer.args.output_dir))


class TrainerHooks:
    """Wrappers on a Trainer's methods. Only the Trainer holds them, so that it can be freed."""

    def __init__(
        self, trainer: Any, on_loss: Callable[[Any], None], before_loading: Callable[[], None]
    ) -> None:
        self._on_loss, self._before_loading = on_loss, before_loading
        self._patches = Patches()
        self._patches.wrap(trainer, "training_step", self._training_step)
        # In transformers 4 no hook comes between the last evaluation and this.
        self._patches.wrap(trainer, "_load_best_model", self._load_best_model)

    def remover(self) -> Callable[[], None]:
        """A function that takes the wrappers off, and does not keep the Trainer alive."""
        reference = weakref.ref(self._patches)

        def remove() -> None:
            if patches := reference():
                patches.undo()

        return remove

    def _training_step(self, step: Any, *args: Any, **kwargs: Any) -> Any:
        """Passes on what `training_step` returns: the batch's share of the update's loss."""
        loss = step(*args, **kwargs)
        self._on_loss(loss)
        return loss

    def _load_best_model(self, load: Any, *args: Any, **kwargs: Any) -> Any:
        self._before_loading()
        return load(*args, **kwargs)
