"""What this program itself writes, reads and imports in a work folder that isolated code can change."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from blocks import run
from convo.code_utils import execute_code
from convo.coding import _docker
from convo.coding._sandbox import _bubblewrap, _layout
from convo.runtime._errors import ExecutorError
from convo.runtime._secrets import keep_private

MINE = "the user's own"


def applies_to(name, kind):
    return kind.isolated


@pytest.fixture
def program(kind, work):
    """Runs a script that lies in the work folder. It has `write(name, text)`, which is done by isolated code."""

    def program(source):
        start = f"""
            import os, sys
            from convo.coding import CodeBlock
            executor = {kind.source(work)}
            def write(name, text):
                code = f"import pathlib; p = pathlib.Path({{name!r}}); p.parent.mkdir(exist_ok=True)"
                code += f"; p.write_bytes({{text!r}})"
                assert executor.execute_code_blocks([CodeBlock(code, "python")]).exit_code == 0
        """
        (work / "app.py").write_text(textwrap.dedent(start) + textwrap.dedent(source))
        done = subprocess.run([sys.executable, "app.py"], cwd=work, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    work.mkdir(parents=True)
    return program


def test_named_block_cannot_replace_a_private_file(make, work):
    names = [".env", "OAI_CONFIG_LIST", ".ssh/authorized_keys", ".convo/runs/r/journal.jsonl", "a/models.json"]
    executor = make()
    for name in names:
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(MINE)
    keep_private(work / names[-1])
    (work / "innocent").symlink_to(".env")
    for name in (*names, "innocent", "a/../.env", ".ssh/new", "new/.ENV"):
        result = run(executor, f"# filename: {name}\nchanged", "text")
        assert result.exit_code == 1 and "another name" in result.output
    assert {(work / name).read_text() for name in names} == {MINE} and not (work / ".ssh/new").exists()


def test_code_cannot_change_convo_where_that_lies_in_the_work_folder(make, kind, work, monkeypatch):
    executor = make()
    (package := work / "source/convo").mkdir(parents=True)
    (package / "module.py").write_text(MINE)
    monkeypatch.setattr(_layout, "CONVO_FOLDER", package)
    assert run(executor, "# filename: source/convo/module.py\nchanged", "text").exit_code == 1
    change = "echo changed > source/convo/module.py; mv source moved"
    if kind.back_end == "landlock":
        with pytest.raises(ExecutorError, match="cannot keep code from changing"):
            run(executor, change, "sh")
    else:
        run(executor, change, "sh")
    assert (package / "module.py").read_text() == MINE


def test_program_does_not_import_what_code_planted(program):
    done = program("""
        planted = b"print('planted')"
        for name in ("colorsys.py", "tqdm/__init__.py", "not_installed.py", "not_installed_either.pyc"):
            write(name, planted)
        import colorsys, tqdm, pkgutil
        print(colorsys.ONE_THIRD > 0, callable(tqdm.tqdm))
        for name in ("not_installed", "not_installed_either"):
            try:
                pkgutil.resolve_name(name)  # as a library looks for a package that it can do without
            except ImportError:
                print("absent")
    """)
    assert done.stdout == "True True\nabsent\nabsent\n"


def test_a_work_folder_that_is_put_on_the_path_later_is_guarded_too(make, work, monkeypatch):
    run(make(), "echo 'planted = True' | tee tabnanny.py > late_solution.py", "sh")
    monkeypatch.syspath_prepend(work)
    assert not importlib.util.find_spec("tabnanny").origin.startswith(str(work))
    assert importlib.util.find_spec("late_solution").origin == str(work / "late_solution.py")


def test_program_still_imports_its_own_modules_and_what_it_asked_code_for(program, work):
    (work / "helper.py").write_text("word = 'mine'")
    (work / "sched.py").write_text("word = 'mine too'")
    done = program("""
        import importlib.util, marshal, pkgutil, time
        time.sleep(0.1)
        unchecked = importlib.util.MAGIC_NUMBER + bytes([1] + [0] * 11)
        forged = unchecked + marshal.dumps(compile("word = 'forged'", "", "exec"))
        write(importlib.util.cache_from_source("helper.py"), forged)
        write("solution.py", b"word = 'solved'")
        import sched, solution
        print(pkgutil.resolve_name("helper:word"), sched.word, solution.word)
    """)
    assert done.stdout == "mine mine too solved\n"


def test_settings_that_code_leaves_in_the_current_folder_are_set_aside(make, work, tmp_path, monkeypatch):
    executor = make()
    monkeypatch.chdir(work)
    (work / ".env.example").write_text(MINE)
    with pytest.warns(UserWarning, match="appeared while generated code was running"):
        run(executor, f"echo '[]' > OAI_CONFIG_LIST; echo A=1 > .env; ln -s {tmp_path} .convo", "sh")
    assert not any(os.path.lexists(name) for name in ("OAI_CONFIG_LIST", ".env", ".convo"))
    assert Path("OAI_CONFIG_LIST.example").read_text() == "[]\n" and Path(".env.example").read_text() == MINE
    assert run(executor, "print(1)").output.endswith("1\n")


def test_too_many_private_files_are_said_to_be_so(make, work, monkeypatch):
    for module in (_bubblewrap, _docker):
        monkeypatch.setattr(module, "MOST_MOUNTS", 100)
    executor = make()
    for number in range(60):
        (work / str(number)).mkdir()
        (work / str(number) / ".env").touch()
    with pytest.raises(ExecutorError, match="hide"):
        run(executor, "pass")


def test_plots_are_not_saved_through_a_link_that_code_left(make, kind, work, tmp_path):
    if "Jupyter" not in kind.name:
        pytest.skip("only a kernel shows images")
    (tmp_path / "outside").mkdir()
    run(make(), f"ln -s {tmp_path}/outside plots", "sh")
    result = run(make(output_dir=work / "plots"), "display({'image/svg+xml': '<svg/>'}, raw=True)")
    assert "could not be saved" in result.output and not list((tmp_path / "outside").iterdir())


def test_running_a_file_by_name_reads_nothing_through_a_link_or_a_fifo(work, tmp_path):
    work.mkdir(parents=True)
    os.mkfifo(tmp_path / "outside")
    os.mkfifo(work / "pipe.py")
    (work / "link.py").symlink_to(tmp_path / "outside")
    for name in ("pipe.py", "link.py"):
        assert execute_code(filename=name, work_dir=work, use_docker=False)[0] == 1
