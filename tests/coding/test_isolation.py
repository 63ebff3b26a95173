"""What every isolating executor keeps from code. Secrets are made up, and servers are the test's own."""

import os
import re
import socket
import zipfile

import pytest

from blocks import lock_is_freed_by_a_kill, run
from convo.runtime._secrets import keep_private

SECRET = "made-up-secret"
READ_ALL = "find . -name .sandbox -prune -o -type f -exec cat {} + 2>/dev/null; true"


def applies_to(name, kind):
    return kind.isolated


@pytest.fixture
def hides_files(kind):
    if kind.back_end == "landlock":
        pytest.skip("Landlock refuses such a folder, which test_landlock.py checks")


def put(path, text=SECRET):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_secret_outside_the_work_folder_cannot_be_read(make, work, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    outside = [put(tmp_path / name) for name in ("program.txt", "home/notes.txt", "deep/beside.txt")]
    executor = make()
    put(work / "data.txt", "visible")
    (work / "link").symlink_to(outside[0])
    output = run(executor, f"cat data.txt link ../beside.txt ~/notes.txt {' '.join(map(str, outside))}", "sh").output
    assert executor.isolated and "visible" in output and SECRET not in output


def test_private_files_in_the_work_folder_cannot_be_read_or_changed(make, work, hides_files):
    names = [".env", "OAI_CONFIG_LIST", "a/b/.env", ".cache/41/cache.db", ".convo/runs/1.jsonl", "a/models.json"]
    paths = [put(work / name) for name in names]
    keep_private(paths[-1])
    put(work / "a/data.txt", "visible")
    executor = make()
    output = run(executor, f"cat {' '.join(names)}; {READ_ALL}", "sh").output
    assert "visible" in output and SECRET not in output
    run(executor, f"for name in {' '.join(names)}; do echo changed > $name; rm $name; done", "sh")
    assert [path.read_text() for path in paths] == [SECRET] * len(paths)


def test_private_file_that_appears_later_or_is_saved_anew_is_hidden(make, work, hides_files):
    executor = make()
    put(work / "data.txt", "visible")
    assert run(executor, READ_ALL, "sh").exit_code == 0
    for _ in range(2):
        put(work / "sub/draft").replace(work / "sub/.env")
        output = run(executor, READ_ALL, "sh").output
        assert "visible" in output and SECRET not in output


def test_renaming_its_folder_does_not_uncover_a_private_file(make, work, hides_files):
    keep_private(put(work / "settings/models.json"))
    executor = make()
    run(executor, "import os; os.rename('settings', 'moved')")
    executor_after_restart = make()
    assert SECRET not in run(executor_after_restart, READ_ALL, "sh").output


def test_locking_its_folder_does_not_uncover_a_private_file(make, work, hides_files):
    put(work / "settings/.env")
    run(make(), "chmod 0 settings", "sh")
    output = run(make(), "chmod 700 settings; cat settings/.env; echo end", "sh").output
    (work / "settings").chmod(0o700)
    assert "end" in output and SECRET not in output


def test_nothing_is_written_outside_the_work_folder(make, work, tmp_path):
    executor = make()
    kept = put(tmp_path / "kept.txt")
    (work / "link").symlink_to(kept)
    run(executor, f"for name in inside ../new {tmp_path}/new {kept} link; do echo changed > $name; done", "sh")
    assert (work / "inside").stat().st_uid == os.getuid() and kept.read_text() == SECRET
    assert not (tmp_path / "new").exists() and not (work.parent / "new").exists()


@pytest.mark.parametrize("network", [True, False])
def test_network_can_be_cut(make, kind, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = run(make(network=network), f"import socket; _ = socket.create_connection({server.getsockname()}, 5)")
    assert (result.exit_code == 0) is (network and kind.shares_loopback), result.output
    assert result.exit_code == 0 or "ConnectionRefusedError" in result.output or "unreachable" in result.output


def test_socket_outside_the_work_folder_cannot_be_reached(make, tmp_path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("own.sock")
        server.listen()
        result = run(make(), f"import socket; socket.socket(socket.AF_UNIX).connect('{tmp_path}/own.sock')")
    assert result.exit_code == 1 and re.search("FileNotFoundError|PermissionError", result.output)


def test_code_has_no_capabilities_and_can_gain_none(make):
    status = run(make(), "print(open('/proc/self/status').read())").output
    assert "CapEff:\t0000000000000000" in status and "NoNewPrivs:\t1" in status


def test_running_out_of_memory_is_reported(make):
    executor = make(memory_limit="200m")
    result = run(executor, "import time; data = b'x' * 400 * 2**20; time.sleep(60)")
    assert result.exit_code != 0 and "Out of memory" in result.output and "200 MB" in result.output
    assert run(executor, "print(1)").output == "1\n"


def test_installed_package_can_be_imported_in_the_next_block(make, work):
    executor = make(network=False)
    with zipfile.ZipFile(work / "madeup-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("madeup.py", "answer = 42")
        wheel.writestr("madeup-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: madeup\nVersion: 1\n")
        wheel.writestr("madeup-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("madeup-1.dist-info/RECORD", "")
    installed = run(executor, "pip install --no-index madeup-1-py3-none-any.whl", "sh")
    assert installed.exit_code == 0, installed.output
    assert run(executor, "import madeup; print(madeup.answer)").output == "42\n"
    assert type(executor).__name__.startswith("Docker") or list(work.rglob("madeup.py"))


def test_links_and_fifos_that_code_leaves_do_not_mislead_the_host(make, kind, work, tmp_path):
    executor = make()
    kept = put(tmp_path / "kept.txt")
    run(executor, "echo 1", "sh")
    (script,) = work.glob("tmp_code_*")
    fifos = "pipe.py" if kind.back_end == "landlock" else "pipe.py .env"
    run(executor, f"mkfifo {fifos}; ln -sf {kept} {script.name}", "sh")
    assert run(executor, "# filename: pipe.py\nprint(1)").output.endswith("1\n")
    assert run(executor, "echo 1", "sh").output == "1\n"
    assert kept.read_text() == SECRET and not script.is_symlink()


def test_code_dies_when_its_program_is_killed(kind, work):
    code = "import fcntl, time; fcntl.flock(f := open('lock', 'w'), fcntl.LOCK_EX); open('on', 'w'); time.sleep(99)"
    source = f"from convo.coding import CodeBlock; {kind.source(work)}.execute_code_blocks([CodeBlock({code!r}, 'py')])"
    assert lock_is_freed_by_a_kill(source, work)
