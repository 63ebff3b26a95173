import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from blocks import back_end_problem, run, wait_for
from convo.code_utils import create_virtual_env
from convo.coding._files import write_file
from convo.coding._memory_limit import memory_bytes
from convo.coding._sandbox import SandboxCodeExecutor
from convo.runtime._secrets import keep_private
from needs import needs

SECRET = "made-up-secret"


def applies_to(name, kind):
    return name == "sandbox"


def test_system_and_python_are_read_only_and_the_rest_is_absent(make):
    code = f"""
        import os
        print([path for path in ["/", "/usr", "/etc", "/dev", {sys.prefix!r}] if os.access(path, os.W_OK)])
        print(os.access("/proc/sys/kernel/core_pattern", os.W_OK), os.access("/tmp", os.W_OK))
        print([path for path in ["/run", "/var/run", "/etc/shadow", {__file__!r}] if os.path.exists(path)])
        print(sum(name.isdigit() for name in os.listdir("/proc")))
    """
    assert run(make(), code).output.splitlines() == ["[]", "False True", "[]", "2"]


@pytest.mark.parametrize("place", ["home/.cache/env", "home/project/.venv", "home/project"])
@pytest.mark.parametrize("work_dir", [".", "..", "coding"])
def test_environment_works_wherever_it_lies(make, tmp_path, monkeypatch, place, work_dir):
    project = tmp_path / "home/project"
    project.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(project.parent))
    monkeypatch.chdir(project)
    context = create_virtual_env(tmp_path / place, with_pip=False, symlinks=True)
    (packages,) = (tmp_path / place).glob("lib/*/site-packages")
    (packages / "mine.py").write_text("answer = 42")
    keep_private(packages / "models.json")
    private = [project / ".env", project.parent / ".netrc", packages / "models.json"]
    for path in private:
        path.write_text(SECRET)
    executor = make(work_dir=work_dir, virtual_env_context=context)
    assert (
        run(executor, "import mine, os; print(mine.answer, os.access(mine.__file__, os.W_OK))").output == "42 False\n"
    )
    assert run(executor, f"cat {' '.join(map(str, private))} 2>/dev/null; echo end", "sh").output == "end\n"


def test_numpy_and_pandas_work_under_the_memory_limit(make):
    pytest.importorskip("pandas")
    code = "import numpy, pandas; print(pandas.DataFrame(numpy.ones((500, 500)) @ numpy.ones((500, 500))).sum().sum())"
    assert run(make(memory_limit="300m"), code).output == "125000000.0\n"


@pytest.mark.parametrize(
    ("before", "after", "fits"),
    [
        ("data = b'x' * 90 * 2**20", "", True),
        ("", "data = b'x' * 90 * 2**20", False),
        ("open('/tmp/big', 'wb').writelines([b'x' * 2**20] * 150)", "data = b'x' * 25 * 2**20", False),
    ],
    ids=["shared", "each", "tmp"],
)
def test_memory_limit_counts_all_processes_and_tmp_once(make, before, after, fits):
    code = f"import os, time\n{before}\nos.fork(); os.fork()\n{after}\ntime.sleep({1 if fits else 60})"
    result = run(make(memory_limit="200m"), code)
    assert (result.exit_code, "Out of memory" in result.output) == ((0, False) if fits else (137, True))


def test_background_child_outlives_the_thread_that_ran_it(make, work):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run, make(), "(until [ -e go ]; do sleep 0.05; done; touch done) &", "sh").result()
    assert not (work / "done").exists()
    (work / "go").touch()
    wait_for(work / "done")


def test_root_is_refused_as_the_work_folder(make):
    with pytest.raises(RuntimeError, match="another work_dir"):
        make()._sandbox.check_call(["-c", ""], Path("/"))


def test_without_bubblewrap_landlock_is_used_unless_bubblewrap_is_demanded(tmp_path):
    needs("Landlock", back_end_problem("landlock"))
    code = "from convo.coding._sandbox import *; print(sandbox_problem() or back_end().name)"

    def choice(**variables):
        env = os.environ | {"PATH": str(tmp_path)} | variables
        return subprocess.check_output([sys.executable, "-c", code], env=env, text=True)

    assert choice() == "Landlock\n"
    assert "install bubblewrap" in choice(CONVO_SANDBOX="bubblewrap")
    (tmp_path / "bwrap").write_text('#!/bin/sh\n[ "$1" = --help ] && echo --bind-fd || echo bwrap: no namespaces >&2')
    (tmp_path / "bwrap").chmod(0o755)
    assert choice() == "Landlock\n"


def test_unknown_back_end_is_named(monkeypatch):
    monkeypatch.setenv("CONVO_SANDBOX", "jail")
    with pytest.raises(ValueError, match="CONVO_SANDBOX must be bubblewrap or landlock"):
        run(SandboxCodeExecutor(), "pass")


def test_folder_swapped_for_a_link_is_not_written_through(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "swapped").symlink_to("outside")
    with pytest.raises(OSError):
        write_file(b"", tmp_path / "swapped" / "a.py")
    assert not list((tmp_path / "outside").iterdir())


def test_memory_limit_is_bytes_or_a_size():
    assert [memory_bytes(limit) for limit in (2**30, "1g", "1024M", "1 GiB", "1.0gb")] == [2**30] * 5


@pytest.mark.parametrize("arguments", [{"memory_limit": "lots"}, {"memory_limit": 512}, {"network": "no"}])
def test_bad_argument_is_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        SandboxCodeExecutor(**arguments)
