from pathlib import Path

import pytest

import convo
from cast import assistant, fenced
from convo.coding import (
    CodeBlock,
    CodeExecutorFactory,
    DockerCommandLineCodeExecutor,
    LocalCommandLineCodeExecutor,
    SandboxCodeExecutor,
    _config,
)
from convo.coding._config import executor_from_config, may_run_unattended
from convo.coding._sandbox import sandbox_problem
from convo.runtime._errors import ConfigError, ExecutorError
from needs import needs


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


@pytest.fixture
def works(monkeypatch):
    def only(*available):
        monkeypatch.setattr(_config, "_sandbox_works", lambda: "sandbox" in available)
        monkeypatch.setattr(_config, "_docker_works", lambda: "docker" in available)

    return only


@pytest.mark.parametrize(
    ("config", "switch", "available", "expected"),
    [
        ({}, "", ["sandbox", "docker"], SandboxCodeExecutor),
        ({}, "None", ["docker"], DockerCommandLineCodeExecutor),
        ({}, "0", ["sandbox"], LocalCommandLineCodeExecutor),
        ({"use_docker": False}, "1", ["sandbox"], LocalCommandLineCodeExecutor),
        ({}, "1", ["sandbox"], DockerCommandLineCodeExecutor),
        ({"use_docker": True}, "0", ["sandbox"], DockerCommandLineCodeExecutor),
        ({"use_docker": ["python:3"]}, "0", [], DockerCommandLineCodeExecutor),
        ({"docker_image": "python:3"}, "0", [], DockerCommandLineCodeExecutor),
        ({"executor": "commandline-sandbox"}, "0", [], SandboxCodeExecutor),
    ],
)
def test_where_code_runs(config, switch, available, expected, works, monkeypatch):
    works(*available)
    monkeypatch.setenv("AUTOGEN_USE_DOCKER", switch)
    executor = executor_from_config(config)
    assert type(executor) is expected and may_run_unattended(executor)


def test_unchosen_local_execution_warns_once_when_code_runs(works):
    works()
    executor = executor_from_config({"env": {"WORD": "hi"}})
    block = CodeBlock("import os; print(os.environ['WORD'])", "python")
    with pytest.warns(UserWarning, match="no isolation") as warned:
        assert executor.execute_code_blocks([block, block]).output == "hi\nhi\n"
    assert sum("no isolation" in str(warning.message) for warning in warned) == 1


def test_with_nobody_to_ask_only_isolated_code_runs(works, keyboard):
    def chat():
        return convo.UserProxyAgent("user").initiate_chat(
            assistant([fenced("open('ran', 'w')"), "TERMINATE"]), message="Go."
        )

    keyboard()
    works()
    assert chat().stop_reason == "no_human" and not Path("coding/ran").exists()
    needs("the sandbox", sandbox_problem())
    works("sandbox")
    assert chat().stop_reason == "terminated" and Path("coding/ran").exists()


def test_the_network_is_never_silently_left_on(works):
    works()
    with pytest.raises(ExecutorError, match="off the network"):
        executor_from_config({"network": False})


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
