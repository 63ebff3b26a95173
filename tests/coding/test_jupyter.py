import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from blocks import lock_is_freed_by_a_kill, run
from convo.coding import CodeBlock
from convo.coding._executor import runnable_blocks
from convo.coding.jupyter import (
    EmbeddedIPythonCodeExecutor,
    JupyterCodeExecutor,
    JupyterConnectionInfo,
    LocalJupyterServer,
)

PLOT = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()"


def applies_to(name, kind):
    return "jupyter" in name


@pytest.fixture(autouse=True)
def kernel_is_installed():
    pytest.importorskip("ipykernel")


def test_cells_behave_as_in_a_notebook(make, kind):
    executor = make()
    assert executor.keeps_state and executor.isolated is kind.isolated
    assert run(executor, "x = 41").output == ""
    assert run(executor, "print('a', end=''); x + 1").output == "a\n42\n"
    assert run(executor, "!echo $x", "bash").output == "41\n"
    failure = run(executor, "def f(): 1 / 0\nf()")
    assert failure.exit_code == 1 and "ZeroDivisionError" in failure.output and "\x1b" not in failure.output
    exits = [run(executor, f"exit({argument})") for argument in ("", "3", "'why'")]
    assert [(result.exit_code, result.output) for result in exits] == [(0, ""), (3, ""), (1, "why\n")]
    assert run(executor, "x").output == "41\n"
    executor.restart()
    assert "NameError" in run(executor, "x").output


def test_plots_and_pages_are_saved_and_listed(make, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setenv("MPLBACKEND", "agg")
    executor = make(output_dir=tmp_path / "plots")
    result = run(executor, f"{PLOT}\nfrom IPython.display import HTML\nHTML('<b>hi</b>')")
    image, page = map(Path, result.output_files)
    assert result.output.endswith(f"Image data saved to {image}\nHTML data saved to {page}\n")
    assert image.parent == tmp_path / "plots" and image.read_bytes().startswith(b"\x89PNG")
    assert page.read_text() == "<b>hi</b>" and run(executor, "1").output_files == []


def test_output_folder_swapped_for_a_link_is_not_written_through(make, work, tmp_path):
    (tmp_path / "outside").mkdir()
    executor = make(output_dir=work / "plots")
    run(executor, f"rmdir plots; ln -s {tmp_path}/outside plots", "sh")
    assert "could not be saved" in run(executor, "display({'image/png': 'AAAA'}, raw=True)").output
    assert not list((tmp_path / "outside").iterdir())


def test_timeout_keeps_variables_and_earlier_children(make):
    executor = make(timeout=2)
    run(executor, "import subprocess, time; server = subprocess.Popen(['sleep', '60'], start_new_session=True)")
    run(executor, "time.sleep(0.1)")
    assert run(executor, "while True: pass").output == "Timeout"
    assert run(executor, "print(server.poll())").output == "None\n"


def test_kernel_that_ignores_the_interrupt_is_replaced(make):
    executor = make(timeout=1)
    result = run(executor, "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(60)")
    assert result.exit_code == 124 and "were lost" in result.output
    assert run(executor, "1").output == "1\n"


def test_dead_kernel_is_replaced_and_the_model_is_told(make, work):
    executor = make()
    result = run(executor, "import os; os._exit(1)")
    assert result.exit_code == 1 and "kernel died" in result.output and "were lost" in result.output
    assert run(executor, "1").output == "1\n"
    executor._kernel.process.stop()
    result = run(executor, "2")
    assert result.exit_code == 0 and "were lost" in result.output and result.output.endswith("\n2\n")


def test_chats_that_share_a_kernel_take_turns(make):
    executor = make()
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda number: run(executor, f"print({number})").output, range(20))
    assert list(outputs) == [f"{number}\n" for number in range(20)]


def test_autogens_forms_work_and_the_kernel_lives_from_first_use_to_stop(tmp_path):
    before = set(psutil.Process().children())
    with LocalJupyterServer() as server:
        executor = JupyterCodeExecutor(server, "python3", 10, tmp_path)
        assert set(psutil.Process().children()) <= before
        kernel = psutil.Process(int(run(executor, "import os; os.getpid()").output))
    assert not kernel.is_running()
    with EmbeddedIPythonCodeExecutor(timeout=10, kernel_name="python3", output_dir=".") as executor:
        assert run(executor, "1 + 1").output == "2\n"


def test_kernel_and_its_children_die_when_the_program_is_killed(work):
    code = "import fcntl, os, time; fcntl.flock(f := open('lock', 'w'), 2); os.fork(); open('on', 'w'); time.sleep(99)"
    source = f"""
from convo.coding import CodeBlock, jupyter
jupyter.JupyterCodeExecutor(work_dir={str(work)!r}).execute_code_blocks([CodeBlock({code!r}, "python")])
"""
    assert lock_is_freed_by_a_kill(source, work)


def test_plots_show_when_convo_runs_in_a_notebook():
    inner = "display({'image/png': 'iVBORw0KGgo='}, raw=True)"
    cell = f"""
        from convo.coding import CodeBlock, jupyter
        with jupyter.JupyterCodeExecutor(output_dir="inner") as executor:
            executor.execute_code_blocks([CodeBlock({inner!r}, "python")])
    """
    with JupyterCodeExecutor(output_dir="notebook") as notebook:
        (shown,) = run(notebook, cell).output_files
    assert Path(shown).read_bytes() == b"\x89PNG\r\n\x1a\n"


@pytest.fixture
def install_kernel(tmp_path, monkeypatch):
    def install(argv, language):
        (folder := tmp_path / "kernels" / "other").mkdir(parents=True)
        (folder / "kernel.json").write_text(json.dumps({"argv": argv, "language": language, "display_name": "Other"}))
        monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
        return JupyterCodeExecutor(kernel_name="other")

    return install


def test_kernel_of_another_language_runs_only_that(install_kernel):
    with install_kernel(["python", "-m", "ipykernel_launcher", "-f", "{connection_file}"], "Snake") as executor:
        own, shell = CodeBlock("1 + 1", "snake"), CodeBlock("ls", "sh")
        assert runnable_blocks([shell, own], executor) == [own]
        assert executor.execute_code_blocks([own, shell]).output == "2\nunknown language sh. These can run: snake."


def test_kernel_that_cannot_start_shows_why(install_kernel):
    with pytest.raises(RuntimeError, match="No module named absent"):
        run(install_kernel(["python", "-m", "absent"], "python"), "1")


def test_blocks_are_chosen_as_for_the_command_line():
    python, sql, data = CodeBlock("1", "python"), CodeBlock("select 1", "sql"), CodeBlock("{}", "json")
    assert runnable_blocks([sql, data, python], JupyterCodeExecutor()) == [python]
    assert runnable_blocks([sql, data], JupyterCodeExecutor()) == [sql]


def test_missing_ipykernel_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    with pytest.raises(ImportError, match=r"pip install .*\[jupyter\]"):
        JupyterCodeExecutor()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"jupyter_server": JupyterConnectionInfo("127.0.0.1", False)}, "remote server"),
        ({"kernel_name": "absent"}, "Kernel absent is not installed.*python3"),
        ({"output_dir": "/convo-absent/plots"}, "Output directory .* does not exist"),
        ({"network": False}, "sandbox=True"),
    ],
)
def test_bad_argument_says_what_to_change(arguments, message):
    with pytest.raises(ValueError, match=message):
        JupyterCodeExecutor(**arguments)
