"""What the Lightning callback records."""

import contextlib
import pickle
import sys
from pathlib import Path

import lightning.pytorch as pl
import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.plugins import AsyncCheckpointIO, MixedPrecision
from lightning.pytorch.strategies import SingleDeviceStrategy

from tb_lr_plugin._format.records import Setup
from tb_lr_plugin.lightning import LRCurveCallback
from tests.frameworks.lightning import lit
from tests.frameworks.torch import loop
from tests.frameworks.torch.oracle import assert_rates, run_of, weight
from tests.logs import data_of


def fit(folder, model, others=(), size=4, ckpt_path=None, ours=None, **options):
    listed = [ours or LRCurveCallback(folder), *others]
    trainer = lit.trainer(folder, **{"max_epochs": 3, "callbacks": listed, **options})
    trainer.fit(model, lit.batches(size), lit.batches(1), ckpt_path=ckpt_path)
    return trainer


def saved_weight(checkpoint):
    return torch.load(checkpoint.path)["state_dict"]["w"].item()


@pytest.mark.parametrize(
    ("pace", "options"),
    [
        ({}, {}),
        ({}, {"accumulate_grad_batches": 2}),
        ({}, {"max_steps": 6}),
        ({"frequency": 3}, {}),
        ({"interval": "epoch"}, {"accumulate_grad_batches": 2}),
        ({"interval": "epoch", "frequency": 2}, {}),
    ],
)
def test_the_rates_and_the_plan_are_what_was_applied(tmp_path, pace, options):
    model = lit.Oracle(**pace)
    fit(tmp_path, model, **options)

    (segment,) = data_of(tmp_path).segments
    assert len(set(model.falls)) > 1
    assert_rates(run_of(tmp_path).learning_rates["default"], model.falls)
    assert_rates(segment.plan["default"].series(), model.falls)
    per_epoch = 4 // options.get("accumulate_grad_batches", 1)
    assert segment.setup == Setup(1, "cpu", per_epoch, len(model.falls))
    assert segment.outcome == "finished"


@pytest.mark.parametrize("order", [1, -1])
def test_a_rate_that_another_callback_sets_is_seen_in_any_order(tmp_path, order):
    def assign(trainer, module, optimizer):
        optimizer.param_groups[0]["lr"] = 10.0 * (trainer.global_step + 1)

    model = lit.Oracle()
    both = [LRCurveCallback(tmp_path), callbacks.LambdaCallback(on_before_optimizer_step=assign)]
    fit(tmp_path, model, callbacks=both[::order], max_epochs=1)

    assert model.falls == [10, 20, 30, 40]
    assert_rates(run_of(tmp_path).learning_rates["default"], model.falls)


def test_a_test_after_the_fit_is_not_taken_for_another_training(tmp_path):
    class Tested(lit.Oracle):
        def test_step(self, *_):
            self.log("test_loss", 0.5)

    model = Tested(scores=[3, 1, 2])
    trainer = fit(tmp_path, model, ours=LRCurveCallback(), logger=True)
    trainer.test(model, lit.batches(1), verbose=False)

    run = data_of(trainer.log_dir)
    assert [segment.abandoned for segment in run.segments] == [False]
    assert [saved.step for _, saved in run.checkpoints()].count(12) == 1
    assert "test_loss" not in run.metric_names
    (note,) = run.notes
    assert note.endswith("it was logged outside training: test_loss.")


def test_an_update_that_the_scaler_skips_is_no_step(tmp_path):
    class Overflowing(lit.Oracle):
        def training_step(self, batch, index):
            return self.w * (torch.inf if index == 1 else 1)

    model = Overflowing().float()
    scaling = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    fit(tmp_path, model, plugins=[scaling], max_epochs=1)

    assert model.falls == [1, 3, 4]
    assert data_of(tmp_path).groups["default"].settings["loss_scaling"]
    assert_rates(run_of(tmp_path).learning_rates["default"], model.falls)


class Gan(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.weights = torch.nn.ParameterList([weight(), weight()])

    def training_step(self, *_):
        for optimizer, w in zip(self.optimizers(), self.weights, strict=True):
            optimizer.zero_grad()
            self.manual_backward(w * 1)
            optimizer.step()

    def validation_step(self, *_):
        self.log("val_loss", abs(self.weights[0].item() + 8))

    def configure_optimizers(self):
        named = [{"params": [self.weights[1]], "name": "critic"}]
        return torch.optim.SGD([self.weights[0]], lr=1.0), torch.optim.SGD(named, lr=0.5)


def test_several_optimizers_share_a_step_also_after_a_resume(tmp_path):
    fit(tmp_path, Gan())
    best, model = run_of(tmp_path).best(), Gan()
    fit(tmp_path, model, ckpt_path=best.checkpoint.path, max_epochs=4)

    assert (best.step, best.epoch) == (8, 2)
    assert [w.item() for w in model.weights] == [-16, -8]
    assert_rates(run_of(tmp_path).learning_rates["SGD"], [1] * 16)
    assert_rates(run_of(tmp_path).learning_rates["critic"], [0.5] * 16)


def test_neither_the_sanity_check_nor_a_stale_value_is_a_validation(tmp_path):
    model = lit.Oracle(scores=[3, 2])
    trainer = fit(tmp_path, model, check_val_every_n_epoch=2, max_epochs=5)
    trainer.validate(model, lit.batches(1), verbose=False)

    losses = run_of(tmp_path).metrics["val_loss"]
    assert (losses.steps.tolist(), losses.values.tolist()) == ([8, 16], [3, 2])
    assert run_of(tmp_path).best().epoch == 4


@pytest.mark.parametrize("checkpointing", [True, False])
@pytest.mark.parametrize("interval", [1.0, 0.5])
def test_the_best_is_kept_with_no_other_callback(tmp_path, checkpointing, interval):
    model = lit.Oracle(scores=[torch.nan, 2, 1, 3] if interval < 1 else [2, 1, 3])
    trainer = fit(tmp_path, model, enable_checkpointing=checkpointing, val_check_interval=interval)

    best = run_of(tmp_path).best()
    assert (best.step, best.epoch) == ((6, None) if interval < 1 else (8, 2))
    assert saved_weight(best.checkpoint) == -sum(model.falls[: best.step])
    steps = [saved.step for saved in run_of(tmp_path).checkpoints]
    assert len(steps) == len(set(steps))
    assert len(trainer.callbacks) == 1 + checkpointing


@pytest.mark.parametrize("checkpointing", [True, False])
def test_a_metric_logged_at_the_end_of_an_epoch_can_be_monitored(tmp_path, checkpointing):
    class Late(lit.Oracle):
        def on_train_epoch_end(self):
            self.log("error", [2.0, 1.0, 3.0][self.current_epoch])

    model, ours = Late(), LRCurveCallback(tmp_path, monitor="error")
    fit(tmp_path, model, ours=ours, enable_checkpointing=checkpointing)

    best = run_of(tmp_path).best()
    assert (best.metric, best.step, best.epoch) == ("error", 8, 2)
    assert saved_weight(best.checkpoint) == -sum(model.falls[:8])


@pytest.mark.parametrize("asynchronous", [False, True])
def test_the_users_saves_and_their_rotation_are_recorded(tmp_path, asynchronous):
    saver = callbacks.ModelCheckpoint(tmp_path / "saved", "{epoch}")
    model = lit.Oracle(scores=[2, 1, 3, 4])
    plugins = [AsyncCheckpointIO()] if asynchronous else None
    fit(tmp_path, model, [saver], max_epochs=4, plugins=plugins)

    saves = run_of(tmp_path).checkpoints
    assert [(saved.epoch, saved.metrics["val_loss"], saved.status) for saved in saves] == [
        (1, 2, "missing"),
        (2, 1, "present"),
        (3, 3, "missing"),
        (4, 4, "present"),
    ]
    assert saves[3].path == saver.best_model_path
    assert saved_weight(saves[1]) == -sum(model.falls[:8])
    with pytest.raises(LookupError, match="deleted by ModelCheckpoint"):
        saves[2].snippet()


def test_keep_best_0_only_records(tmp_path):
    ours = LRCurveCallback(tmp_path, keep_best=0)
    fit(tmp_path, lit.Oracle(), ours=ours, enable_checkpointing=False)
    assert run_of(tmp_path).best().checkpoint is None


def test_a_weights_only_checkpoint_offers_no_resume(tmp_path):
    fit(tmp_path, lit.Oracle(), [callbacks.ModelCheckpoint(save_weights_only=True)], max_epochs=1)
    with pytest.raises(LookupError, match="lacks the optimizer's state"):
        run_of(tmp_path).best().checkpoint.snippet("resume")


def test_a_strategy_that_saves_in_its_own_way_is_not_asked_to(tmp_path):
    class Sharded(SingleDeviceStrategy):
        def save_checkpoint(self, *args, **kwargs):
            pytest.fail("it was asked to save")

    with pytest.warns(UserWarning, match="Sharded saves in its own way"):
        fit(tmp_path, lit.Oracle(), strategy=Sharded(), enable_checkpointing=False)
    assert data_of(tmp_path).steps == 12


def test_an_early_stop_is_recorded(tmp_path):
    fit(tmp_path, lit.Oracle(scores=[1, 2]), [callbacks.EarlyStopping("val_loss", patience=1)])
    assert [(s.end, s.outcome) for s in data_of(tmp_path).segments] == [(8, "early-stop")]


@pytest.mark.parametrize("checkpointing", [True, False])
def test_an_exception_flushes_everything(tmp_path, checkpointing):
    class Failing(lit.Oracle):
        def training_step(self, batch, index):
            return self.w * (1 / (self.global_step != 6))

    savers = [callbacks.OnExceptionCheckpoint(tmp_path)] if checkpointing else []
    with pytest.raises(ZeroDivisionError):
        fit(tmp_path, Failing(), savers, enable_checkpointing=checkpointing)

    assert data_of(tmp_path).segments[0].outcome == "interrupted"
    assert_rates(run_of(tmp_path).learning_rates["default"], [1, 2, 3, 4, 5, 6])
    assert run_of(tmp_path).checkpoints[-1].step == (6 if checkpointing else 4)


def test_a_resume_branches_off_and_plans_from_there(tmp_path):
    fit(tmp_path, lit.Oracle(scores=[2, 1, 3], interval="epoch"))
    model = lit.Oracle(interval="epoch")
    fit(tmp_path, model, ckpt_path=run_of(tmp_path).best().checkpoint.path, max_epochs=4)

    segments = data_of(tmp_path).segments
    spans = [(part.start, part.end, part.abandoned) for part in segments]
    assert spans == [(0, 8, False), (8, 12, True), (8, 16, False)]
    assert_rates(segments[-1].rates["default"].series(), model.falls, steps=range(9, 17))
    assert_rates(segments[-1].plan["default"].series(), model.falls, steps=range(9, 17))


def test_a_second_fit_goes_on_and_a_new_model_starts_over(tmp_path):
    model, ours = lit.Oracle(), LRCurveCallback(tmp_path)
    fit(tmp_path, model, ours=ours, max_epochs=1)
    fit(tmp_path, model, ours=pickle.loads(pickle.dumps(ours)), max_epochs=1)
    assert_rates(run_of(tmp_path).learning_rates["default"], model.falls)

    fit(tmp_path, lit.Oracle(), ours=ours, max_epochs=1)
    assert [part.abandoned for part in data_of(tmp_path).segments] == [True, True, False]


@pytest.mark.parametrize("logger", [False, True])
def test_with_no_folder_each_model_gets_one_and_a_second_fit_carries_on(tmp_path, logger):
    ours, first, used = LRCurveCallback(), lit.Oracle(), []
    for model in (first, lit.Oracle(), first):
        fit(tmp_path, model, ours=ours, max_epochs=1, logger=logger)
        used.append(Path(ours.log_dir))

    assert used[0] == used[2] != used[1]
    assert {path.parent for path in used} == {tmp_path / ("lightning_logs" if logger else "runs")}
    assert not logger or [path.name for path in used[:2]] == ["version_0", "version_1"]
    assert_rates(run_of(used[0]).learning_rates["default"], first.falls)


def test_a_best_that_cannot_be_written_warns_once_and_stops_nothing(tmp_path):
    (tmp_path / "lr_curve").mkdir()
    (tmp_path / "lr_curve" / "best").write_text("A file is in the way.")
    model = lit.Oracle(scores=[3, 2, 1])
    with pytest.warns(UserWarning, match="could not save the best") as caught:
        fit(tmp_path, model, enable_checkpointing=False)

    assert sum("tb_lr_plugin" in str(warning.message) for warning in caught) == 1
    assert_rates(run_of(tmp_path).learning_rates["default"], range(1, 13))


def test_a_development_run_leaves_no_log(tmp_path):
    fit(tmp_path, lit.Oracle(), fast_dev_run=True)
    assert not (tmp_path / "lr_curve").exists()


def test_it_works_with_pytorch_lightning_too(tmp_path, monkeypatch):
    import pytorch_lightning

    # The callback takes its base classes from the packages that were imported before it.
    for name in (
        "lightning",
        "_frameworks.lightning.packages",
        "_frameworks.lightning.after_checkpoints",
    ):
        monkeypatch.delitem(sys.modules, f"tb_lr_plugin.{name}")
    from tb_lr_plugin.lightning import LRCurveCallback as ForBoth

    for package in (pytorch_lightning, pl):
        folder = tmp_path / package.__name__
        model = type("Oracle", (lit.Falling, package.LightningModule), {})(scores=[2, 1, 3])
        fit(folder, model, package=package, callbacks=ForBoth(folder))

        assert_rates(run_of(folder).learning_rates["default"], model.falls)
        assert saved_weight(run_of(folder).best().checkpoint) == -sum(model.falls[:8])


class Halves(pl.Callback):
    def on_train_epoch_end(self, trainer, module):
        module.w.data /= 2


@pytest.mark.parametrize("saver", [False, True])
def test_weights_that_change_after_validation_do_not_get_its_score(tmp_path, saver):
    class Witness(lit.Oracle):
        def validation_step(self, *_):
            self.log("val_loss", self.w.item())

    others = [Halves(), *([callbacks.ModelCheckpoint(tmp_path, save_top_k=-1)] if saver else [])]
    warns = pytest.warns(UserWarning, match="changed") if saver else contextlib.nullcontext()
    with warns:
        fit(tmp_path, Witness(), others, enable_checkpointing=saver)

    run = run_of(tmp_path)
    scored = [c for c in run.checkpoints if c.metrics and c.status == "present"]
    assert [saved_weight(c) for c in scored] == [c.metrics["val_loss"] for c in scored]
    assert run.best().checkpoint in scored


def test_a_pruned_model_does_not_get_the_score_of_the_one_before(tmp_path):
    pruning = callbacks.ModelPruning("l1_unstructured", amount=0.1, parameter_names=["weight"])
    saver = callbacks.ModelCheckpoint(tmp_path / "out", save_top_k=-1)
    listed = [LRCurveCallback(tmp_path, keep_best=0), pruning, saver]
    with pytest.warns(UserWarning, match="changed"):
        lit.trainer(tmp_path, callbacks=listed).fit(lit.Regression(), lit.TRAIN, lit.VALIDATION)
    assert [c.metrics for c in run_of(tmp_path).checkpoints] == [{}] * loop.EPOCHS
