"""Records one `Trainer.fit` of Lightning."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from tb_lr_plugin._analysis.series import Steps
from tb_lr_plugin._checkpoints.formats.lightning import LightningDetails
from tb_lr_plugin._format.records import Setup
from tb_lr_plugin._frameworks.classes import class_names
from tb_lr_plugin._frameworks.lightning import private
from tb_lr_plugin._frameworks.lightning.saves import LightningSaves
from tb_lr_plugin._frameworks.options import Options
from tb_lr_plugin._frameworks.torch import hparams
from tb_lr_plugin._frameworks.torch.trainer import TrainerAdapter, scaling
from tb_lr_plugin._record.settings import RUNS, Settings
from tb_lr_plugin._record.values import scalars

if TYPE_CHECKING:
    from lightning.pytorch import Trainer
    from lightning.pytorch.utilities.types import LRSchedulerConfig

# Callbacks that change the rates, or the pace of the updates, on their own.
_UNPLANNED = {"BaseFinetuning", "GradientAccumulationScheduler", "StochasticWeightAveraging"}
# What is taken from the `hparams` of the module and of the data module.
_RECORDED_HPARAMS = ("batch_size", "seed", "dropout", "label_smoothing")


class LightningFit(TrainerAdapter):
    """The recording of one `Trainer.fit`. No method raises. Every rank must call each of them."""

    def __init__(self, options: Options, trainer: Trainer) -> None:
        self._trainer = trainer
        settings = _settings_for(options, trainer)
        super().__init__(settings, trainer.lightning_module, trainer.is_global_zero)
        self._saves: LightningSaves | None = None
        self._seen: dict[str, object] = dict(trainer.callback_metrics)
        #: What was logged since the last batch, and the epoch that this batch completed.
        self._logged: dict[str, float] = {}
        self._epoch: int | None = None
        self._global_step = trainer.global_step
        with self.faults.guard("watch the checkpoints"):
            self._saves = LightningSaves(trainer, self)
        with self.faults.guard("watch the optimizers"):
            self._follow_optimizers()
            self._describe_run()
        with self.faults.guard("read the trainer's settings"):
            self.session.log_hparams(hparams.plain(_hparams(trainer)))

    def counter(self) -> int:
        """Returns the trainer's own count of updates."""
        return int(self._trainer.global_step)

    def is_sharded(self) -> bool:
        """Whether the trainer's strategy has each rank save its own part of a checkpoint."""
        return private.is_sharded(self._trainer.strategy)

    def begin_batch(self) -> None:
        """Begins a new step, and after an epoch's end follows any new optimizer or scheduler."""
        # Between epochs a callback may have replaced an optimizer or a scheduler.
        if self._epoch is not None:
            with self.faults.guard("watch the optimizers"):
                self._follow_optimizers()
        self._logged, self._epoch = {}, None
        self.updates.end_step()

    def end_batch(self, outputs: object) -> None:
        """Adds up a batch's loss from `outputs`, and logs the mean after each update."""
        trainer, loss = self._trainer, self.loss
        loss.add(outputs.get("loss") if isinstance(outputs, Mapping) else outputs)
        if (global_step := trainer.global_step) != self._global_step:
            self._global_step = global_step
            # Lightning divides each loss by this number, also in an epoch's shorter last update.
            loss.end_update(trainer.accumulate_grad_batches / max(loss.batches, 1))

    def measure(self, within_epoch: bool, others_may: bool = False) -> None:
        """Logs the metrics that are new, and keeps the weights if they are the best.

        `within_epoch` says that the trainer has not yet moved on to the next epoch, and
        `others_may` that another callback may still save these weights.
        """
        with self.faults.guard("record the metrics"):
            self.updates.count_waiting()
            self._log_metrics(within_epoch)
        with self.faults.guard("save the best checkpoint"):
            if self._saves:
                self._saves.save_if_best(others_may)

    def _log_metrics(self, within_epoch: bool) -> None:
        """Logs what the module has logged since the last call, with the epoch if it ends here."""
        trainer = self._trainer
        # Lightning keeps a metric until it is logged again, and then has a new tensor for it.
        metrics = dict(trainer.callback_metrics)
        new = {name: value for name, value in metrics.items() if self._seen.get(name) is not value}
        self._seen = metrics
        values = {name: value for name, value in scalars(new).items() if name not in self._logged}
        self._logged.update(values)
        ends_epoch = within_epoch and trainer.is_last_batch
        news = values or (ends_epoch and self._epoch is None)
        if ends_epoch:
            self._epoch = trainer.current_epoch + 1
        if news:
            state = self._plateaus(scalars(metrics)) if ends_epoch else None
            self.log_metrics(values, self._epoch, state)

    def _plateaus(self, metrics: Mapping[str, float]) -> LightningDetails:
        """Returns checkpoint details that list the ReduceLROnPlateau schedulers due a step.

        Lightning steps them after the epoch's saves, so a resume must make up for that step.
        """
        trainer = self._trainer
        due = [
            (index, config.scheduler.last_epoch, metrics[config.monitor])
            for index, config in enumerate(trainer.lr_scheduler_configs)
            if config.reduce_on_plateau and config.interval == "epoch"
            if (trainer.current_epoch + 1) % config.frequency == 0
            if math.isfinite(metrics.get(config.monitor, math.nan))
        ]
        if not due or not trainer.lightning_module.automatic_optimization:
            return {}
        package = type(trainer.fit_loop).__module__.partition(".")[0]
        return {"plateaus": due, "package": package}

    def _follow_optimizers(self) -> None:
        """Hooks into each of the trainer's optimizers, and tells the hooks of their schedulers."""
        for optimizer in self._trainer.optimizers:
            # Without an optimizer, Lightning makes one up that has no groups.
            if optimizer.param_groups:
                self.updates.follow(optimizer)
        automatic = self._trainer.lightning_module.automatic_optimization
        configs = self._trainer.lr_scheduler_configs
        for config in configs:
            hooks = self.updates.follow(config.scheduler.optimizer)
            hooks.evidence.add(config.scheduler)
            if all(hooks.scheduler is not other.scheduler for other in configs):
                pace = {"interval": config.interval, "frequency": config.frequency}
                scaler = getattr(self._trainer.precision_plugin, "scaler", None)
                scaled = scaling(scaler, self._trainer.strategy.model)
                hooks.schedule(config.scheduler, **(pace if automatic else {}), **scaled)

    def _describe_run(self) -> None:
        """Logs the parameter groups, the run's length and devices, and its planned rates."""
        trainer = self._trainer
        self.updates.accumulation = trainer.accumulate_grad_batches
        for hooks, _ in self.updates.living():
            hooks.bind(self.session)
        per_epoch = left = None
        # With manual optimization, only the user's code knows how many updates a batch has.
        automatic = trainer.lightning_module.automatic_optimization
        if automatic and math.isfinite(trainer.num_training_batches):
            per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        if automatic and 0 < (total := trainer.estimated_stepping_batches) < math.inf:
            left = max(int(total) - trainer.global_step, 0)
        last_step = None if left is None else self.session.step + left
        device = trainer.strategy.root_device.type
        self.session.set_up(Setup(trainer.world_size, device, per_epoch, last_step))

        if left:
            self._plan(left, per_epoch)

    def _plan(self, left: int, per_epoch: int | None) -> None:
        """Logs the planned rates of the remaining `left` updates, if one scheduler decides them."""
        trainer = self._trainer
        is_meddled_with = any(_UNPLANNED & class_names(other) for other in trainer.callbacks)
        if is_meddled_with or len(trainer.lr_scheduler_configs) != 1:
            return
        config = trainer.lr_scheduler_configs[0]
        every_update = config.interval == "step" and config.frequency == 1
        regular = per_epoch and (config.interval == "epoch" or trainer.accumulate_grad_batches == 1)
        if every_update or regular:
            ticks = partial(_ticks, config, per_epoch or 1, trainer.global_step)
            self.plan_updates(self.updates.follow(config.scheduler.optimizer), left, ticks)


def _settings_for(options: Options, trainer: Trainer) -> Settings:
    """Returns the settings of a fit. With no folder given, it goes beside its logger's own log."""
    own = None
    if not options.is_given:
        folders = (getattr(logger, "log_dir", None) for logger in trainer.loggers)
        # Each rank numbers a logger's version for itself, and rank 0 has made the folder by now.
        own = trainer.strategy.broadcast(next((f for f in folders if isinstance(f, str)), None))
    under = os.path.join(trainer.default_root_dir, RUNS)
    return options.for_training(trainer.lightning_module, own, under)


def _hparams(trainer: Trainer) -> dict[str, object]:
    """Returns the settings of a Trainer that are recorded. The batch size is one process's."""
    found: dict[str, object] = {}
    if seed := os.environ.get("PL_GLOBAL_SEED"):  # `seed_everything` sets it.
        found["seed"] = int(seed)
    for owner in (trainer.datamodule, trainer.lightning_module):
        given = getattr(owner, "hparams", {})
        found |= {
            name: given[name]
            for name in _RECORDED_HPARAMS
            if isinstance(given, dict) and name in given
        }
    batches = getattr(trainer.train_dataloader, "batch_sampler", None)
    found["batch_size"] = getattr(batches, "batch_size", found.get("batch_size"))
    found["gradient_accumulation_steps"] = trainer.accumulate_grad_batches
    found["precision"] = str(trainer.precision)
    by_value = trainer.gradient_clip_algorithm == "value"
    found["max_grad_value" if by_value else "max_grad_norm"] = trainer.gradient_clip_val
    first = trainer.optimizers[0]
    return found | (hparams.of_optimizer(first) if first.param_groups else {})


def _ticks(config: LRSchedulerConfig, per_epoch: int, start: int, updates: Steps) -> Steps:
    """Returns how often Lightning steps a scheduler during so many `updates` after `start`."""

    def since_the_beginning(done: Any) -> Any:
        epochs, batches = divmod(done, per_epoch)
        if config.interval == "epoch":
            return epochs // config.frequency
        return epochs * (per_epoch // config.frequency) + batches // config.frequency

    ticks: Steps = since_the_beginning(start + updates) - since_the_beginning(start)
    return ticks
