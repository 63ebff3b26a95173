"""A kernel's variables: given by the program, kept or lost."""

import sys
import threading
from types import ModuleType

import pytest

import convo
from blocks import back_end_problem, run
from convo.coding._config import executor_from_config, kernel_or_usual_config
from convo.coding._gated import mark_state_kept, mark_state_lost
from convo.coding.jupyter import JupyterCodeExecutor
from convo.runtime._errors import MisuseError
from needs import needs


def applies_to(name, kind):
    return "jupyter" in name


def reply(executor, code):
    proxy = convo.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config={"executor": executor})
    return proxy.generate_reply([{"role": "user", "content": f"```python\n{code}\n```"}])


def test_values_are_copied_one_way_and_all_or_none(make, work, monkeypatch):
    executor, rows = make(), [{"city": "Oslo"}]
    executor._copy_values({"rows": rows})
    assert run(executor, "rows.append(1); rows").output == "[{'city': 'Oslo'}, 1]\n"
    assert len(rows) == 1

    monkeypatch.setitem(sys.modules, "only_here", module := ModuleType("only_here"))
    module.Own = type("Own", (), {"__module__": "only_here"})
    for name, value, problem in (
        ("lock", threading.Lock(), "lock cannot be copied"),
        ("own", module.Own(), "own cannot be rebuilt in the kernel .No module named 'only_here'"),
        ("a b", 1, "cannot name a variable"),
    ):
        with pytest.raises(MisuseError, match=problem):
            executor._copy_values({"rows": [], name: value})
    assert run(executor, "len(rows)").output == "2\n"
    assert not list(work.glob(".values*"))


def test_the_model_hears_once_of_lost_variables_and_not_of_kept_ones(work):
    with JupyterCodeExecutor(work_dir=work) as executor:
        mark_state_lost(executor)
        assert ["are gone" in reply(executor, "1") for _ in range(2)] == [True, False]
        mark_state_kept(executor)
        for _ in range(2):
            with convo.durable("kept"):
                reply(executor, "x = 1")
        assert reply(executor, "x").endswith("output: 1\n")


def test_a_conversation_gets_a_sandboxed_kernel_where_there_is_one(work, monkeypatch):
    needs("bubblewrap", back_end_problem("bubblewrap"))
    executor = executor_from_config(kernel_or_usual_config(work))
    assert (executor.keeps_state, executor.isolated, executor.work_dir) == (True, True, work)
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    usual = executor_from_config(kernel_or_usual_config(work, timeout=7))
    assert (usual.keeps_state, usual.timeout) == (False, 7)
