import importlib
import inspect
from pathlib import Path

import pytest

import convo
from convo.agentchat.contrib.capabilities.transforms import TextMessageCompressor
from convo.runtime._left_out import LEFT_OUT, LEFT_OUT_MODULES, LEFT_OUT_NAMES


def imported(name):
    package, _, last = name.rpartition(".")
    exec(f"from {package} import {last}", namespace := {})
    return namespace[last]


@pytest.mark.parametrize("name", LEFT_OUT_MODULES)
def test_importing_a_module_says_what_to_use_instead(name):
    with pytest.raises(ImportError, match=f"{name.rpartition('.')[2]}. Instead, use") as caught:
        imported(name)
    assert LEFT_OUT[name] in str(caught.value)


@pytest.mark.parametrize("name", LEFT_OUT_NAMES)
def test_a_name_imports_and_says_what_to_use_instead_when_it_is_called(name):
    stand_in = imported(name)
    assert imported(name) is stand_in
    with pytest.raises(ImportError, match=f"{name.rpartition('.')[2]}. Instead, use") as caught:
        stand_in("anything", at="all")
    assert LEFT_OUT[name] in str(caught.value)


@pytest.mark.parametrize("use", ["x.create()", "x['gpt-4']", "x['mine'] = (1, 2)", "'gpt-4' in x", "list(x)"])
def test_every_other_use_of_a_name_says_so_too(use):
    with pytest.raises(ImportError, match=r"OAI_PRICE1K\. Instead, use"):
        exec(use, {"x": imported("convo.oai.openai_utils.OAI_PRICE1K")})


def test_a_program_that_only_declares_things_with_a_name_runs():
    from convo.oai.client import OpenAIClient

    class Mine(OpenAIClient):
        def wrap(self, other: OpenAIClient | None) -> list[OpenAIClient]: ...

    assert "convo.ModelClient" in inspect.getdoc(OpenAIClient)
    with pytest.raises(ImportError, match=r"convo\.ModelClient"):
        Mine()


@pytest.mark.parametrize(
    ("module", "instead"),
    [
        ("agentchat.contrib.gpt_assistant_agent", "AssistantAgent"),
        ("agentchat.contrib.agent_eval.criterion", "response_format"),
        ("cache.cosmos_db_cache", "Cache.redis"),
        ("oai.gemini", '"api_type": "google"'),
    ],
)
def test_by_full_path(module, instead):
    with pytest.raises(ImportError, match=instead):
        importlib.import_module(f"convo.{module}")


def test_the_default_compressor_is_left_out():
    with pytest.raises(ImportError, match="a compressor of your own"):
        TextMessageCompressor()


def test_no_name_in_the_table_has_been_built_since():
    paths = (Path(convo.__file__).parent.parent.joinpath(*name.split(".")) for name in LEFT_OUT)
    assert not [path for path in paths if path.with_suffix(".py").exists() or (path / "__init__.py").exists()]


def test_other_names_fail_as_usual():
    assert not hasattr(convo, "nothing")
    assert not hasattr(convo.agentchat.contrib.img_utils, "nothing")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("convo.oai.nothing")


@pytest.mark.parametrize(
    ("program", "instead"),
    [
        ("from convo import initiate_swarm_chat; initiate_swarm_chat()", "initiate_group_chat with a pattern"),
        ("from convo import AfterWorkOption; AfterWorkOption.TERMINATE", "initiate_group_chat with a pattern"),
        ("from convo.agentchat import run_swarm; run_swarm()", "initiate_group_chat with a pattern"),
        ("from convo.agentchat.contrib.swarm_agent import AfterWork", "initiate_group_chat with a pattern"),
        ("from convo.agentchat.realtime.experimental import RealtimeAgent", "agent.run"),
        ("from convo.tools.experimental.browser_use import BrowserUseTool", "convo.tools.builtin"),
        ("from convo.agents.experimental import DocAgent", "RetrieveUserProxyAgent"),
        ("from convo.opentelemetry import instrument_agent", "instrument_opentelemetry"),
    ],
)
def test_ag2s_programs_are_told_what_to_use(program, instead):
    with pytest.raises(ImportError, match=f"leaves out AG2's .* Instead, use .*{instead}"):
        exec(program, {})
