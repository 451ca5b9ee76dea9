"""What tests of every part share."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

WITHOUT_US = 'import sys; sys.modules["tb_lr_plugin"] = None\n'


def run_python(code, *arguments, cwd=None, env=None, executable=sys.executable, timeout=300):
    """Runs `code` in a new process and returns what it printed."""
    done = subprocess.run(
        [str(executable), "-c", textwrap.dedent(code), *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, f"{code[:2000]}\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}"
    return done.stdout


def run_snippets(cases, **options):
    """Runs snippets in one new process that cannot import us, and returns their results by name.

    `cases` maps a name to (the user's own code, the snippet, code that sets `result`). Each gets
    a namespace of its own. They share the process because a framework takes seconds to import.
    """
    sources = {
        name: "\n".join((textwrap.dedent(before), snippet, textwrap.dedent(after)))
        for name, (before, snippet, after) in cases.items()
    }
    driver = f"""
import json, traceback
results, failures = {{}}, []
for name, source in {sources!r}.items():
    scope = {{"__name__": "__main__"}}
    try:
        exec(compile(source, name, "exec"), scope)
        results[name] = scope["result"]
    except Exception:
        failures.append(f"{{name}} failed:\\n{{traceback.format_exc(limit=1)[-700:]}}")
if failures:
    sys.exit("\\n".join(failures))
print("\\n" + json.dumps(results, default=lambda value: value.tolist()))
"""
    return json.loads(run_python(WITHOUT_US + driver, **options).splitlines()[-1])
