"""Each private name of Lightning that we use still exists, and means what we take it to."""

import pytest
from lightning.pytorch import strategies
from lightning.pytorch.plugins import AsyncCheckpointIO, TorchCheckpointIO

from tb_lr_plugin._frameworks.lightning import private
from tests.frameworks.lightning import lit


def test_a_module_gives_its_trainer_or_none(tmp_path):
    model = lit.Oracle()
    assert private.attached_trainer(model) is None
    model.trainer = trainer = lit.trainer(tmp_path)
    assert private.attached_trainer(model) is trainer


@pytest.mark.parametrize(
    ("strategy", "sharded", "together"),
    [
        (strategies.DDPStrategy(), False, False),
        (strategies.FSDPStrategy(state_dict_type="full"), True, False),
        (strategies.FSDPStrategy(state_dict_type="sharded"), True, True),
        (strategies.ModelParallelStrategy(save_distributed_checkpoint=False), True, False),
        (strategies.ModelParallelStrategy(save_distributed_checkpoint=True), True, True),
    ],
)
def test_a_strategy_shows_how_it_saves(strategy, sharded, together):
    assert private.is_sharded(strategy) == sharded
    assert private.saves_shards_together(strategy) == together


def test_a_job_behind_an_asynchronous_save_finds_its_file(tmp_path):
    saver = AsyncCheckpointIO(TorchCheckpointIO())
    saver.save_checkpoint({}, tmp_path / "a.ckpt")
    assert private.background_saver(saver).submit((tmp_path / "a.ckpt").exists).result()
    saver.teardown()
