"""Installed outside the checkout and with no Node: train, open the tab, copy, restore."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from tests.main_job import copy_from_tab
from tests.support import ROOT
from tests.test_main_job import follow_the_readme


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with the files as they are now, and nothing that was built."""
    folder = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-C", folder
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run(*git, *arguments)
    return folder


@pytest.fixture(scope="module")
def without_node(tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    for name in ("git", "git-upload-pack", "sh", "uname"):
        (tools / name).symlink_to(shutil.which(name))
    return {**{k: v for k, v in os.environ.items() if k != "PYTHONPATH"}, "PATH": str(tools)}


def environment(folder):
    """It borrows the frameworks of this one, which are gigabytes, but not our package."""
    venv.create(folder)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    launcher = folder / "bin" / "tensorboard"
    launcher.write_text(
        f"#!{folder}/bin/python\nfrom tensorboard.main import run_main\nrun_main()\n"
    )
    launcher.chmod(0o755)
    return folder / "bin"


def built_wheel(source, folder, env):
    run(sys.executable, "-m", "build", "--outdir", folder, source, env=env)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as archive, tarfile.open(sdist) as tar:
        for names in (archive.namelist(), tar.getnames()):
            bundled = {name.rpartition("/static/")[2] for name in names if "/static/" in name}
            assert bundled == {"index.js", "THIRD_PARTY_NOTICES.txt"}
            assert not any("node_modules" in name for name in names)
    return wheel


def installed(package, folder, env):
    """Installs the package into a new environment, and returns that one's folder of commands."""
    here = {"env": env, "cwd": folder}
    tools = environment(folder / "venv")
    python = tools / "python"
    run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", package, **here)
    assert str(folder) in run(python, "-c", "import tb_lr_plugin as p; print(p.__file__)", **here)
    return tools


def test_the_readmes_job_from_a_wheel(source, without_node, tmp_path):
    tools = installed(built_wheel(source, tmp_path / "dist", without_node), tmp_path, without_node)
    follow_the_readme(tools / "python", tmp_path)

    hooked = "import sys; print('tb_lr_plugin._launch.process' in sys.modules)"
    record = tools / "tb-lr", "record", tools / "python", "-c", hooked
    assert run(*record, env=without_node, cwd=tmp_path) == "True\n"


def test_the_demo_from_a_git_url(source, without_node, tmp_path):
    here = {"env": without_node, "cwd": tmp_path}
    tools = installed(f"git+file://{source}", tmp_path, without_node)
    python = tools / "python"
    demo = shutil.copytree(source / "demo", tmp_path / "demo")
    run(python, demo / "train.py", "--log-dir", "runs", "--no-sweep", **here)
    rows = [line.split() for line in run(tools / "tb-lr", "runs", "runs", **here).splitlines()[1:]]
    assert len(rows) == 6
    assert all(int(step) < int(steps) for _, _, _, step, steps, *_ in rows)

    snippet, shown = copy_from_tab(tools / "tensorboard", **here)
    check = """
import numpy as np
images, labels = digits.validation_data
chances = np.asarray(model(images))[np.arange(len(labels)), labels]
print(-np.log(np.maximum(chances, 1e-7)).mean())
"""
    before = """
import digits, tensorflow_loop
model, optimizer = digits.network(), tensorflow_loop.adam()
"""
    loss = float(run(python, "-c", before + snippet + check, env=without_node, cwd=demo))
    assert loss == pytest.approx(float(rows[0][1]), rel=1e-4)
    assert loss == pytest.approx(shown, rel=1e-4)
