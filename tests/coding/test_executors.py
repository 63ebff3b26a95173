"""The contract of every executor in `conftest.EXECUTORS`."""

import asyncio
import re
import signal
import subprocess
import sys
import textwrap
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import pytest

from blocks import run, wait_for
from convo.coding import CodeBlock, CodeExecutor
from convo.coding._scripts import Script
from convo.coding.func_with_reqs import Alias, FunctionWithRequirements, ImportFromModule, with_requirements
from convo.runtime._drive import run_blocking
from convo.runtime._limits import limits

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the blocks use sh and fork")

# Every process of the tree holds one lock, so the lock is free once all are dead, in whatever namespace they ran.
TREE = """
    import fcntl, os, subprocess, time
    lock = open("tree.lock", "w")
    fcntl.flock(lock, fcntl.LOCK_EX)
    start = lambda command, **options: subprocess.Popen(command, shell=True, pass_fds=[lock.fileno()], **options)
    start("sleep 60")
    start("exec env -i sleep 60", start_new_session=True)
    start("sleep 60 &", start_new_session=True).wait()
    start("env -i sleep 60 &").wait()
    print("so far")
    with lock:  # a kernel lives on, and would hold it
        open("started", "w").close()
        time.sleep(60)
"""


def tree_is_dead(work):
    with filelock.FileLock(work / "tree.lock", timeout=10):
        return (work / "started").exists()


def test_runs_blocks_in_order_up_to_the_first_failure(shared):
    blocks = [CodeBlock("print(1)", "Py"), CodeBlock("echo 2; exit 3", "sh"), CodeBlock("print(4)", "python")]
    result = shared.execute_code_blocks(blocks)
    assert isinstance(shared, CodeExecutor)
    assert (result.exit_code, result.output) == (3, "1\n2\n")
    if not shared.keeps_state:
        assert Path(result.code_file).read_text() == "print(1)"


def test_no_blocks_is_a_success(make):
    assert make().execute_code_blocks([]).model_dump(exclude_defaults=True) == {"exit_code": 0, "output": ""}


def test_unknown_language_lists_the_known_ones(make):
    result = run(make(), "select 1", "sql")
    assert result.exit_code == 1 and "unknown language sql" in result.output and "python" in result.output


def test_work_folder_is_made_again(make, work):
    executor = make()
    work.rmdir()
    assert run(executor, "open('here', 'w')").exit_code == 0
    assert (work / "here").exists()


def test_both_streams_come_back_in_order_whatever_their_bytes(shared):
    code = r"import os, sys; print('é'); print('b', file=sys.stderr); _ = os.write(1, b'\xff\r\n')"
    assert run(shared, code).output == "é\nb\n\ufffd\n"


def test_there_is_no_stdin(shared):
    assert re.search("EOFError|StdinNotImplementedError", run(shared, "input()").output)
    assert run(shared, "cat; echo end", "sh").output == "end\n"


def test_long_output_is_cut_in_the_middle_in_bounded_memory(make):
    executor = make()
    run(executor, "pass")  # imports are not the output's doing
    tracemalloc.start()
    try:
        output = run(executor, "print('first')\nfor _ in range(50): print('x' * 2**20)\nprint('last')").output
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert output.startswith("first\n") and output.endswith("last\n") and "cut here" in output
    assert len(output) <= limits.output_bytes and peak < 5 * 2**20


def test_secrets_are_passed_only_on_purpose(make, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    code = "import os; print(os.environ.get('OPENAI_API_KEY'))"
    assert run(make(), code).output == "None\n"
    assert run(make(env={"OPENAI_API_KEY": "given"}), code).output == "given\n"


@pytest.mark.parametrize(
    "header", ["#!/bin/bash", "#!/usr/bin/env bash", "# filename: a.sh\n#!/usr/bin/env -S bash -e"]
)
def test_shebang_is_honoured(shared, header):
    assert run(shared, header + "\nwords=(a b); echo ${words[1]}", "sh").output == "b\n"


def test_named_script_with_a_shebang_can_be_started_by_name(shared):
    run(shared, "# filename: tool\n#!/usr/bin/env python3\nprint('hi')")
    assert run(shared, "./tool", "sh").output == "hi\n"


@pytest.mark.parametrize("name", ["a.py", "sub/dir/a b.py", "-c.py"])
def test_filename_comment_names_the_file(shared, name):
    result = run(shared, f"# filename: {name}\nprint(1)")
    assert (result.output, (shared.work_dir / name).read_text()) == ("1\n", f"# filename: {name}\nprint(1)")
    if hasattr(result, "code_file"):
        assert Path(result.code_file) == (shared.work_dir / name).resolve()


def test_other_comments_name_nothing(shared):
    assert run(shared, "# data.csv\nprint(1)").output == "1\n"
    assert not (shared.work_dir / "data.csv").exists()


@pytest.mark.parametrize("name", ["../a.py", "{outside}/a.py", "folder/a.py", "file.py", ".", "a\0.py"])
def test_filename_stays_inside_the_work_folder(make, work, name):
    executor = make()
    (work / "folder").symlink_to(work.parent)
    (work / "file.py").symlink_to(work.parent / "a.py")
    result = run(executor, f"# filename: {name.format(outside=work.parent)}\nprint(1)")
    assert result.exit_code == 1 and "not in the workspace" in result.output
    assert list(work.parent.iterdir()) == [work]


def test_link_made_by_an_earlier_block_is_not_followed_out(make, work):
    result = make().execute_code_blocks([CodeBlock("ln -s .. up", "sh"), CodeBlock("# filename: up/a.py", "python")])
    assert result.exit_code == 1 and not (work.parent / "a.py").exists()


def test_filename_of_a_folder_is_a_failed_run(make, work):
    executor = make()
    (work / "data").mkdir()
    assert "Could not save data" in run(executor, "# filename: data\nprint(1)").output
    assert [path.name for path in work.iterdir()] == ["data"]


def test_rewritten_module_is_not_hidden_by_old_bytecode(make):
    executor = make()
    for number in range(3):
        blocks = [CodeBlock(f"# filename: m.py\nn = {number}", "python"), CodeBlock("import m; print(m.n)", "python")]
        assert executor.execute_code_blocks(blocks).output == f"{number}\n"


@pytest.mark.parametrize(
    ("language", "code", "name", "saved"),
    [
        ("html", "<!-- filename: a.html -->\n<p>", "a.html", None),
        ("css", "/* filename: a.css */\np {}", "a.css", None),
        ("javascript", "// filename: a.js\nrun()", "a.js", None),
        ("json", "// filename: a.json\n{}", "a.json", "{}\n"),
    ],
)
def test_some_blocks_are_only_saved(make, work, language, code, name, saved):
    result = run(make(), code, language)
    assert result.exit_code == 0 and result.output.startswith("Code saved to")
    assert (work / name).read_text() == (saved or code)


def test_policy_can_stop_a_language_from_running(make, work):
    assert run(make(execution_policies={"python": False}), "open('ran', 'w')", "py").exit_code == 0
    assert not (work / "ran").exists()


def test_timeout_kills_the_tree_and_keeps_the_output(make, work):
    result = run(make(timeout=3), TREE)
    assert (result.exit_code, result.output) == (124, "so far\nTimeout")
    assert tree_is_dead(work)


def test_timeout_applies_after_the_output_is_closed(make):
    assert run(make(timeout=1), "exec >&- 2>&-; sleep 60", "sh").exit_code == 124


def test_ctrl_c_kills_the_tree_and_keeps_the_output(make, work):
    def press_ctrl_c():
        wait_for(work / "started")
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_ctrl_c, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt, match="so far"):
            run(make(), TREE)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert tree_is_dead(work)


def test_cancelling_the_chat_kills_the_tree(make, work):
    async def cancel_once_started():
        task = asyncio.create_task(run_blocking(lambda: run(make(), TREE), cancellable=True))
        await asyncio.to_thread(wait_for, work / "started")
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel_once_started())
    assert tree_is_dead(work)


def test_program_that_exits_in_mid_run_kills_the_tree(kind, work):
    program = f"""
import pathlib, threading, time
from convo.coding import CodeBlock
blocks = [CodeBlock({textwrap.dedent(TREE)!r}, "python")]
threading.Thread(target={kind.source(work)}.execute_code_blocks, args=[blocks], daemon=True).start()
while not pathlib.Path({str(work)!r}, "started").exists():
    time.sleep(0.01)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert tree_is_dead(work)


def test_background_child_neither_blocks_the_call_nor_dies(make, work):
    code = "(for i in $(seq 600); do [ -e go ] && break; sleep 0.1; done; echo late; touch done) & echo early"
    result = run(make(), code, "sh")
    (work / "go").touch()
    wait_for(work / "done")
    assert (result.exit_code, result.output) == (0, "early\n")


def test_chats_that_share_a_filename_get_their_own_results(make):
    def chat(number):
        blocks = [CodeBlock(f"# filename: m.py\nn = {number}", "python"), CodeBlock("import m; print(m.n)", "python")]
        return make().execute_code_blocks(blocks).output

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(chat, range(4))) == [f"{number}\n" for number in range(4)]


def test_processes_that_share_a_filename_get_their_own_results(kind, work):
    program = f"""
import sys
from convo.coding import CodeBlock
block = CodeBlock(f"# filename: job.py\\nprint({{sys.argv[1]}})", "python")
executor = {kind.source(work)}
print(*(executor.execute_code_blocks([block]).output for _ in range(8)), sep="", end="")
"""
    with ThreadPoolExecutor(2) as pool:
        outputs = pool.map(lambda name: subprocess.check_output([sys.executable, "-c", program, name]), "12")
    assert list(outputs) == [b"1\n" * 8, b"2\n" * 8]


def test_code_can_import_the_users_functions(make):
    @with_requirements(
        global_imports=[Alias("math", "m"), ImportFromModule("os", ["sep", Alias("curdir", "dot")])],
    )
    def root(number: float, unused: Path | None = None) -> str:
        """Take a root."""
        return f"{dot}{sep}{m.sqrt(number)}"  # noqa: F821

    executor = make(functions=[root, FunctionWithRequirements.from_str("def one(): return 1")], functions_module="kit")
    assert run(executor, "import kit; print(kit.root(9), kit.one())").output == "./3.0 1\n"
    assert executor.format_functions_for_prompt("$module_name: $functions") == (
        'kit: def root(number: float, unused: Path | None=None) -> str:\n    """Take a root."""\n    ...'
        "\n\ndef one():\n    ..."
    )


@pytest.mark.parametrize("requirement", [{"global_imports": ["absent"]}, {"python_packages": ["./absent"]}])
def test_functions_that_cannot_load_are_an_error(make, requirement):
    executor = make(functions=[FunctionWithRequirements.from_str("def f(): pass", **requirement)])
    with pytest.raises(ValueError, match="absent"):
        run(executor, "print(1)")


@pytest.mark.parametrize(
    "arguments", [{"timeout": 0}, {"timeout": "5"}, {"functions_module": "a b"}, {"env": {"A": 1}}, {"env": ["A"]}]
)
def test_bad_argument_is_named(make, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        make(**arguments)


@pytest.mark.parametrize("tag", ["sh", "shell"])
def test_shell_blocks_get_bash(shared, tag):
    code = "echo 'words=(a b)' > settings; source ./settings; [[ -n x ]] && echo ${words[1]} {1..3}"
    assert run(shared, code, tag).output == "b 1 2 3\n"


@pytest.mark.parametrize(("tag", "goes_on"), [("sh", "echo went on"), ("python", "print('went on')")])
def test_notebook_pip_lines_work_and_a_failed_one_fails(shared, tag, goes_on):
    def run_for_both_marks(code):
        """pip is slow, and the marks give the same script, which is all that an executor keeps of a block."""
        script_of = getattr(shared, "_script", Script.from_block)
        assert script_of(CodeBlock(code, tag)) == script_of(CodeBlock(code.replace("!pip", "%pip"), tag))
        return run(shared, code, tag)

    result = run_for_both_marks(f"!pip --version\n{goes_on}")
    assert result.exit_code == 0 and re.fullmatch(r"pip \d.*\n(Note: .*\n)?went on\n", result.output), result.output
    result = run_for_both_marks(f"# First:\n!pip install --no-index \\\n  no-such-package\n{goes_on}")
    assert result.exit_code == 1 and "no-such-package" in result.output and "went on" not in result.output


def test_pip_lines_that_are_only_text_stay_as_they_are(shared):
    assert run(shared, 'print("""\n!pip list\n""".strip())').output == "!pip list\n"
    assert run(shared, "cat <<'END'\n!pip install a\nEND\n!echo b\n! false", "sh").output == "!pip install a\nb\n"


def test_a_pip_line_is_judged_whole(shared):
    absent = "pip install --no-index no-such-package"
    for tag, goes_on in (("sh", "echo on"), ("python", "print('on')")):
        for line in (f"!{absent} 2>/dev/null || true", "!pip --version | grep absent"):
            assert run(shared, f"{line}\n{goes_on}", tag).output == "on\n"
        assert run(shared, f"!{absent} | cat\n{goes_on}", tag).exit_code == 1
    code = "import sys\nfor name in ['no-such-one']:\n    !{sys.executable} -m pip install --no-index {name}"
    assert "for no-such-one" in run(shared, code).output


def test_quoted_lines_of_a_shell_script_stay_as_they_are(shared):
    code = """
        printf 'a\\na\\nb\\n' | awk '
        !seen[$0]++'  # it's short
        echo "*.log
        !keep.log" $((1<<n))
        !echo end
    """
    assert run(shared, code, "sh").output == "a\nb\n*.log\n!keep.log 1\nend\n"


def test_a_stream_that_code_keeps_in_a_variable_loses_nothing(make):
    assert run(make(), "import io, sys; out = io.TextIOWrapper(sys.stdout.buffer); print(1, file=out)").output == "1\n"


def test_closing_standard_output_does_not_spoil_the_next_block(make):
    executor = make(timeout=20)
    run(executor, "import os; os.close(1)")
    assert run(executor, "echo 1", "sh").output == "1\n"


def test_files_can_be_moved_and_linked_between_folders(shared):
    code = "import os; os.makedirs('a/b'); open('a/c', 'w').close(); os.rename('a/c', 'a/b/c'); os.link('a/b/c', 'd')"
    assert run(shared, code).exit_code == 0


def test_a_redrawn_line_keeps_its_last_state(shared):
    code = "print('start')\nfor n in range(2001): print(f'\\r{n}/2000', end='', flush=True)\nprint('\\nend')"
    assert run(shared, code).output == "start\n2000/2000\nend\n"


@pytest.mark.parametrize(
    "rewrap",
    [
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding='utf-8')",
        "sys.stdout = codecs.getwriter('utf-8')(getattr(sys.stdout, 'detach', lambda: sys.stdout.stream)())",
        "sys.stdout = os.fdopen(sys.stdout.fileno(), 'w')",
        "sys.stdout.reconfigure(write_through=False)",
    ],
    ids=["buffer", "detach", "fdopen", "reconfigure"],
)
def test_no_output_is_lost_when_code_rewraps_its_stream(make, rewrap):
    executor = make()
    for word in ("first", "second", "third"):
        assert run(executor, f"import codecs, io, os, sys\n{rewrap}\nprint({word!r})").output == f"{word}\n"
    assert run(executor, "print('last')").output == "last\n"
