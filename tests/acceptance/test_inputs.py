"""Input as models and people really produce it. CASES names another folder of cases."""

import importlib
import json
import os
import re
from pathlib import Path

import pytest

from model_server import ModelServer

fw = importlib.import_module(os.environ.get("FRAMEWORK", "convo"))

CASES = Path(os.environ.get("CASES", Path(__file__).parent / "cases")).resolve()
CONFIG_LISTS = json.loads((CASES / "config_lists/expected.json").read_text())
ALIASES = {"py": "python", "python3": "python", "bash": "sh", "shell": "sh"}


def cases(name):
    rows = [json.loads(line) for line in (CASES / name).read_text().splitlines()]
    return pytest.mark.parametrize("case", rows, ids=[row["id"] for row in rows])


@cases("code_blocks.jsonl")
def test_code_blocks(case):
    found = fw.coding.MarkdownCodeExtractor().extract_code_blocks(case["text"])
    assert [block.code.rstrip("\n") for block in found] == [block["code"] for block in case["blocks"]]
    for block, expected in zip(found, case["blocks"], strict=True):
        if expected["language"]:  # an untagged block may be given a guess
            assert ALIASES.get(block.language.lower(), block.language.lower()) == expected["language"]


@cases("tool_calls.jsonl")
def test_tool_calls(case):
    ran = []

    def get_weather(city: str, days: int = 1) -> str:
        ran.append({"name": "get_weather", "arguments": {"city": city, "days": days}})
        return "mild"

    def now() -> str:
        ran.append({"name": "now", "arguments": {}})
        return "noon"

    def write_file(path: str, content: str) -> str:
        ran.append({"name": "write_file", "arguments": {"path": path, "content": content}})
        return "written"

    with ModelServer([case["message"], "Done."]) as server:
        bot = fw.AssistantAgent("bot", llm_config={"config_list": [server.config()], "cache_seed": None})
        user = fw.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False, default_auto_reply="ok")
        for tool in (get_weather, now, write_file):
            fw.register_function(tool, caller=bot, executor=user, description="A tool.")
        history = user.initiate_chat(bot, message="Go.", max_turns=2).chat_history

    assert history[-1]["content"] == "Done."
    expected = case["expect"].get("calls", [])
    for call in expected:
        if call["name"] == "get_weather":
            call["arguments"].setdefault("days", 1)
    assert sorted(ran, key=json.dumps) == sorted(expected, key=json.dumps)  # calls may run in parallel
    answer = server.requests[1]["messages"][-1]
    if case["expect"].get("error_to_model"):
        assert answer["role"] == "tool" and answer["content"].startswith("Error")
    if case["expect"].get("plain_text"):
        assert history[1]["content"] == case["message"]["content"]


@pytest.mark.parametrize("name", CONFIG_LISTS)
def test_config_lists(name):
    expected, path = CONFIG_LISTS[name], str(CASES / "config_lists" / name)
    if "models" in expected:
        entries = fw.config_list_from_json(path)
        assert [entry["model"] for entry in entries] == expected["models"]
        assert not any("api_base" in entry and "base_url" not in entry for entry in entries)
        return
    with pytest.raises(ValueError) as raised:
        fw.config_list_from_json(path)
    assert name in str(raised.value), "the error does not name the file"
    if "line_number" in expected:
        assert re.search(rf"line {expected['line_number']}\b", str(raised.value))
