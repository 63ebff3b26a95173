import asyncio
import json
import threading

import pytest

import convo
from cast import assistant, proxy, texts
from convo.coding import JupyterCodeExecutor, LocalCommandLineCodeExecutor
from convo.layers.actions import ActionExecutor, BaseAction, PythonInterpreter, tool_api
from convo.layers.agents import FuncCall, ReAct
from convo.layers.prompts.parsers import ChainOfThoughtParser, JSONParser, RegexParser, ToolParser
from convo.layers.schema import ActionReturn, ActionStatusCode, AgentMessage
from convo.testing import ScriptedModel, tool_call


def act(name, **args):
    return json.dumps({"action": name, "args": args})


def double(n: int) -> int:
    """Doubles a number."""
    return n * 2


class LookUpSKUAction(BaseAction):
    """Finds a product."""

    async def run(self, code: str):
        if code == "x":
            return ActionReturn(errmsg="No such product.", state=ActionStatusCode.HTTP_ERROR)
        return ActionReturn(result={"code": code, "size": (1, 2)})


def tool_steps(outcome):
    return [step["content"] for step in outcome.inner_steps if step["type"] == "tool"]


def test_react_takes_actions_tools_and_functions(chat):
    @tool_api(name="shout")
    def upper(text: str) -> str:
        """Shouts."""
        return text.upper()

    calls = [act("look_up_sku", code="a"), act("twice", n="2"), act("double", n=3), act("shout", text="12")]
    model = ScriptedModel([*calls, "All done."])
    outcome = chat(ReAct(model.llm_config, [LookUpSKUAction(), convo.Tool(double, name="twice"), double, upper]), "Go")
    assert [step["result"] for step in tool_steps(outcome)] == [{"code": "a", "size": [1, 2]}, 4, 6, "12"]
    assert (outcome.response, outcome.stop_reason) == ("All done.", "terminated")
    assert all(text in model.requests[0]["messages"][0]["content"] for text in ("Finds a product.", "Shouts."))
    assert "tools" not in model.requests[0]


@pytest.mark.parametrize(
    ("parser", "action", "answer"),
    [
        (None, 'Let me see.\n```json\n{"action": "double", "args": {"n": 4}}\n```', "Final Answer: 8"),
        (None, '<think>{"action": "no"}</think>{"name": "double", "arguments": "{\\"n\\": 4}"}', "8"),
        (None, "Thought: t\nAction: double\nAction Input: 4\nObservation: 9\nFinal Answer: 9", act("finish", a="8")),
        (JSONParser(), act("double", n=4), '{"answer": "8"}'),
        (RegexParser(r"(?P<action>\w+)\((?P<args>.*)\)|= (?P<answer>.*)"), "double(4)", "= 8"),
        (ChainOfThoughtParser(), '**Action:** double\n**Action Input:** {"n": 4}', "Thought: so\nAnswer: 8"),
        (ToolParser(begin="<<", end=">>"), "So <<4>>", "8"),
        (ToolParser(validate=json.loads), '<tool>\n{"name": "double", "parameters": {"n": 4}}</tool>', "8"),
    ],
)
def test_each_parser_drives_react(parser, action, answer):
    model = ScriptedModel([action, answer])
    assert ReAct(model.llm_config, [double], action_parser=parser).chat("Go").response == "8"
    *_, said, observed = texts(model.requests[1]["messages"])
    assert observed == "Observation: 8"
    assert "9" not in said


@pytest.mark.parametrize(
    "answer", ['Your record is {"name": "Ada"}.', "Plan\nAction: call the bank\nThen wait.", "```python\nprint(1)\n```"]
)
def test_an_answer_that_resembles_an_action_is_an_answer(answer):
    assert ReAct(ScriptedModel([answer]).llm_config, [PythonInterpreter()]).chat("Go").response == answer


def test_every_mistake_goes_back_to_the_model(chat):
    mistakes = {
        '{"action": "double", "args": {"n": ': "not valid JSON",
        "": "empty",
        act("triple", n=1): "These exist: double, look_up_sku",
        act("double", n="many"): "Correct its arguments",
        act("look_up_sku", code="x"): "Error: No such product.",
    }
    model = ScriptedModel([*mistakes, "I give up."])
    outcome = chat(ReAct(model.llm_config, [double, LookUpSKUAction()]), "Go")
    for request, told in zip(model.requests[1:], mistakes.values(), strict=True):
        assert told in request["messages"][-1]["content"]
    assert [step["state"].name for step in tool_steps(outcome)] == ["ARGS_ERROR", "ARGS_ERROR", "HTTP_ERROR"]
    assert [step["type"] for step in outcome.inner_steps[:2]] == ["model", "error"]


def test_max_turn_bounds_the_model_calls(chat):
    model = ScriptedModel(lambda _: act("double", n=1))
    outcome = chat(ReAct(model.llm_config, [double], max_turn=2), "Go")
    assert (outcome.stop_reason, len(model.requests), len(tool_steps(outcome))) == ("max_turns", 2, 2)


def test_func_call_keeps_to_the_protocol_across_calls_and_a_reload(chat, serve):
    calls = [tool_call("double", n=2)["tool_calls"][0], tool_call("look_up_sku", code="x")["tool_calls"][0]]
    server = serve([{"content": None, "tool_calls": calls}, "4, and none.", "Yes."])
    first, second = (FuncCall(server.config(), [double, LookUpSKUAction()], "Be exact.") for _ in range(2))
    outcome = chat(first, "Go")
    assert [(step["args"], step["result"]) for step in tool_steps(outcome)] == [({"n": 2}, 4), ({"code": "x"}, None)]
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert chat(second, "Sure?").response == "Yes."
    said = ["Be exact.", "Go", "", "4", "Error: No such product.", "4, and none.", "Sure?"]
    assert texts(server.requests[2]["messages"]) == said
    assert [tool["function"]["name"] for tool in server.requests[2]["tools"]] == ["double", "look_up_sku"]


def test_an_async_func_call_runs_one_message_s_calls_side_by_side():
    meeting = threading.Barrier(2, timeout=60)
    model = ScriptedModel([[tool_call("meet"), tool_call("meet")], "Met."])
    outcome = asyncio.run(FuncCall(model.llm_config, [convo.Tool(lambda: meeting.wait(), name="meet")]).achat("Go"))
    assert sorted(step["result"] for step in tool_steps(outcome)) == [0, 1]


def test_approval_retries_and_timeout_hold(chat, keyboard):
    class Flaky(BaseAction):
        requires_approval = True
        tries = 0

        def run(self):
            self.tries += 1
            return ActionReturn(result="ok") if self.tries > 1 else ActionReturn(state=ActionStatusCode.API_ERROR)

    async def hang():
        await asyncio.Event().wait()

    prompts, flaky = keyboard("too risky", "yes"), Flaky(retries=1)
    model = ScriptedModel([act("flaky"), act("flaky"), act("hang"), "End."])
    refused, retried, late = tool_steps(chat(ReAct(model.llm_config, [flaky, tool_api(timeout=0.05)(hang)]), "Go"))
    assert prompts[0].startswith("ReAct wants to call flaky")
    assert "too risky" in refused["errmsg"]
    assert (retried["result"], flaky.tries) == ("ok", 2)
    assert "timed out" in late["errmsg"]


def test_an_action_is_a_tool_for_any_agent(drive):
    script = [[tool_call("look_up_sku", code="a"), tool_call("look_up_sku", code="x")], "TERMINATE"]
    caller, user = assistant(script), proxy()
    convo.register_function(LookUpSKUAction(), caller=caller, executor=user)
    drive(user).initiate_chat(caller, message="Go")
    request = caller.model.requests[1]
    assert request["tools"][0]["function"]["description"] == "Finds a product."
    assert texts(request["messages"][-2:]) == ['{"code": "a", "size": [1, 2]}', "Error: No such product."]


def test_an_executor_works_alone():
    executor = ActionExecutor([double])
    returned = executor(AgentMessage(content={"name": "double", "parameters": {"n": 5}})).content
    assert returned == ActionReturn(args={"n": 5}, type="double", result=10)
    assert asyncio.run(executor.aforward("double", 6)).result == 12
    assert executor.forward("double", '{"n": ').state == ActionStatusCode.ARGS_ERROR


class Forgetful(LookUpSKUAction):
    def __init__(self):
        pass


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: ActionExecutor([PythonInterpreter]), "not a class"),
        (lambda: ActionExecutor([double, double]), "Two actions"),
        (lambda: ActionExecutor(Forgetful()), r"super\(\).__init__"),
        (lambda: BaseAction(), "must define run"),
        (lambda: PythonInterpreter(LocalCommandLineCodeExecutor(), timeout=5), "executor itself"),
    ],
)
def test_a_mistake_says_what_to_change(mistake, advice):
    with pytest.raises(convo.ConvoError, match=advice):
        mistake()


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("def f():\n    return n\nn = '数{}'\nprint('first')\n(f(),\n 2)  # a pair", "first\n('数{}', 2)"),
        ("```python\nprint(__name__)\n```", "__main__"),
        ("x = 1", "The code ran, and showed nothing. To see a value, print it or end with it."),
    ],
)
def test_python_shows_its_last_expression(code, shown):
    assert PythonInterpreter()(code).result == shown


def test_python_reports_failures_as_they_are_in_the_code():
    python = PythonInterpreter(timeout=3)
    failed = python("print('before')\n1 / 0")
    assert failed.state == ActionStatusCode.API_ERROR
    assert (
        'before\nTraceback (most recent call last):\n  File "<code>", line 2, in <module>\n    1 / 0' in failed.errmsg
    )
    assert "SyntaxError" in python("1 +").errmsg
    assert "Timeout" in python("import time\ntime.sleep(600)").errmsg


def test_python_on_a_kernel_keeps_its_variables():
    with JupyterCodeExecutor(kernel_name="python3") as kernel:
        python = PythonInterpreter(kernel)
        python("x = 20")
        assert python("x + 1").result == "21"


@pytest.mark.slow
@pytest.mark.xdist_group("embedded")
def test_the_embedded_model_finds_a_square_root_with_python():
    outcome = ReAct(convo.default_config(), [PythonInterpreter()], max_turn=3).chat(
        "请计算123的平方根，并保留两位小数。"
    )
    assert "11.09" in tool_steps(outcome)[-1]["result"]
    assert "11.09" in outcome.response
