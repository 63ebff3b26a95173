"""`convo exec` and `alias_autogen`, in real processes, beside a package that stands for an installed AutoGen."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from cast import command


@pytest.fixture(autouse=True)
def installed_autogen(tmp_path, monkeypatch):
    package = tmp_path / "site" / "autogen"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("ORIGINAL = True")
    (package / "only_there.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)


def script(source):
    Path("app").mkdir(exist_ok=True)
    Path("app/main.py").write_text(dedent(source))
    return "app/main.py"


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)


def test_every_module_is_the_very_same():
    source = """
        import importlib, pkgutil
        from unittest import mock
        import autogen

        for name in "agentchat coding cache io oai code_utils function_utils graph_utils token_count_utils".split():
            assert getattr(autogen, name).__name__ == f"convo.{name}"
        import convo, pyautogen
        from autogen import *
        from pyautogen.agentchat.groupchat import GroupChat as Same
        import autogen.agentchat.contrib.capabilities.transforms as transforms

        assert autogen is convo is pyautogen and Same is GroupChat is convo.GroupChat
        assert transforms.__spec__.name == "convo.agentchat.contrib.capabilities.transforms"
        for found in pkgutil.walk_packages(convo.__path__, "convo."):
            if "._" not in found.name:
                assert importlib.import_module("autogen" + found.name[5:]) is importlib.import_module(found.name)
        with mock.patch("autogen.ConversableAgent.generate_reply", return_value="patched"):
            assert convo.AssistantAgent("a", llm_config=False).generate_reply([]) == "patched"
        with mock.patch("autogen.OpenAIWrapper") as fake:
            assert convo.OpenAIWrapper is fake
        for missing in ("autogen.only_there", "autogen.agentchat.contrib.web_surfer"):
            try:
                importlib.import_module(missing)
            except ImportError as error:
                print(error)
    """
    done = command("exec", script(source))
    assert done.returncode == 0, done.stderr
    unknown, left_out = done.stdout.splitlines()
    assert unknown == "No module named 'autogen.only_there'"
    assert "Instead, use" in left_out


def test_a_chat_runs(serve):
    source = f"""
        import autogen
        helper = autogen.AssistantAgent("helper", llm_config={serve(["Hello. TERMINATE"]).config()})
        user = autogen.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
        print(user.initiate_chat(helper, message="Hi.", silent=True).stop_reason)
    """
    assert command("exec", script(source)).stdout == "terminated\n"


@pytest.mark.parametrize(
    "source",
    [
        "import sys; print(__name__, __file__, __spec__, __package__, sys.argv, sys.path[0])",
        "import atexit, pickle\nclass A: pass\natexit.register(lambda: print(pickle.dumps(A())))",
        "import sys; sys.exit(7)",
        "raise SystemExit('bye')",
        "def f():\n    raise EOFError('no')\nf()",
        "import click; raise click.UsageError('its own')",
        "def broken(:",
    ],
)
def test_a_script_runs_as_under_python(source):
    arguments = (script(source), "--help", "-x", "--", "a b")
    ours, pythons = command("exec", *arguments), python(*arguments)
    assert (ours.returncode, ours.stdout, ours.stderr) == (pythons.returncode, pythons.stdout, pythons.stderr)


def test_interrupt_and_missing_script():
    assert command("exec", script("raise KeyboardInterrupt")).returncode == 130
    done = command("exec", "missing.py")
    assert done.returncode == 2
    assert "missing.py" in done.stderr


def test_alias_after_the_original_was_imported():
    source = """
        import autogen.only_there, convo, sys
        assert autogen.ORIGINAL
        convo.alias_autogen()
        import autogen
        convo.alias_autogen()
        assert autogen is convo is sys.modules["autogen"] and "autogen.only_there" not in sys.modules
    """
    done = python(script(source))
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("already imported") == 1


@pytest.mark.parametrize("package", ["autogen_agentchat", "autogen_core", "autogen_ext"])
def test_autogen_0_4_is_explained_unless_it_is_installed(package):
    source = f"""
        import importlib.util
        print(importlib.util.find_spec("{package}") is not None)
        try:
            from {package}.part import NAME
        except ModuleNotFoundError as error:
            print(error.name, error)
        else:
            print(NAME)
    """
    said = python("-m", "convo", "exec", script(source)).stdout
    assert said.startswith(f"False\n{package} convo leaves out {package}") and "Instead, use" in said

    Path("site", package).mkdir()
    Path("site", package, "part.py").write_text("NAME = 'installed'")
    assert python("-m", "convo", "exec", script(source)).stdout == "True\ninstalled\n"
