import sys
from pathlib import Path

import pytest

from convo.code_utils import create_virtual_env
from convo.coding import CodeBlock, LocalCommandLineCodeExecutor
from convo.coding._environment import is_secret
from convo.coding._scripts import Script
from convo.coding.func_with_reqs import FunctionWithRequirements

posix = pytest.mark.skipif(sys.platform == "win32", reason="the blocks use sh")

PREFIX = "import sys; print(sys.prefix)"
EVERY_WAY_TO_PYTHON = [
    CodeBlock(PREFIX, "python"),
    CodeBlock(f"#!/usr/bin/python3\n{PREFIX}", "python"),
    CodeBlock(f"python -c '{PREFIX}'", "sh"),
]


@posix
def test_code_runs_in_this_environment_whatever_the_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    result = LocalCommandLineCodeExecutor(work_dir=tmp_path).execute_code_blocks(EVERY_WAY_TO_PYTHON)
    assert result.output.splitlines() == [sys.prefix] * 3


@posix
def test_virtual_env_never_borrows_another_pip(tmp_path):
    context = create_virtual_env(tmp_path / "env", with_pip=False, clear=True)
    executor = LocalCommandLineCodeExecutor(work_dir=tmp_path, virtual_env_context=context)
    *prefixes, pip = executor.execute_code_blocks([*EVERY_WAY_TO_PYTHON, CodeBlock("pip -V", "sh")]).output.splitlines()
    assert prefixes == [context.env_dir] * 3
    assert "No module named pip" in pip


def test_missing_interpreter_is_a_failed_run(tmp_path):
    result = LocalCommandLineCodeExecutor(work_dir=tmp_path).execute_code_blocks([CodeBlock("#!/bin/absent", "sh")])
    assert result.exit_code == 1 and "absent is not installed" in result.output


def test_path_from_another_machine_is_not_made(tmp_path):
    with pytest.raises(FileNotFoundError):
        LocalCommandLineCodeExecutor(work_dir=Path(tmp_path.anchor, "convo-absent", "work"))


def test_restart_says_that_it_does_nothing(tmp_path):
    with pytest.warns(UserWarning, match="nothing to restart"):
        LocalCommandLineCodeExecutor(work_dir=tmp_path).restart()


def test_pip_install_is_quiet_and_other_text_is_untouched():
    assert Script.from_block(CodeBlock("pip install a\npip list", "sh")).code == "pip install -qq a\npip list"
    notes = "cat <<END\npip install a\nEND"
    assert Script.from_block(CodeBlock(notes, "sh")).code == notes


@pytest.mark.parametrize("code", ["rm -rf build", "rm -fr build", "mv a /dev/null", "dd if=a of=b"])
def test_destructive_commands_are_recognised_in_shell_code(code):
    LocalCommandLineCodeExecutor.sanitize_command("python", code)
    LocalCommandLineCodeExecutor.sanitize_command("sh", "rm -f a; mv a b 2> /dev/null; date +%dd")
    with pytest.raises(ValueError, match="not allowed"):
        LocalCommandLineCodeExecutor.sanitize_command("bash", code)


def test_refused_block_is_a_failed_run(tmp_path):
    class Strict(LocalCommandLineCodeExecutor):
        @staticmethod
        def sanitize_command(lang, code):
            raise ValueError("Not today.")

    result = Strict(work_dir=tmp_path).execute_code_blocks([CodeBlock("echo hello", "sh")])
    assert (result.exit_code, result.output, list(tmp_path.iterdir())) == (1, "Not today.", [])


@pytest.mark.parametrize("source", ["def f(:", "x = 1", "def f(): pass\ndef g(): pass"])
def test_function_source_must_define_one_function(source):
    with pytest.raises(ValueError, match="source"):
        FunctionWithRequirements.from_str(source)


@pytest.mark.parametrize(
    "variable",
    [
        "AZURE_OPENAI_API_KEY=x",
        "openai_apikey=x",
        "HF_TOKEN=x",
        "PGPASSWORD=x",
        "MYSQL_PWD=x",
        "OAI_CONFIG_LIST=[]",
        "SSH_AUTH_SOCK=/run/agent",
        "DATABASE_URL=postgres://me:made-up@db/shop",
        "CACHE=redis://:made-up@cache",
        'MODELS=[{"model": "m", "api_key": "x"}]',
        "ODBC=Server=db;Pwd=made-up",
        "MINE=sk-made-up-0123456789abcdefghij",
        "PEM=-----BEGIN PRIVATE KEY-----",
    ],
)
def test_secret(variable):
    assert is_secret(*variable.split("=", 1))


@pytest.mark.parametrize(
    "variable",
    [
        "PATH=/home/me/sk-learn-experiments-of-last-year/bin:/opt/token:/bin",
        "PWD=/home/me",
        "TOKENIZERS_PARALLELISM=false",
        "MAX_TOKENS=100",
        "GIT_AUTHOR_NAME=Me",
        "HTTPS_PROXY=http://proxy:3128",
        "REMOTE=ssh://git@server/repo",
        "PYTHON_KEYRING_BACKEND=null",
    ],
)
def test_not_a_secret(variable):
    assert not is_secret(*variable.split("=", 1))
