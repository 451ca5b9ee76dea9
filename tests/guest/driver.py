"""Runs jobs of one framework, each in a process and a folder of its own, and notes what they left.

    python -m tests.guest.driver FRAMEWORK PLAN

PLAN is a JSON file that lists the runs, each with its `folder`, `habits`, `side` and `fault`.
A framework takes seconds to import, so it is imported once and each run is a fork.
"""

import gc
import hashlib
import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.guest.habits import Habits
from tests.guest.user import BALLAST, LOG_DIR, User


def become(job, run):
    """Runs the job in this process, and ends it as a script ends."""
    os.chdir(f"{run['folder']}/disk")
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(f"{run['folder']}/{name}", os.O_WRONLY | os.O_CREAT), number)
    if run["fault"]:
        importlib.import_module("tests.guest.faults").plant(run["fault"])
    User(Habits(**run["habits"]), run["side"], f"{run['folder']}/seen.json").run(job.train)
    sys.exit()


def users_files(disk):
    """Returns what lies outside our folder: a link's target, or a file's mode and digest."""
    found = {}
    for path in sorted(disk.rglob("*")):
        name = path.relative_to(disk)
        if name.parts[0] == LOG_DIR:
            continue
        if path.is_symlink():
            found[str(name)] = f"link to {os.readlink(path)}"
        elif path.is_file():
            digest = hashlib.sha256(path.read_bytes()).hexdigest()[:12]
            found[str(name)] = f"{path.stat().st_mode:o} {digest}"
        else:
            found[str(name)] = "folder"
    return found


def main(framework, plan):
    job = importlib.import_module(f"tests.guest.jobs.{framework}")
    gc.freeze()  # Or each fork's collections would walk the whole framework, and copy its pages.
    for run in json.loads(Path(plan).read_text()):
        folder = Path(run["folder"])
        (disk := folder / "disk").mkdir(parents=True)
        if run["habits"]["tight_disk"]:
            size = f"size={int(2.5 * 4 * BALLAST)}"
            subprocess.run(["mount", "-t", "tmpfs", "-o", size, "none", disk], check=True)
        if (child := os.fork()) == 0:
            become(job, run)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        left = {"exit status": status, "files": users_files(disk)}
        (folder / "left.json").write_text(json.dumps(left))
        if (disk / LOG_DIR).exists():  # A mounted disk goes with this process.
            shutil.copytree(disk / LOG_DIR, folder / LOG_DIR, symlinks=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
