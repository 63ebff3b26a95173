"""Parameters that the program fills, and that the model neither sees nor sets."""

import asyncio
import inspect
import sqlite3
from typing import Annotated, Any

import pytest
from typing_extensions import TypeAliasType

import convo
from cast import assistant, proxy
from convo.runtime._context import ContextVariables
from convo.testing import tool_call
from convo.tools import BaseContext, ChatContext, Depends, Tool
from convo.tools.dependency_injection import Field, on


class Account(BaseContext):
    pin = "4711"


def offered(tool):
    return list(tool.schema["function"]["parameters"]["properties"])


def holder(**values):
    user = proxy()
    user.context_variables = ContextVariables(values)
    return user


def test_each_way_to_depend_on_something(told):
    account = Account()

    async def rate(currency: str, margin: int = 1) -> str:
        return f"{currency}+{margin}"

    def f(
        first: Annotated[Account, Depends(account)],
        /,
        currency: Annotated[str, Field("Which")],
        quoted: "Annotated[NotImported, Depends(account)]",  # noqa: F821
        key: Annotated[str, Depends(on("k"))] | None,
        price=Depends(rate),  # noqa: B008
        plain: Account = account,
    ) -> list:
        return [first is quoted is plain is account, key, price]

    assert Tool(f).schema["function"]["parameters"]["properties"] == {
        "currency": {"type": "string", "description": "Which"}
    }
    assert told(f, currency="EUR") == '[true, "k", "EUR+1"]'


def test_a_dependency_runs_once_for_each_call(told):
    made = []

    def ticket():
        made.append(None)
        return len(made)

    def doubled(number: Annotated[int, Depends(ticket)]):
        return 2 * number

    def f(a: Annotated[int, Depends(ticket)], b: Annotated[int, Depends(doubled)]):
        return [a, b]

    assert [told(f), told(f)] == ["[1, 2]", "[2, 4]"]


def test_a_dependency_that_yields_is_open_while_the_tool_runs_and_closed_after(told):
    closed = []

    def database():
        connection = sqlite3.connect(":memory:")
        try:
            yield connection
        finally:
            connection.close()
            closed.append("database")

    async def loop():
        yield asyncio.get_running_loop()
        closed.append("loop")

    def query(sql: str, connection: Annotated[sqlite3.Connection, Depends(database)]):
        yield from connection.execute(sql)

    async def same(opened_on: Annotated[Any, Depends(loop)]):
        return opened_on is asyncio.get_running_loop()

    assert [told(query, sql="SELECT 1"), told(same)] == ["[[1]]", "true"]
    assert "syntax error" in told(query, sql="oops")
    assert closed == ["database", "loop", "database"]


@pytest.mark.parametrize("name", ["account", "context_variables", "chat"])
def test_the_model_cannot_set_what_is_injected(told, name):
    def f(
        account: Annotated[Account, Depends(Account())], context_variables: ContextVariables, chat: ChatContext, **more
    ):
        pytest.fail("it ran")

    by_hand = Tool(f, parameters={"type": "object", "properties": {name: {}, "x": {}}, "required": [name]})
    assert offered(by_hand) == ["x"]
    for each in (f, by_hand):
        assert f"{name}: no such argument" in told(each, user=holder(), **{name: {}})


def test_the_model_cannot_reach_a_dependencys_own_parameters(told):
    def role(admin: bool = False):
        return admin

    def f(is_admin: Annotated[bool, Depends(role)], **more):
        return is_admin

    assert told(f, admin=True) == "false"


@pytest.mark.filterwarnings("ignore:user already has")
def test_chat_context_is_of_the_agent_that_runs_the_tool(told):
    def f(chat: ChatContext):
        return [chat.last_message["tool_calls"][0]["function"]["name"], len(chat.chat_messages)]

    user = proxy()
    assert [told(f, user=user), told(f, user=user)] == ['["f", 1]', '["f", 2]']


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("state", ContextVariables),
        ("state", Annotated[ContextVariables | None, "The state"]),
        ("state", "ContextVariables"),
        ("state", "Optional[not_imported.ContextVariables]"),
        ("context_variables", ContextVariables),
    ],
)
def test_the_live_context_is_filled_in_even_when_empty(told, name, hint):
    f = {
        "state": lambda state: state.set("seen", 1),
        "context_variables": lambda context_variables: context_variables.set("seen", 1),
    }[name]
    f.__annotations__ = {name: hint} if hint else {}
    user, tool = holder(), Tool(f, name="f")
    told(tool, user=user)
    assert (offered(tool), user.context_variables.to_dict()) == ([], {"seen": 1})
    assert tool._takes_context and tool._sharing_context() is tool


@pytest.mark.parametrize("hint", [dict, Any])
def test_a_context_of_another_type_is_the_models_unless_it_is_shared(told, hint):
    def f(context_variables: hint):
        return context_variables["tier"]

    tool = Tool(f, timeout=30)
    shared = tool._sharing_context()
    assert (offered(tool), tool._takes_context) == (["context_variables"], False)
    assert (offered(shared), shared._takes_context, shared.timeout) == ([], True, 30)
    assert told(shared, user=holder(tier="gold")) == told(Tool(shared), user=holder(tier="gold")) == "gold"


def test_a_dependency_may_take_the_context(told):
    def tier(state: ContextVariables):
        return state["tier"]

    def f(level: Annotated[str, Depends(tier)]):
        return level

    assert Tool(f)._takes_context and told(f, user=holder(tier="gold")) == "gold"


def test_a_direct_call_fills_in_dependencies():
    def f(key: Annotated[str, Depends(on("k"))], text: str):
        return key + text

    async def a_f(key: Annotated[str, Depends(on("k"))], text: str):
        return key + text

    assert [Tool(f)("a"), Tool(f).func(text="a"), asyncio.run(Tool(a_f)("a"))] == ["ka"] * 3
    assert Tool(f)("a", key="mine") == "minea"
    assert list(inspect.signature(Tool(f).func).parameters) == ["text"]
    with pytest.raises(TypeError, match="text"):
        Tool(f)()


def test_what_could_never_be_filled_is_refused_at_registration():
    def bare(account: Account): ...

    def needy(value: Annotated[int, Depends(lambda town: 1)]): ...

    def lost(key: "Annotated[str, Depends(on(missing))]"): ...  # noqa: F821

    for function, words in [(bare, "Nothing fills 'account'"), (needy, "needs 'town'"), (lost, "needs missing")]:
        with pytest.raises(TypeError, match=words):
            assistant([]).register_for_llm(description="A tool.")(function)

    def wrong(key: "Annotated[str, Depends('a key')]"): ...

    with pytest.raises(TypeError, match="cannot be evaluated"):
        offered(Tool(wrong))
    with pytest.raises(TypeError, match=r"not str\. Write Depends\(on"):
        Depends("a key")


def test_an_alias_from_a_type_statement_is_injected_too():
    owner = TypeAliasType("owner", Annotated[str, Depends(lambda: "Ann")])
    shared = TypeAliasType("shared", ContextVariables | None)

    def greet(greeting: str, name: owner, context: shared) -> str:
        """Greet the account's owner."""
        return f"{greeting}, {name}"

    tool = Tool(func_or_tool=greet)
    assert offered(tool) == ["greeting"]
    helper, user = assistant([tool_call("greet", greeting="Hello"), "TERMINATE"]), proxy()
    convo.register_function(tool, caller=helper, executor=user)
    assert user.initiate_chat(helper, message="Go.").chat_history[2]["content"] == "Hello, Ann"
