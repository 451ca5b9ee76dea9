"""Small logs, written through the public Recorder."""

from tb_lr_plugin import Recorder, load
from tb_lr_plugin._api.logs import open_directory

STEPS = 10


def record(log_dir, losses, first_epoch=1, save=None, rate=lambda epoch: 0.1, **options):
    """One epoch for each loss. `save(epoch)` gives the path to write a checkpoint to, if any."""
    with Recorder(log_dir, **options) as recorder:
        for epoch, loss in enumerate(losses, first_epoch):
            for _ in range(STEPS):
                recorder.step(lr=rate(epoch))
            recorder.log_metrics({options.get("monitor", "val_loss"): loss}, epoch=epoch)
            if save and (path := save(epoch)):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(weights(epoch, loss))
                recorder.log_checkpoint(path)


def weights(epoch, loss):
    return f"weights of epoch {epoch}, which scored {loss}"


def only_run(log_dir, **options):
    (run,) = load(log_dir, **options).runs.values()
    return run


def event_files(log_dir):
    return sorted(
        (log_dir / "lr_curve").glob("events.out.tfevents.*"), key=lambda p: p.name.split(".")[4]
    )


def data_of(log_dir):
    """What the tab is built from: it also has the groups, the setup, the plan and the attempts."""
    directory = open_directory(log_dir, None)
    directory.refresh()
    return directory.runs(None)["."]
