"""What `tb-lr record` does for any command, with no framework."""

import os
import signal
import sys

import pytest
from click.testing import CliRunner

from tb_lr_plugin._cli import main
from tests.launch.scripts import record, succeeded
from tests.support import ROOT


def test_the_input_the_output_the_arguments_and_the_exit_status_are_the_commands_own(tmp_path):
    code = "import sys; print(input(), *sys.argv[1:], 'numpy' in sys.modules); sys.exit(7)"
    command = sys.executable, "-c", code, "--mode", "--help"
    done = record(tmp_path, "--printed", "(?P<val_loss>typed)", *command, input="typed\n")
    assert (done.returncode, done.stdout) == (7, "typed --mode --help False\n")
    assert "nothing was captured" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
def test_a_signal_ends_the_command_as_it_would_without_us(tmp_path):
    done = record(tmp_path, "--", "sh", "-c", "kill -PIPE $$")
    assert done.returncode == -signal.SIGPIPE
    assert "If none does, nothing was" in done.stderr


def test_the_users_sitecustomize_runs_and_ours_leaves_the_path(tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "sitecustomize.py").write_text("MARK = 'theirs'")
    script = "import sitecustomize, sys; print(sitecustomize.MARK, '_launch' in str(sys.path))"
    path = os.pathsep.join([str(ROOT), str(tmp_path / "theirs")])
    done = succeeded(record(tmp_path, script=script, env={"PYTHONPATH": path}))
    assert done.stdout == "theirs False\n"


def test_a_python_that_lacks_the_package_runs_and_says_so(tmp_path):
    (tmp_path / "hiding" / "tb_lr_plugin").mkdir(parents=True)
    (tmp_path / "hiding" / "tb_lr_plugin" / "__init__.py").write_text("raise ImportError")
    script = """
    import os, subprocess, sys
    os.environ["PYTHONPATH"] = os.pathsep.join(["hiding", os.environ["PYTHONPATH"]])
    subprocess.run([sys.executable, "-c", "print('it ran')"], check=True)
    """
    done = succeeded(record(tmp_path, script=script))
    assert done.stdout == "it ran\n"
    assert "is not recorded" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--printed", "loss (", "python"], "no regular expression"),
        (["--printed", r"loss (\S+)", "python"], "no named group"),
        (["--monitor", "zeta", sys.executable], "low or a high 'zeta'"),
        (["train.py"], "tb-lr record -- python train.py"),
        ([sys.executable, "-u", "-I", "train.py"], "With -I"),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_runs(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["record", *arguments])
    assert result.exit_code == 2
    assert cause in result.output
