"""Metrics at every step are stored as chunks, and mean what they would as records."""

import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tb_lr_plugin import Recorder
from tb_lr_plugin._format.framing import intact_records
from tb_lr_plugin._read.directory import LogDirectory
from tb_lr_plugin._read.events import scalars
from tb_lr_plugin._record.writing import WritingSession
from tests.logs import event_files, only_run


def test_a_rate_and_a_loss_come_back_bit_for_bit_at_under_eighteen_bytes_a_step(tmp_path):
    rates, losses = np.random.default_rng(0).random((2, 100_000))
    with Recorder(tmp_path, monitor=None, verbose=False) as recorder:
        for rate, loss in zip(rates.tolist(), losses.tolist(), strict=True):
            recorder.step(rate)
            recorder.log_metrics({"loss": loss})
    run, (file,) = only_run(tmp_path), event_files(tmp_path)
    assert run.metrics["loss"].values.tobytes() == losses.tobytes()
    assert run.metrics["loss"].steps.tolist() == list(range(1, 100_001))
    assert run.learning_rates["default"].values.tobytes() == rates.tobytes()
    assert file.stat().st_size < 18 * len(rates)

    with file.open("rb") as stream:
        mirrored = [s for data in intact_records(stream) for s in scalars.parse(data)]
    steps = [step for tag, step, *_ in mirrored if tag == "loss"]
    assert (steps[:100], steps[-1]) == (list(range(1, 101)), 100_000)
    assert len(steps) < 1000


MOVES = st.sampled_from("step step step loss loss both val save flush epoch resume".split())


def summary(folder, moves, with_epochs):
    """Plays the moves, and returns all that a reader is told."""
    recorder, epoch = Recorder(folder / "run", keep_best=0, verbose=False), 1
    for index, move in enumerate(["step", "val", *moves]):
        told = epoch if with_epochs else None
        if move == "resume":
            recorder.log_metrics({"val_loss": 9.0}, told)
            recorder.close()
            recorder = Recorder(folder / "run", keep_best=0, verbose=False)
        if move in ("step", "resume", "epoch"):
            epoch += move != "step"
            recorder.step(1 / (index + 1))
        elif move == "save":
            (folder / f"{index}.bin").write_text(str(index))
            recorder.log_checkpoint(folder / f"{index}.bin")
        elif move == "flush":
            recorder._loop.session.flush()
        else:
            names = {"loss": ["loss"], "both": ["loss", "norm"], "val": ["val_loss"]}[move]
            recorder.log_metrics(dict.fromkeys(names, index / 3), told)
    recorder.log_metrics({"val_loss": 9.0})
    recorder.close()
    run = only_run(folder / "run")
    return (
        [(part.start, part.end, part.abandoned) for part in run._data.segments],
        [
            {n: (r.steps.tolist(), r.values.tolist()) for n, r in sorted(part.metrics.items())}
            for part in run._data.segments
        ],
        [
            (s.steps.tolist(), s.x.tolist())
            for p in run._data.segments
            if (s := p.scales.get("epoch"))
        ],
        [(saved.step, saved.epoch, saved.metrics) for saved in run.checkpoints],
    )


@settings(max_examples=120)
@given(st.lists(MOVES, max_size=25), st.booleans())
def test_chunks_mean_what_records_would(tmp_path_factory, moves, with_epochs):
    chunked = summary(tmp_path_factory.mktemp("chunks"), moves, with_epochs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(WritingSession, "note_metrics", lambda *_: False)
        assert chunked == summary(tmp_path_factory.mktemp("records"), moves, with_epochs)


def test_a_tensor_is_copied_at_once_and_read_by_the_thread_that_trains(tmp_path):
    import torch

    readers = set()

    class Spy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), options=None):
            if function.__name__ in ("__float__", "item", "tolist"):
                readers.add(threading.current_thread())
            return super().__torch_function__(function, types, arguments, options)

    total = torch.zeros(()).as_subclass(Spy)
    with Recorder(tmp_path, monitor=None, verbose=False) as recorder:
        for _ in range(3):
            recorder.step(0.1)
            total += 1
            recorder.log_metrics({"loss": total, "grad": torch.ones(1, requires_grad=True) * 2}, 1)
        flusher = threading.Thread(target=recorder._loop.session.flush)
        flusher.start()
        flusher.join()
    assert readers == {threading.current_thread()}
    assert {n: s.values.tolist() for n, s in only_run(tmp_path).metrics.items()} == {
        "loss": [1, 2, 3],
        "grad": [2, 2, 2],
    }


@pytest.mark.parametrize("own", [False, True])
def test_a_monitor_at_every_step_is_warned_of_and_its_best_is_still_kept(own, tmp_path):
    with pytest.warns(UserWarning, match="one lucky batch") as said:  # noqa: SIM117
        with Recorder(tmp_path / "run", monitor="loss", verbose=False) as recorder:
            for step in range(1, 61):
                recorder.step(0.1)
                recorder.log_metrics({"loss": abs(step - 40)})
                if own:
                    recorder.save_if_best(lambda path, step=step: Path(path).write_text(str(step)))
                elif step % 10 == 0:
                    (tmp_path / "last.bin").write_text(str(step))
                    recorder.log_checkpoint(tmp_path / "last.bin")
    run = only_run(tmp_path / "run")
    assert (len(said), len(run.metrics["loss"])) == (1, 60)
    assert Path(run.best().checkpoint.path).read_text() == "40"


def test_a_live_run_is_followed_and_an_earlier_look_stays_as_it_was(tmp_path):
    directory, looks = LogDirectory({"": str(tmp_path)}), []
    with Recorder(tmp_path, monitor=None, verbose=False) as recorder:
        for step in range(1, 40_001):
            recorder.step({"head": 1 / step, "body": 1e-5})
            if step % 3 == 0:
                recorder.log_metrics({"loss": step / 7})
            if step % 31 == 0:
                recorder._loop.session.flush()
            if step % (31 * 300) == 0:
                directory.refresh()
                looks.append((step, directory.runs()["."]))
    for step, run in looks:
        steps = np.arange(1, step + 1)
        assert np.array_equal(run.rates["head"].series().values, 1 / steps)
        assert np.array_equal(run.rates["body"].series().values, np.full(step, 1e-5))
        assert np.array_equal(run.metric("loss").values, steps[2::3] / 7)
