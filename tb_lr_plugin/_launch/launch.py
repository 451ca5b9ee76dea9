"""What all processes of one `tb-lr record` share: its options, and a count of its trainings."""

import itertools
import json
import os
import shutil
import sys
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Launch:
    """One call of `tb-lr record`, which hands these fields to its processes as JSON."""

    log_dir: str | None
    monitor: str | None
    mode: str
    keep_best: int
    printed: list[str]
    #: A temporary folder, in which each training of any process leaves an empty subfolder.
    scratch: str
    #: The id of the process that the command itself runs in.
    first_process: int

    @staticmethod
    def from_environment() -> "Launch":
        """Returns the options of `tb-lr record`, from the JSON in the variable TB_LR_RECORD."""
        return Launch(**json.loads(os.environ["TB_LR_RECORD"]))

    def count_training(self) -> int:
        """Counts one more training, and returns its number. All ranks of it get the same one."""
        for number in itertools.count(1):
            try:
                os.makedirs(os.path.join(self.scratch, f"{rank()}-{number}"))
            except FileExistsError:
                continue
            break
        return number

    def has_trained(self) -> bool:
        """Whether any process of this command has begun a training."""
        return os.path.isdir(self.scratch) and bool(os.listdir(self.scratch))

    def new_run(self) -> str | None:
        """Counts a training, and returns its `log_dir`. None leaves the choice to the Recorder."""
        number = self.count_training()
        if self.log_dir is None or number == 1:
            return self.log_dir
        return f"{self.log_dir}/training_{number}"

    def arguments(self, log_dir: str | None) -> dict[str, Any]:
        """Returns the arguments for a Recorder or a callback."""
        from tb_lr_plugin._record.settings import FIRST_SCORE

        monitor = self.monitor or FIRST_SCORE
        return {
            "log_dir": log_dir,
            "monitor": monitor,
            "mode": self.mode,
            "keep_best": self.keep_best,
        }

    def clean_up(self) -> None:
        """Deletes the temporary folder that counts the trainings, if this is the first process."""
        if os.getpid() == self.first_process:
            shutil.rmtree(self.scratch, ignore_errors=True)


def rank() -> int:
    """Returns this process's rank in a torch job, also before its process group has formed."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    return int(os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or 0)
