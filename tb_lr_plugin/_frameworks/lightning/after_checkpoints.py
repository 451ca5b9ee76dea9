"""A second callback that sees what Lightning's checkpoint callbacks have saved.

Lightning runs checkpoint callbacks last, so this has to be one of them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from tb_lr_plugin._frameworks.lightning.hooks import LightningFit
from tb_lr_plugin._frameworks.lightning.packages import Checkpoint

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer


class AfterCheckpoints(Checkpoint):
    """A callback that runs after the checkpoint callbacks, to save a best that they did not.

    It serves one `fit`, and is never added alone, since it would become
    `trainer.checkpoint_callback`.
    """

    def __init__(self, fit: LightningFit, trainer: Trainer) -> None:
        self._fit = fit
        # A new list, because Lightning is going through the old one.
        trainer.callbacks = [*trainer.callbacks, self]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Gives a pickle or a copy of the Trainer a callback of Lightning's that does nothing."""
        return Checkpoint.__bases__[0], ()

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Logs new metrics, and saves the weights if they are the best and nobody else will."""
        # After an epoch's last batch, the others have not had their turn yet.
        self._fit.measure(within_epoch=True, others_may=trainer.is_last_batch)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Logs the epoch's new metrics, and saves the weights if they are the best and unsaved."""
        self._fit.measure(within_epoch=True)

    def on_exception(
        self, trainer: Trainer, module: LightningModule, exception: BaseException
    ) -> None:
        """Closes the recording as interrupted, and removes this callback from the trainer."""
        self._fit.close("interrupted", exception)
        self.on_fit_end(trainer, module)

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Removes this callback from the trainer."""
        trainer.callbacks = [callback for callback in trainer.callbacks if callback is not self]
