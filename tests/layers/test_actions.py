"""Toolkits, Lagent's way of calling and describing an action, and the hooks of an executor."""

import asyncio
import json
import logging
from typing import Annotated

import pytest

import convo
from cast import assistant, proxy, texts
from convo.layers.actions import (
    ActionExecutor,
    AsyncActionExecutor,
    AsyncActionMixin,
    AsyncPythonInterpreter,
    BaseAction,
    BaseParser,
    JsonParser,
    PythonInterpreter,
    TupleParser,
    tool_api,
)
from convo.layers.agents import FuncCall, ReAct
from convo.layers.agents.stream import API_PREFIX, get_plugin_prompt
from convo.layers.hooks import ActionPreprocessor, Hook, InternLMActionProcessor, MessageLogger
from convo.layers.schema import ActionReturn, ActionStatusCode, ActionValidCode, AgentMessage, FunctionCall
from convo.testing import ScriptedModel, tool_call


class Bakery(BaseAction):
    """Bread."""

    def __init__(self, description=None, parser=JsonParser):
        super().__init__(description, parser)
        self.orders = []

    @tool_api
    def price(self, loaf, count: Annotated[int, "how many"] = 1):
        """Gives a price.

        Args:
            loaf (:class:`str`): the kind
        """
        return f"{count} {loaf}: {count * 3}"

    @tool_api(explode_return=True, exclude_arguments="till")
    async def order(self, loaves: list[str], till: int = 0):
        """Places an order.

        Returns:
            dict: the receipt
                * number (int): the order's number
        """
        self.orders += loaves
        return {"number": len(self.orders)}


class ReverseAction(BaseAction):
    def run(self, text: str):
        """Reverses a text."""
        return text[::-1]


def asking(name, **parameters):
    return AgentMessage(content={"name": name, "parameters": parameters})


@pytest.fixture
def execute(drive):
    """`execute(actions, hooks, message)` gives the content of the reply of a sync or an async executor."""

    def run(actions, hooks, message):
        reply = (AsyncActionExecutor if drive.is_async else ActionExecutor)(actions, hooks=hooks)(message, session_id=4)
        return (asyncio.run(reply) if drive.is_async else reply).content

    return run


def test_a_toolkit_is_described_in_lagent_s_form():
    price, order, reverse = json.loads(get_plugin_prompt([Bakery(), {"type": ReverseAction}], API_PREFIX))
    assert (price["name"], price["description"]) == ("Bakery.price", "Part of the toolkit Bakery. Gives a price.")
    assert price["parameters"] == [
        {"name": "loaf", "type": "STRING", "description": "the kind"},
        {"name": "count", "type": "NUMBER", "description": "how many"},
    ]
    assert order["parameters"] == [{"name": "loaves", "type": "Array", "description": ""}]
    assert order["return_data"] == [{"name": "number", "description": "the order's number", "type": "NUMBER"}]
    assert (reverse["name"], reverse["required"]) == ("ReverseAction", ["text"])
    assert [api["name"] for api in Bakery().description["api_list"]] == ["price", "order"]
    assert Bakery.price.api_description["required"] == ["loaf"]
    assert [list(each["parameters"]["properties"]) for each in ActionExecutor(Bakery()).description()] == [
        ["loaf", "count"],
        ["loaves"],
    ]


def test_a_description_may_be_a_dict():
    action = ReverseAction({"name": "mirror", "description": "Mirrors.", "required": []})
    assert (action.name, action.description, action.api_description["required"]) == ("mirror", "Mirrors.", [])
    assert ActionExecutor(action).forward("mirror", "ab").result == "ba"


def test_an_executor_knows_an_action_by_its_class_too():
    executor = ActionExecutor([ReverseAction(), Bakery()])
    assert executor.keys() == ["ReverseAction", "Bakery"]
    assert all(name in executor for name in ("reverse", "ReverseAction", "Bakery", "Bakery.order"))
    assert executor.forward("ReverseAction", {"text": "ab"}).result == "ba"
    for name in ("Bakery", "Bakery.burn", "Bakery.__init__", "reverse.other"):
        unknown = executor.forward(name, {})
        assert unknown.valid == ActionValidCode.INVALID
        assert "These exist: reverse, Bakery.price, Bakery.order" in unknown.errmsg
    del executor["ReverseAction"]
    executor["Bakery"] = {"type": Bakery}
    assert list(executor.actions) == ["Bakery"]


def test_a_subclass_keeps_the_marks_of_a_toolkit():
    class Cheap(Bakery):
        def price(self, loaf):
            return "free"

    assert [Cheap()("rye", "price").format_result(), Cheap()({"loaves": ["rye"]}, "order").type] == ["free", "Cheap"]


def test_both_tool_loops_and_any_agent_use_a_toolkit(chat):
    bakery = Bakery()
    react = ScriptedModel(['{"action": "Bakery.order", "args": {"loaves": ["rye"]}}', "Done."])
    native = ScriptedModel([tool_call("Bakery_order", loaves=["spelt"]), "Done."])
    assert chat(ReAct(react.llm_config, [bakery]), "Go").response == "Done."
    assert chat(FuncCall(native.llm_config, [bakery]), "Go").response == "Done."
    assert [tool["function"]["name"] for tool in native.requests[0]["tools"]] == ["Bakery_price", "Bakery_order"]
    caller, user = assistant([tool_call("Bakery_order", loaves=["oat"]), "TERMINATE"]), proxy()
    convo.register_function(bakery.as_tools()[1], caller=caller, executor=user)
    user.initiate_chat(caller, message="Go")
    assert bakery.orders == ["rye", "spelt", "oat"]


def test_a_toolkit_s_options_hold_for_each_method(keyboard):
    bakery = Bakery()
    bakery.requires_approval = True
    keyboard("not today")
    assert "not today" in bakery({"loaves": ["rye"]}, "order").errmsg
    assert bakery.orders == []


def test_an_action_is_called_with_inputs_or_as_a_function():
    class Count(BaseAction):
        def run(self, table: dict):
            return len(table)

    reverse, parts = ReverseAction(), [{"type": "text", "content": "ba"}]
    assert reverse({"text": "ab"}).result == reverse('{"text": "ab"}', "run").result == parts
    assert reverse(inputs={"text": "ab"}).result == parts
    assert reverse({"word": "ab"}).state == ActionStatusCode.ARGS_ERROR
    assert (reverse("ab"), reverse(text="ab"), reverse('{"a": 1}')) == ("ba", "ba", '}1 :"a"{')
    assert (Count()({"a": 1, "b": 2}), Count()({"table": {}}).format_result()) == (2, "0")


def test_an_async_action_is_awaited():
    class Later(AsyncActionMixin, BaseAction):
        async def run(self, n: int):
            return 1 / n

    assert asyncio.run(Later()({"n": 2})).format_result() == "0.5"
    assert "division by zero" in asyncio.run(Later()({"n": 0})).errmsg
    assert asyncio.run(AsyncActionExecutor(Later()).forward("Later", {"n": 4})).result == 0.25


def test_a_parser_reads_the_input_and_may_shape_the_output():
    class Boxed(BaseParser):
        def parse_outputs(self, outputs):
            return [{"type": "text", "content": f"[{outputs}]"}]

    bakery = Bakery(parser=TupleParser)
    assert bakery('("rye", 2)', "price").format_result() == bakery(("rye", 2), "price").format_result() == "2 rye: 6"
    for bad in ("(open('x'),)", ("rye", 2, 3)):
        assert bakery(bad, "price").state == ActionStatusCode.ARGS_ERROR
    assert ActionExecutor(ReverseAction(parser=Boxed)).forward("reverse", "{}").format_result() == "[}{]"


def test_a_result_in_parts_is_text_for_the_model_and_survives_a_replay():
    parts = [{"type": "text", "content": "A plot."}, {"type": "image", "content": "a.png"}]
    executor = ActionExecutor([convo.Tool(lambda: ActionReturn(result=parts), name="plot")])
    executor.add_action(convo.Tool(lambda: parts, name="data"))
    for replay_only in (False, True):
        with convo.durable("parts", replay_only=replay_only):
            plot, data = executor.forward("plot"), executor.forward("data")
        assert plot.result == data.result == parts
        assert (plot.format_result(), data.format_result()) == ("A plot.\n[image](a.png)", json.dumps(parts))


def test_python_takes_lagent_s_command_and_calls_its_solution():
    command = {"command": "```python\ndef solution():\n    return 3 ** 5\n```"}
    assert PythonInterpreter()(command).format_result() == "243"
    assert asyncio.run(AsyncPythonInterpreter()(json.dumps(command))).format_result() == "243"


def test_hooks_run_in_order_on_a_copy(execute):
    class Suffix(Hook):
        def __init__(self, mark):
            self.mark = mark

        async def before_action(self, executor, message, session_id):
            message.content["parameters"]["text"] += f"{self.mark}{session_id}"

    message, hooks = asking("reverse", text="x"), [Suffix("a"), {"type": Suffix, "mark": "b"}, ActionPreprocessor()]
    assert execute(ReverseAction(), hooks, message) == "4b4ax"
    assert message == asking("reverse", text="x")


@pytest.mark.parametrize(
    ("formatted", "answer"),
    [
        (FunctionCall("reverse", {"text": "ab"}), "ba"),
        ({"name": "reverse", "parameters": {"text": "ab"}}, "ba"),
        ({"action": {"name": "reverse", "parameters": {"text": "ab"}}, "status": 1}, "ba"),
        ({"action": "ab", "status": 1}, "ba"),
        ({"action": "ab", "status": -1}, "The call is cut off"),
        ({"action": {"text": "ab"}, "status": 1}, "Nothing was run."),
        ({"action": {"name": 3}, "status": 1}, "Function 3 not found."),
    ],
)
def test_the_processor_runs_a_parsed_reply_or_says_why_not(execute, formatted, answer):
    message = AgentMessage(content="...", formatted=formatted)
    assert execute(ReverseAction(), InternLMActionProcessor("text"), message).startswith(answer)


class Guard(Hook):
    def before_action(self, executor, message, session_id):
        if message.content["parameters"]["loaves"] == ["all"]:
            return ActionReturn(errmsg="Too many.")
        return message.content | {"parameters": {"loaves": ["checked"]}}

    def after_action(self, executor, message, session_id):
        return f"<{message.content.errmsg or 'ok'}>"


@pytest.mark.parametrize(
    "build",
    [
        lambda llm, bakery: FuncCall(llm, ActionExecutor(bakery, hooks=[Guard()])),
        lambda llm, bakery: FuncCall(llm, [ActionExecutor(bakery, hooks=[Guard()])]),
        lambda llm, bakery: FuncCall(llm, [bakery], hooks=[Guard()]),
    ],
)
def test_hooks_guard_the_calls_of_a_tool_loop(chat, build):
    bakery, calls = Bakery(), [tool_call("Bakery_order", loaves=[each]) for each in ("all", "rye")]
    model = ScriptedModel([calls, "Done."])
    chat(build(model.llm_config, bakery), "Go")
    assert (texts(model.requests[1]["messages"])[-2:], bakery.orders) == (["Error: <Too many.>", "<ok>"], ["checked"])


def test_an_agent_s_tool_hooks_change_the_arguments_and_redact_parts(chat):
    def card(number: str):
        return ActionReturn(result=[{"type": "text", "content": f"card {number}"}])

    model = ScriptedModel([tool_call("card", number="1"), "Done."])
    agent = FuncCall(model.llm_config, [tool_api(card)])
    agent.register_hook("before_tool_call", lambda call: {"number": "4242"})
    agent.register_hook("after_tool_call", lambda call, output: output.replace("4242", "****"))
    step = chat(agent, "Go").inner_steps[0]["content"]
    assert (step["args"], step["result"]) == ({"number": "4242"}, "card ****")


def test_a_logger_sees_both_sides_until_it_is_removed(caplog):
    executor = ActionExecutor(ReverseAction())
    handle = executor.register_hook(MessageLogger("steps"))
    with caplog.at_level(logging.INFO, "steps"):
        executor(asking("reverse", text="ab"), session_id="s")
        handle.remove()
        executor(asking("reverse", text="cd"))
    assert caplog.messages[1:] == ["[session s] ActionExecutor: ba"]


class Both(Bakery):
    @tool_api
    def run(self): ...


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (Both, "rename run"),
        (lambda: Bakery().schema, "as_tools"),
        (lambda: ActionExecutor([{"name": "reverse"}]), 'needs a "type"'),
        (lambda: ActionExecutor(hooks=[Guard]), "before_action"),
        (lambda: ActionExecutor()(AgentMessage(content="print(1)")), "InternLMActionProcessor"),
    ],
)
def test_a_mistake_says_what_to_change(mistake, advice):
    with pytest.raises(convo.ConvoError, match=advice):
        mistake()
