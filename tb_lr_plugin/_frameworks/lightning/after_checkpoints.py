"""Lightning runs checkpoint callbacks last, so it takes one of those to see what they saved."""

from typing import Any

from tb_lr_plugin._frameworks.lightning.hooks import LightningFit
from tb_lr_plugin._frameworks.lightning.packages import Checkpoint


class AfterCheckpoints(Checkpoint):
    """A callback that stands behind the trainer's checkpoint callbacks during one `fit`.

    It is never added alone, since it would become `trainer.checkpoint_callback`.
    """

    def __init__(self, fit: LightningFit, trainer: Any) -> None:
        self._fit = fit
        # A new list, because Lightning is going through the old one.
        trainer.callbacks = [*trainer.callbacks, self]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A pickle or a copy of the Trainer gets a callback of Lightning's that does nothing."""
        return Checkpoint.__bases__[0], ()

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        # After an epoch's last batch, the others have not had their turn yet.
        self._fit.measure(within_epoch=True, others_may=trainer.is_last_batch)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self._fit.measure(within_epoch=True)

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self._fit.close("interrupted", exception)
        self.on_fit_end(trainer, module)

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        trainer.callbacks = [callback for callback in trainer.callbacks if callback is not self]
