"""The IPython actions, on real kernels."""

import asyncio
import copy
import json
from pathlib import Path

import pytest

import convo
from convo.coding import JupyterCodeExecutor, LocalCommandLineCodeExecutor
from convo.coding._sandbox import sandbox_problem
from convo.layers.actions import (
    ActionExecutor,
    AsyncIPythonInterpreter,
    IPythonInteractive,
    IPythonInteractiveManager,
    IPythonInterpreter,
)
from convo.layers.agents import AsyncMathCoder, MathCoder
from convo.layers.schema import ActionStatusCode, AgentMessage
from convo.testing import ScriptedModel
from needs import needs


def shown(shell, command, **more):
    return shell({"command": command, **more}).format_result()


def code(text):
    return f"I compute.<|action_start|><|interpreter|>\n```python\n{text}\n```<|action_end|>\n"


def test_variables_outlast_errors_and_timeouts_until_a_reset():
    with IPythonInteractive(max_out_len=60) as shell:
        assert shell({"command": "n = 6"}).result == [{"type": "text", "content": ""}]
        failed = shell({"command": "n / 0"})
        assert (failed.state, failed.type) == (ActionStatusCode.API_ERROR, "IPythonInteractive")
        assert failed.errmsg.endswith("ZeroDivisionError: division by zero")
        assert "Timeout" in shown(shell, "import time; time.sleep(600)", timeout=0.5)
        assert shown(shell, "print('Error is only a word')\nn * 7") == "Error is only a word\n42"
        assert shown(shell, json.dumps({"code": "print('x' * 99)"})) == "x" * 60
        shell.reset()
        assert "NameError" in shown(shell, "n")


def test_each_session_has_a_kernel_that_no_other_can_enter():
    with IPythonInteractive(max_kernels=2) as shell:
        executor = ActionExecutor(shell)

        def run(session, command, **more):
            call = {"name": "IPythonInteractive", "parameters": {"command": command, **more}}
            return executor(AgentMessage(content=call), session).content.format_result()

        run("ada", "secret = 1")
        assert "NameError" in run("bob", "secret", session_id="ada")
        assert shown(shell, "secret", session_id="ada") == "1"
        run("cy", "pass")
        assert run("ada", "secret") == "1"
        assert run("bob", "2").startswith("[This session's kernel was stopped")
        assert "session_id" not in json.dumps([shell.schema, shell.api_description])


def test_the_default_kernel_is_isolated(monkeypatch, tmp_path):
    needs("the sandbox", sandbox_problem())
    monkeypatch.delenv("AUTOGEN_USE_DOCKER")
    (private := tmp_path / "private.txt").write_text("mine")
    with IPythonInteractive() as shell:
        assert shown(shell, "open('note.txt', 'w').write('hi')") == "2"
        assert shell({"command": f"open({str(private)!r}).read()"}).state == ActionStatusCode.API_ERROR
    assert Path("coding/note.txt").read_text() == "hi"


def test_without_isolation_there_is_a_warning(monkeypatch):
    monkeypatch.delenv("AUTOGEN_USE_DOCKER")
    monkeypatch.setattr("convo.coding._config._sandbox_works", lambda: False)
    monkeypatch.setattr("convo.coding._config._docker_works", lambda: False)
    with IPythonInteractive() as shell, pytest.warns(UserWarning, match="no isolation"):
        assert shown(shell, "1 + 1") == "2"


def test_the_interpreter_runs_among_the_data_and_returns_its_images():
    Path("data").mkdir()
    Path("data/dot.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    with IPythonInterpreter(user_data_dir="data", work_dir="plots") as shell:
        _, image = shell({"command": "from IPython.display import SVG\nSVG('dot.svg')"}).result
    assert (image["type"], Path(image["content"]).parent) == ("image", Path("plots").resolve())


def test_async_sessions_run_side_by_side_and_close():
    async def main():
        await asyncio.gather(*(shell({"command": f"n = {n}", "session_id": n}) for n in (1, 2)))
        await shell.close_session(1)
        return [(await shell.run("n", session_id=n)).format_result() for n in (1, 2)]

    with AsyncIPythonInterpreter() as shell:
        closed, kept = asyncio.run(main())
    assert ("NameError" in closed, kept) == (True, "2")


def test_the_manager_runs_a_batch_on_copies_of_a_given_executor():
    with IPythonInteractiveManager(executor=JupyterCodeExecutor(env={"PORT": "Cork"})) as manager:
        manager(["n = 1", "n = 2"])
        returns = manager(["import os; print(os.environ['PORT'], n)"] * 2, [1, 0])
        assert [each.format_result() for each in returns] == ["Cork 2", "Cork 1"]
        assert "NameError" in copy.deepcopy(manager)("n", 0).errmsg


def test_a_coder_s_cells_are_events_and_are_replayed(drive, events):
    def run(**options):
        coder = (AsyncMathCoder if drive.is_async else MathCoder)(model.llm_config)
        [shell] = coder.interpreter_executor.actions.values()
        with shell, convo.durable("sums", **options):
            answer = asyncio.run(coder("Go")) if drive.is_async else coder("Go")
        return answer.content, [step["content"] for step in coder.get_steps() if step["role"] == "environment"]

    model = ScriptedModel([code("n = 6; print(1, file=open('ran', 'a'))"), code("n * 7"), r"\boxed{42}"])
    assert run() == run(replay_only=True) == (r"\boxed{42}", ["", "42"])
    assert Path("coding/ran").read_text() == "1\n"
    assert [details["output"].strip() for name, details in events if name == "code_run_finished"] == ["", "42"]


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: IPythonInteractive(timeout=0), "above 0"),
        (lambda: IPythonInteractive(executor=LocalCommandLineCodeExecutor()), "PythonInterpreter"),
        (lambda: IPythonInteractiveManager()(["1", "2"], [0, 0]), "different session"),
    ],
)
def test_a_mistake_says_what_to_change(mistake, advice):
    with pytest.raises(convo.ConvoError, match=advice):
        mistake()
