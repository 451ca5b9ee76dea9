"""Writes third-party event files for tests, with TensorBoard's own messages and its own framing."""

import io
import struct
from pathlib import Path

from tensorboard.compat.proto import event_pb2, types_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from tb_lr_plugin._read.directory import LogDirectory

#: Long ago, so that no file's own time falls into a log by chance.
BEGINNING = 1_600_000_000


def framed(data):
    out = io.BytesIO()
    RecordWriter(out).write(data)
    return out.getvalue()


def event(tag, value, step, time=BEGINNING, tensor=False):
    message = event_pb2.Event(wall_time=time, step=step)
    entry = message.summary.value.add(tag=tag)
    if tensor:
        entry.metadata.plugin_data.plugin_name = "scalars"
        entry.tensor.dtype = types_pb2.DT_FLOAT
        entry.tensor.tensor_shape.SetInParent()
        entry.tensor.tensor_content = struct.pack("<f", value)
    else:
        entry.simple_value = value
    return message


def record(*arguments, **options):
    return framed(event(*arguments, **options).SerializeToString())


class Log:
    """A training process. Its clock moves on ten seconds with each call of `add`."""

    def __init__(self, folder, time=BEGINNING, tick=10):
        self.folder, self.time, self.tick = Path(folder), time, tick
        self.began = int(time)

    def path(self, part=""):
        return self.folder / part / f"events.out.tfevents.{self.began}.host"

    def add(self, step, scalars, part=""):
        self.time += self.tick
        self.path(part).parent.mkdir(parents=True, exist_ok=True)
        with self.path(part).open("ab") as file:
            for tag, value in scalars.items():
                file.write(record(tag, value, step, self.time))
        return self

    def again(self):
        """A later process, into the same folder."""
        return Log(self.folder, self.time + 1000, self.tick)


#: Exact in float32. The best is the third.
LOSSES = [0.75, 0.5, 0.125, 0.25, 0.375]


def by_epoch(folder, losses=LOSSES, first=0, metric="val_loss", rate="lr"):
    log = folder if isinstance(folder, Log) else Log(folder)
    for epoch, loss in enumerate(losses, first):
        log.add(epoch, {rate: 0.5**epoch, metric: loss})
    return log


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"weights")


def opened(folder, checkpoint_dir=None):
    directory = LogDirectory({"": str(folder)}, checkpoint_dir and str(checkpoint_dir))
    directory.refresh()
    return directory


def only_run(folder, checkpoint_dir=None):
    directory = opened(folder, checkpoint_dir)
    assert directory.problems == []
    (run,) = directory.runs().values()
    return run


def notes(folder, checkpoint_dir=None):
    return " ".join(only_run(folder, checkpoint_dir).notes)
