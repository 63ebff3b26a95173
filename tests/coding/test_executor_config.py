from pathlib import Path

import pytest

from convo.coding import CodeBlock, CodeExecutorFactory, LocalCommandLineCodeExecutor
from convo.coding._config import executor_from_config, may_run_unattended
from convo.runtime._errors import ConfigError, ExecutorError


@pytest.fixture(autouse=True)
def clean_slate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AUTOGEN_USE_DOCKER", raising=False)


def test_building_touches_no_disk(tmp_path):
    plain = executor_from_config({})
    named = executor_from_config({"executor": "commandline-local", "commandline-local": {"work_dir": "a"}})
    assert (plain.work_dir, plain.timeout, named.work_dir, named.timeout) == (Path("coding"), 600, Path("a"), 60)
    assert list(tmp_path.iterdir()) == []


def test_executor_object_is_used_as_it_is():
    executor = LocalCommandLineCodeExecutor()
    assert executor_from_config({"executor": executor, "last_n_messages": 2}) is executor
    assert CodeExecutorFactory.create({"executor": executor}) is executor


def test_unchosen_local_execution_warns_once_when_code_runs():
    executor = executor_from_config({"env": {"WORD": "hi"}})
    block = CodeBlock("import os; print(os.environ['WORD'])", "python")
    with pytest.warns(UserWarning, match="no isolation") as warned:
        assert executor.execute_code_blocks([block, block]).output == "hi\nhi\n"
    assert len(warned) == 1


@pytest.mark.parametrize(
    ("config", "switch", "expected"),
    [
        ({}, "", False),
        ({"use_docker": None}, "None", False),
        ({}, "0", True),
        ({"use_docker": False}, "1", True),
        ({"executor": "commandline-local"}, "", True),
    ],
)
def test_may_run_unattended(config, switch, expected, monkeypatch):
    monkeypatch.setenv("AUTOGEN_USE_DOCKER", switch)
    assert may_run_unattended(config, executor_from_config(config)) is expected


@pytest.mark.parametrize(
    ("config", "switch"),
    [({"use_docker": True}, "0"), ({"use_docker": ["python:3"]}, "0"), ({"docker_image": "python:3"}, "0"), ({}, "1")],
)
def test_docker_is_never_replaced_by_something_weaker(config, switch, monkeypatch):
    monkeypatch.setenv("AUTOGEN_USE_DOCKER", switch)
    with pytest.raises(ExecutorError, match="Docker"):
        executor_from_config(config)


@pytest.mark.parametrize(
    ("config", "hint"),
    [
        ({"executor": "local"}, "commandline-local"),
        ({"executor": LocalCommandLineCodeExecutor}, "not a class"),
        ({"executor": "commandline-local", "work_dir": "a"}, "Remove 'work_dir'"),
        ({"executor": "commandline-local", "commandline-local": {"folder": "a"}}, "work_dir"),
        ({"use_docker": False, "docker_image": "python:3"}, "Remove one"),
        ({"last_n_messages": -1}, "last_n_messages"),
        ({"timeout": "long"}, "timeout"),
        ({"work_dir": 3}, "work_dir"),
    ],
)
def test_mistake_says_what_to_change(config, hint):
    with pytest.raises(ConfigError, match=hint):
        executor_from_config(config)


def test_misspelt_key_is_pointed_out():
    with pytest.warns(UserWarning, match="workdir.*work_dir"):
        executor_from_config({"workdir": "a"})
