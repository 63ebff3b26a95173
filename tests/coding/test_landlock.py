"""What the Landlock back end must do for itself, where bubblewrap has namespaces. Every target is the test's own."""

import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from blocks import run, wait_for
from convo.code_utils import create_virtual_env
from convo.coding import SandboxCodeExecutor, _config
from convo.coding._config import executor_from_config, may_run_unattended
from convo.coding._sandbox import _layout, _restrictions
from convo.coding._sandbox._executor import _trial
from convo.coding._sandbox._landlock import LandlockProcess
from convo.coding.jupyter import JupyterCodeExecutor
from convo.runtime._errors import ExecutorError

ATTEMPT = """
import os, resource, socket
for line in {lines!r}:
    try:
        exec(line)
    except OSError:
        continue
    print(line)
"""


def applies_to(name, kind):
    return name == "landlock"


def allowed(executor, *lines):
    """Those of these statements that code gets away with."""
    result = run(executor, ATTEMPT.format(lines=lines))
    assert result.exit_code == 0, result.output
    return result.output.splitlines()


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "300"]) as process:
        yield process
        process.kill()


@pytest.fixture
def version(monkeypatch):
    """Has convo use no more of Landlock than an older kernel has."""
    return lambda number: monkeypatch.setattr(_restrictions, "landlock_version", lambda: number)


@pytest.mark.parametrize("where", ["outside", "read-only"])
def test_nothing_about_a_file_outside_can_be_changed(make, work, tmp_path, where):
    context = create_virtual_env(tmp_path / "env", with_pip=False, symlinks=True)
    kept = tmp_path / ("env/kept" if where == "read-only" else "kept")
    kept.write_text("kept")
    executor = make(virtual_env_context=context)
    (work / "link").symlink_to(kept)
    (work / "up").symlink_to(kept.parent)
    before = kept.stat()
    names = [repr(str(kept)), "'link'", "'up/kept'", repr(os.path.relpath(kept, work)), "os.open('link', os.O_RDONLY)"]
    names.append("'/proc/self/fd/%d' % os.open('link', os.O_PATH)")
    changes = ["os.chmod({}, 0o777)", "os.utime({}, (1, 1))", "os.utime({})", "os.chown({}, os.getuid(), os.getgid())"]
    changes += ["os.setxattr({}, 'user.a', b'')", "os.truncate({}, 0)"]
    lines = [change.format(name) for change in changes for name in names]
    lines += ["os.chmod('kept', 0o777, dir_fd=os.open('up', os.O_PATH))", f"os.link({str(kept)!r}, 'hard')"]
    lines += ["import fcntl; fcntl.ioctl(os.open('link', os.O_RDONLY), 0x40086602, bytes([0x40] + [0] * 7))"]  # chattr
    lines += ["os.unlink('up/kept')", "os.rename('up/kept', 'mine')", "open('link', 'r+')"]
    assert allowed(executor, *lines) == []
    assert kept.stat().st_ctime_ns == before.st_ctime_ns and kept.read_text() == "kept"


def test_a_folder_whose_name_merely_begins_alike_is_outside(make, work):
    executor = make()
    (beside := work.with_name("work2")).mkdir()
    assert allowed(executor, f"os.chmod({str(beside)!r}, 0o700)", "os.chmod('..', 0o700)") == []


def test_modes_and_times_work_inside(make, work):
    script = """
        set -e
        mkdir d; echo 'echo hi' > d/a; chmod 751 d/a; touch -d @1000 d/a; ln -s a d/link; touch -h -d @2000 d/link
        cp -a d "$TMPDIR/copy"; tar -C "$TMPDIR" -cf copy.tar copy; tar -xpf copy.tar; copy/a
    """
    assert run(make(), script, "sh").output == "hi\n"
    status = (work / "copy/a").stat()
    assert (status.st_mode & 0o777, status.st_mtime, (work / "d/link").lstat().st_mtime) == (0o751, 1000, 2000)


def test_other_processes_are_out_of_reach(make, bystander):
    pid, before = bystander.pid, resource.prlimit(bystander.pid, resource.RLIMIT_NOFILE)
    lines = [f"os.kill({pid}, 15)", "os.kill(os.getppid(), 0)", f"os.kill({os.getpid()}, 0)", "os.listdir('/proc')"]
    lines += [f"open('/proc/{pid}/{name}')" for name in ("environ", "cmdline", "status", "mem")]
    lines += [f"os.readlink('/proc/{pid}/cwd')", f"os.setpriority(os.PRIO_PROCESS, {pid}, 5)"]
    lines += [f"resource.prlimit({pid}, resource.RLIMIT_NOFILE, (9, 9))", f"os.sched_setaffinity({pid}, [0])"]
    lines += [f"os.setpriority(os.PRIO_PGRP, {os.getpgid(pid)}, {os.getpriority(os.PRIO_PROCESS, 0)})"]
    lines += ["resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (9, 9))"]
    assert allowed(make(), *lines) == []
    assert bystander.poll() is None and resource.prlimit(pid, resource.RLIMIT_NOFILE) == before


def test_code_controls_its_own_processes(make):
    start = "import subprocess; child = subprocess.Popen(['sleep', '60'])"
    lines = [start, "os.setpriority(os.PRIO_PROCESS, child.pid, 19)", "os.nice(1)", "os.kill(child.pid, 9)"]
    assert allowed(make(), *lines) == lines


def test_code_inherits_no_descriptors(make):
    assert allowed(make(), *(f"os.fstat({number})" for number in range(2, 40))) == ["os.fstat(2)"]


def test_multiprocessing_has_shared_memory_of_its_own(make):
    code = """
        from concurrent.futures import ProcessPoolExecutor
        with ProcessPoolExecutor(2) as pool:
            print(list(pool.map(abs, [-1, -2])))
    """
    assert run(make(), code).output == "[1, 2]\n"
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as ours:
        lines = [f"open({ours.name!r}, {mode!r})" for mode in ("r", "r+", "w")] + [f"os.unlink({ours.name!r})"]
        assert allowed(make(), *lines) == []


def test_temporary_folder_is_private_new_and_removed(make):
    executor = make()
    folder = Path(run(executor, 'mkdir ~/a; touch ~/a/b; chmod 0 ~/a; echo "$TMPDIR"', "sh").output.strip())
    assert run(executor, "ls -A ~", "sh").output == ""
    while folder.parent.exists():
        time.sleep(0.01)
    assert allowed(executor, f"os.listdir({tempfile.gettempdir()!r})") == []


@pytest.mark.parametrize(
    "code",
    [
        "open(os.environ['TMPDIR'] + '/big', 'wb').writelines([b'x' * 2**20] * 250)",
        "os.fork() and os._exit(0); os.setsid(); os.fork(); data = b'x' * 120 * 2**20",
        "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); data = b'x' * 250 * 2**20",
    ],
    ids=["temporary files", "orphans", "not dumpable"],
)
def test_memory_limit_counts_all_of_the_code(make, code):
    result = run(make(memory_limit="200m"), f"import os, time\nif not os.fork(): {code}\ntime.sleep(60)")
    assert result.exit_code == 137 and "Out of memory" in result.output


def test_search_lists_pass_over_folders_that_are_out_of_reach(make, tmp_path, monkeypatch):
    (tmp_path / "tools").mkdir()
    shutil.copy(shutil.which("false"), tmp_path / "tools/ls")
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:{os.environ['PATH']}")
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path}/tools file://{tmp_path}")
    output = run(make(), "ls -d .; pip install --no-index no-such-package", "sh").output
    assert output.startswith(".\n") and "No matching distribution" in output


def test_background_child_outlives_its_block(make, work):
    run(make(), "(until [ -e go ]; do sleep 0.05; done; touch done) >/dev/null 2>&1 &", "sh")
    (work / "go").touch()
    wait_for(work / "done")
    assert (work / "done").stat().st_uid == os.getuid()


@pytest.mark.parametrize("number", [6, None], ids=["Linux 6.12", "this kernel"])
@pytest.mark.parametrize("network", [True, False])
def test_sockets_of_this_machine_are_out_of_reach(make, version, tmp_path, number, network):
    if number:
        version(number)
    abstract = f"\0convo-test-{os.getpid()}"
    with (
        socket.create_server("stream", family=socket.AF_UNIX),
        socket.create_server(abstract, family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as files,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        files.bind("datagrams")
        udp.bind(("127.0.0.1", 0))
        lines = [f"socket.socket(socket.AF_UNIX).connect({name!r})" for name in (f"{tmp_path}/stream", abstract)]
        lines += [f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'', '{tmp_path}/datagrams')"]
        usual = ["import asyncio; asyncio.run(asyncio.sleep(0))"]
        over_udp = [f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'', {udp.getsockname()})"]
        assert allowed(make(network=network), *lines, *usual, *over_udp) == usual + over_udp * network


def test_kernel_on_an_older_landlock_runs_only_without_the_network(kind, version, work):
    version(6)
    with JupyterCodeExecutor(work_dir=work, sandbox=True, network=False) as executor:
        assert run(executor, "6 * 7").output == "42\n"
    with pytest.raises(ExecutorError, match=r"Before Linux 7\.1.*network=False"):
        run(JupyterCodeExecutor(work_dir=work, sandbox=True), "6 * 7")


@pytest.mark.parametrize(("number", "advice"), [(0, "turned off"), (5, "Linux 6.12 or later")])
def test_a_kernel_that_cannot_keep_the_promises_is_not_used(kind, version, number, advice):
    version(number)
    assert advice in _trial.__wrapped__(LandlockProcess)


@pytest.mark.parametrize("name", [".env", "a/b/OAI_CONFIG_LIST", ".ssh/id", ".convo/runs/1"])
@pytest.mark.parametrize("kernel", [False, True])
def test_no_code_runs_beside_a_private_file(kind, work, name, kernel):
    executor = JupyterCodeExecutor(work_dir=work, sandbox=True) if kernel else SandboxCodeExecutor(work_dir=work)
    assert run(executor, "print(1)").output == "1\n"
    (work / name).parent.mkdir(parents=True, exist_ok=True)
    (work / name).write_text("made-up-secret")
    with pytest.raises(ExecutorError, match=f"cannot hide {work}/.*install bubblewrap"):
        run(executor, "open('ran', 'w')")
    assert not (work / "ran").exists()


def test_no_code_runs_where_it_could_change_its_own_python(make, work):
    context = create_virtual_env(work / ".venv", with_pip=False, symlinks=True)
    with pytest.raises(ExecutorError, match=r"cannot keep code from changing .*\.venv"):
        run(make(virtual_env_context=context), "pass")


def test_an_application_among_the_system_files_is_left_out(make, tmp_path, monkeypatch):
    context = create_virtual_env(tmp_path / "env", with_pip=False, symlinks=True)
    for name in ("app", "library"):
        (tmp_path / "env/src" / name).mkdir(parents=True)
        (tmp_path / "env/src" / name / "file").touch()
    monkeypatch.setattr(_layout, "_own_folders", lambda: [tmp_path / "env/src/app"])
    monkeypatch.setattr(_layout, "_is_an_application_in_usr", lambda folder: True)
    monkeypatch.setattr(
        _layout, "_python_paths", lambda *_: [(path, path) for path in (tmp_path / "env", Path(sys.base_prefix))]
    )
    lines = [f"open('{tmp_path}/env/src/{name}/file')" for name in ("app", "library")]
    assert allowed(make(virtual_env_context=context), *lines) == lines[1:]


@pytest.fixture
def no_docker(monkeypatch):
    monkeypatch.delenv("AUTOGEN_USE_DOCKER")
    monkeypatch.setattr(_config, "_docker_works", lambda: False)


def test_default_executor_says_why_it_is_not_the_sandbox(kind, work, no_docker):
    work.mkdir(parents=True)
    (work / ".env").touch()
    executor = executor_from_config({"work_dir": work})
    with pytest.warns(UserWarning, match=r"no isolation.*cannot hide .*\.env"):
        run(executor, "pass")
    assert not may_run_unattended(executor)


def test_code_cannot_get_itself_let_out_by_leaving_a_private_file(kind, work, no_docker):
    executor = executor_from_config({"work_dir": work})
    assert allowed(executor, "os.removexattr('.', 'user.convo.sandboxed')") == []
    run(executor, "(until [ -e go ]; do sleep 0.05; done; touch .env) >/dev/null 2>&1 &", "sh")
    (work / "go").touch()
    wait_for(work / ".env")
    with pytest.raises(ExecutorError, match="cannot hide"):
        executor_from_config({"work_dir": work})


@pytest.mark.parametrize("kernel", [False, True])
def test_private_names_that_code_makes_are_its_own_until_someone_else_edits_them(kind, work, kernel):
    def new_executor():
        return JupyterCodeExecutor(work_dir=work, sandbox=True) if kernel else SandboxCodeExecutor(work_dir=work)

    executor = new_executor()
    for _ in range(2):
        assert run(executor, "mkdir -p .cache; mktemp -p .cache >/dev/null; echo A=1 >> test.env", "sh").output == ""
    assert run(new_executor(), "cat test.env", "sh").output == "A=1\nA=1\n"
    (work / "test.env").write_text("KEY=made-up-secret")
    with pytest.raises(ExecutorError, match=r"cannot hide .*test\.env"):
        run(executor, "cat test.env", "sh")


@pytest.mark.parametrize(
    ("code", "tag"), [("open('/tmp/convo-test-out', 'w')", "python"), (": > /tmp/convo-test-out", "sh")]
)
def test_code_that_wants_tmp_is_told_where_to_write(make, code, tag):
    assert "$TMPDIR" in run(make(), code, tag).output
