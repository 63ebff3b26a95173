"""The small helpers that programs import from AutoGen's modules."""

import asyncio
import importlib
import inspect
import json
import signal
import subprocess
import sys
from pathlib import Path
from typing import Annotated, ForwardRef

import pytest
from pydantic import BaseModel

import convo
from cast import KEY, ROOT, assistant, bot
from convo import _pydantic, code_utils, function_utils
from convo.agentchat.chat import _post_process_carryover_item
from convo.agentchat.contrib.math_user_proxy_agent import _add_print_to_last_line, _remove_print
from convo.agentchat.contrib.retrieve_user_proxy_agent import PROMPT_QA
from convo.agentchat.utils import consolidate_chat_info, parse_tags_from_content
from convo.coding.utils import _get_file_name_from_content, silence_pip
from convo.logger.file_logger import safe_serialize
from convo.oai.openai_utils import get_key
from model_server import tool_call


class Point(BaseModel):
    x: int


def move(start: "Point", steps: Annotated[int, "How far"] = 1, note=None) -> "Point":
    return Point(x=start.x + steps)


def test_a_response_dumps_to_plain_data(serve):
    client = convo.OpenAIWrapper(config_list=[serve([tool_call("move", steps=2)]).config()])
    message = client.create(messages=[{"role": "user", "content": "Walk."}]).choices[0].message
    dumped = _pydantic.model_dump(message)
    assert json.loads(dumped["tool_calls"][0]["function"]["arguments"]) == {"steps": 2}
    assert json.loads(_pydantic.model_dump_json(message)) == dumped


def test_types_are_resolved_and_described():
    assert _pydantic.evaluate_forwardref(ForwardRef("list[P]"), {}, {"P": int}) == list[int]
    assert _pydantic.evaluate_forwardref(ForwardRef("Unknown")) == ForwardRef("Unknown")
    assert function_utils.get_typed_annotation("Point", globals()) is Point
    assert function_utils.get_typed_return_annotation(move) is Point
    assert _pydantic.type2schema(list[int]) == {"type": "array", "items": {"type": "integer"}}


def test_the_steps_of_a_schema_add_up_to_the_whole():
    signature = function_utils.get_typed_signature(move)
    required, defaults = function_utils.get_required_params(signature), function_utils.get_default_values(signature)
    parameters = function_utils.get_parameters(required, function_utils.get_param_annotations(signature), defaults)
    function = function_utils.Function(name="move", description="Moves.", parameters=parameters)
    whole = function_utils.get_function_schema(move, description="Moves.")
    assert function_utils.ToolFunction(function=function).model_dump() == whole
    assert parameters.properties["steps"] == {"type": "integer", "default": 1, "description": "How far"}
    assert function_utils.get_missing_annotations(signature, required) == (set(), {"note"})


def test_dictionaries_become_models_for_sync_and_async_functions():
    async def where(point: Annotated[Point, "Where"], offsets: list[int]) -> int:
        return point.x + sum(offsets)

    assert function_utils.load_basemodels_if_needed(move)(start={"x": 1}, steps=2) == Point(x=3)
    loading = function_utils.load_basemodels_if_needed(where)
    assert inspect.iscoroutinefunction(loading) and asyncio.run(loading(point={"x": 1}, offsets=[4])) == 5


def test_docker_checks_with_no_daemon(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    assert code_utils.is_docker_running() is False
    for not_asked in (False, None):
        code_utils.check_can_use_docker_or_throw(not_asked)
    with pytest.raises(RuntimeError, match="Docker is not answering"):
        code_utils.check_can_use_docker_or_throw("python:3")


def test_the_program_for_each_language():
    programs = {"Python": "python", "python3.12": "python3.12", "shell": "sh", "bash": "bash", "javascript": "node"}
    assert {language: code_utils._cmd(language) for language in programs} == programs
    with pytest.raises(NotImplementedError, match="html"):
        code_utils._cmd("html")


def test_the_sentinel_and_the_timeout_handler():
    assert code_utils.execute_code("print(1)", use_docker=code_utils.SENTINEL)[:2] == (0, "1\n")
    with pytest.raises(TimeoutError):
        code_utils.timeout_handler(signal.SIGINT, None)


def test_helpers_for_an_executor_of_ones_own():
    assert silence_pip("pip install rich", "sh") == "pip install -qq rich"
    assert silence_pip("pip install rich", "html") == "pip install rich"
    assert _get_file_name_from_content("# filename: a/b.py\n", Path("work")) == str(Path("a/b.py"))
    assert _get_file_name_from_content("# a comment\n", Path("work")) is None
    with pytest.raises(ValueError, match="not in the workspace"):
        _get_file_name_from_content("# filename: ../b.py\n", Path("work"))


@pytest.mark.parametrize(
    ("inside", "attributes"),
    [
        ("https://a.example/b c.wav?x=1", {"src": "https://a.example/b c.wav?x=1"}),
        ("""text='It's "late"' voice="low" /""", {"text": 'It\'s "late"', "voice": "low"}),
        ('a.wav voice="low"', {"src": "a.wav", "voice": "low"}),
    ],
)
def test_tags_are_parsed_in_text_and_in_parts(inside, attributes):
    text = f"Hear <audio {inside}> and see <img a.png>."
    for content in (text, [{"type": "image_url"}, {"type": "text", "text": text}]):
        [found] = parse_tags_from_content("audio", content)
        assert (found["tag"], found["attr"], found["match"][0]) == ("audio", attributes, f"<audio {inside}>")


def test_chats_are_checked_before_they_start():
    chat = {"recipient": bot("b")}
    consolidate_chat_info(chat, uniform_sender=bot("a"))
    with pytest.raises(AssertionError, match="sender"):
        consolidate_chat_info([chat])
    with pytest.raises(AssertionError, match="llm_config"):
        consolidate_chat_info([chat | {"sender": bot("a"), "summary_method": "reflection_with_llm"}])


def test_a_request_key_ignores_order_and_credentials():
    assert get_key({"n": 1, "model": "m", "api_key": KEY}) == get_key({"model": "m", "n": 1}) != get_key({"model": "m"})


def test_anything_can_be_serialised_for_a_log():
    assert json.loads(safe_serialize({"n": 1, "odd": object()}))["n"] == 1


def test_a_retrieval_prompt_is_a_template():
    assert PROMPT_QA.format(input_question="Why?", input_context="Because.").endswith("Because.\n\nQuestion: Why?")


@pytest.mark.parametrize(
    ("module", "name", "home"),
    [
        ("oai.client", "OpenAI", "openai"),
        ("oai.client", "Choice", "openai.types.chat.chat_completion"),
        ("agentchat.conversable_agent", "colored", "termcolor"),
        ("agentchat.groupchat", "NoEligibleSpeaker", "convo"),
        ("coding.jupyter.base", "JupyterConnectionInfo", "convo.coding.jupyter"),
        ("coding.jupyter.docker_jupyter_server", "DockerJupyterServer", "convo.coding.jupyter"),
        ("coding.jupyter.embedded_ipython_code_executor", "EmbeddedIPythonCodeExecutor", "convo.coding.jupyter"),
        ("coding.jupyter.jupyter_code_executor", "JupyterCodeExecutor", "convo.coding.jupyter"),
        ("coding.jupyter.local_jupyter_server", "LocalJupyterServer", "convo.coding.jupyter"),
    ],
)
def test_a_name_is_the_same_by_either_path(module, name, home):
    assert getattr(importlib.import_module(f"convo.{module}"), name) is getattr(importlib.import_module(home), name)


def test_the_helpers_import_under_the_alias_with_nothing_heavy():
    program = """
import sys, convo
convo.alias_autogen()
from autogen._pydantic import model_dump
from autogen.code_utils import improve_code, is_docker_running
from autogen.io.websockets import IOWebsockets
from autogen.oai.client import LEGACY_CACHE_DIR, LEGACY_DEFAULT_CACHE_SEED, TOOL_ENABLED
from autogen.retrieve_utils import TEXT_FORMATS
heavy = {"docker", "openai", "websockets"} & sys.modules.keys()
print(LEGACY_CACHE_DIR, LEGACY_DEFAULT_CACHE_SEED, TOOL_ENABLED, *heavy)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.stdout == ".cache 41 True\n", done.stderr


def test_a_schemas_name_is_checked_only_when_it_is_registered():
    schema = function_utils.get_function_schema(lambda: 1, name="maps.route", description="Finds a route.")
    assert schema["function"]["name"] == "maps.route"
    with pytest.raises(ValueError, match="Invalid name"):
        assistant([]).update_tool_signature(schema, is_remove=False)


def test_a_carryover_item_of_any_kind_becomes_text():
    items = ["so far", {"content": "said"}, {"score": 3}, 7]
    assert list(map(_post_process_carryover_item, items)) == ["so far", "said", "{'score': 3}", "7"]


@pytest.mark.parametrize(
    ("code", "printing", "quiet"),
    [
        ("r = 2\nr * r  # the area", "r = 2\nprint(r * r)", "r = 2\nr * r  # the area"),
        ("print(1,\n  2)\nr = 2\nprint(r)", "print(1,\n  2)\nr = 2\nprint(r)", "r = 2"),
        ("for r in ():\n    print(r)",) * 3,
        ("r = 2; print(r)",) * 3,
    ],
)
def test_the_math_helpers_add_and_remove_top_level_prints(code, printing, quiet):
    assert (_add_print_to_last_line(code), _remove_print(code)) == (printing, quiet)


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")
def test_powershell_is_the_first_that_really_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="not installed"):
        code_utils.get_powershell_command()
    for name, exit_code in (("powershell", 1), ("pwsh", 0)):
        Path(name).write_text(f"#!/bin/sh\nexit {exit_code}\n")
        Path(name).chmod(0o755)
    assert code_utils.get_powershell_command() == "pwsh"
