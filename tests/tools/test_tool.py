"""`Tool`, `tool` and `Toolkit`, as AG2's programs use them."""

import copy
import pickle
import subprocess
import sys
from typing import Annotated

import pytest

from cast import assistant, proxy
from convo.layers.actions import ActionReturn, BaseAction
from convo.testing import tool_call
from convo.tools import Depends, Tool, Toolkit, tool
from convo.tools.dependency_injection import on


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def test_a_toolkit_registers_its_tools(drive):
    @tool()
    def double(n: int) -> int:
        return 2 * n

    toolkit = Toolkit([double, add])
    helper, user = assistant([[tool_call("double", n=2), tool_call("add", a=1, b=2)], "TERMINATE"]), proxy()
    toolkit.register_for_llm(helper)
    toolkit.register_for_execution(user)
    assert drive(user).initiate_chat(helper, message="Go.").chat_history[2]["content"] == "4\n\n3"
    assert helper.model.requests[0]["tools"] == [each.tool_schema for each in toolkit]


def test_a_toolkit_can_be_edited():
    toolkit, other = Toolkit([add]), Tool(print, name="add")
    toolkit.set_tool(other)
    assert (len(toolkit), toolkit.get_tool("add")) == (1, other)
    with pytest.raises(ValueError, match=r"no tool 'sum'\. It has: add"):
        toolkit.remove_tool("sum")
    toolkit.remove_tool("add")
    assert toolkit.tools == []


def test_the_decorator_in_each_form():
    bare, named = tool(add), tool("plus", "Sums.", timeout=3)(add)
    assert (bare.name, bare.description, bare.func, bare(1, 2)) == ("add", "Add two numbers.", add, 3)
    assert (named.function_schema["name"], named.description, named.timeout) == ("plus", "Sums.", 3)


def test_one_agent_may_both_call_and_run_a_tool():
    agent, schema = assistant([]), {"type": "object", "properties": {"a": {"type": "number"}}}
    Tool(func_or_tool=add, parameters_json_schema=schema).register_tool(agent)
    assert agent.llm_config["tools"][0]["function"]["parameters"] == schema
    assert agent.can_execute_function("add")


def test_a_tool_made_from_another_keeps_its_guards_and_its_ways(told):
    class Refuse(BaseAction):
        def run(self, n: int):
            return ActionReturn(errmsg=f"not {n}")

    made = Tool(name="plus", func_or_tool=Tool(add, requires_approval=True, retries=2))
    assert (made.name, made.description, made.func) == ("plus", "Add two numbers.", add)
    assert (made.requires_approval, made.retries) == (True, 2)
    assert told(Tool(func_or_tool=Refuse()), n=1) == "Error: not 1"


def test_a_subclass_with_a_nested_function(told):
    class Search(Tool):
        def __init__(self, key):
            def search(query: Annotated[str, "What to find"], key: Annotated[str, Depends(on(key))]) -> str:
                return f"{query} with {key}"

            super().__init__(name="search", description="Searches.", func_or_tool=search)

    assert told(Search("k"), query="tea") == Search("k")(query="tea") == Search("k")._func("tea") == "tea with k"


def test_a_subclass_keeps_its_own_members(told):
    class Fetch(Tool):
        def __init__(self):
            self.timeout = 30
            super().__init__(name="fetch", description="Fetches.", func_or_tool=self._run)
            self._name, self._description = "get", "Gets."

        @property
        def name(self):
            return self._name

        def _run(self, page: int) -> str:
            return f"{page} within {self.timeout}"

    assert (Fetch().function_schema["name"], Fetch().description) == ("get", "Gets.")
    assert told(Fetch(), page="2") == "2 within 30"


def test_a_tool_that_has_been_used_can_be_copied_or_given_another_function():
    used = Tool(subprocess.getoutput)
    schema = used.schema
    assert copy.deepcopy(used).schema == pickle.loads(pickle.dumps(used)).schema == schema
    used.function = add
    assert used.function_schema["parameters"]["required"] == ["a", "b"]


class Forgetful(Tool):
    def __init__(self): ...


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Tool(name="add"), "made from a function"),
        (lambda: Tool(add, func_or_tool=add), "only one"),
        (lambda: Tool(func=add), "'func'"),
        (lambda: tool(descripton="Adds.")(add), "'descripton'"),
        (lambda: Tool(add, parameters_json_schema="{}"), "in a dict"),
        (lambda: Tool(add).register_for_llm([proxy()]), "one agent, not with list"),
        (lambda: Toolkit(Tool(add)), "list of tools"),
        (lambda: Forgetful().register_for_execution(proxy()), r"must call super\(\)"),
    ],
)
def test_a_mistake_is_named(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mistake()


def test_ag2s_import_paths_are_light_and_leave_the_decorator_in_place():
    program = """
import sys, convo
convo.alias_autogen()
from autogen.tools.tool import Tool, tool as decorator
from autogen.tools.toolkit import Toolkit
from autogen.tools.dependency_injection import BaseContext, ChatContext, Depends, on
from autogen.tools import tool
assert tool is decorator and isinstance(tool(print), Tool)
from autogen.mcp import create_toolkit
from autogen.mcp.mcp_client import ResultSaved
assert not {"pydantic", "mcp"} & set(sys.modules)
from autogen.tools.function_utils import get_function_schema
assert get_function_schema is convo.tools.get_function_schema
"""
    subprocess.run([sys.executable, "-c", program], check=True)
