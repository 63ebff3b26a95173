"""`run` and its kin: the answer, the events, the questions, and what is left behind."""

import asyncio
import copy
import dataclasses
import gc
import json
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import pydantic
import pytest

import convo
from cast import ROOT, bot, fenced, names, offered, texts, thinker
from convo.events.agent_events import ExecuteFunctionEvent, TextEvent, ToolCallEvent
from convo.events.base_event import BaseEvent, wrap_event
from convo.io import IOStream
from convo.teams import load_conversation, save_conversation
from convo.testing import ScriptedModel, tool_call


class City(pydantic.BaseModel):
    name: str
    people: int


@dataclasses.dataclass
class Point:
    x: int


PARIS = '{"name": "Paris", "people": 2100000}'


def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@pytest.fixture(params=["sync", "async"])
def fields(request):
    """`fields(agent, "output", "cost")("task")` runs the task under either driver, and reads those fields."""

    def reader(agent, *wanted):
        async def in_task(*args, **kwargs):
            response = await agent.a_run(*args, **kwargs)
            return [await getattr(response, name) for name in wanted]

        def read(*args, **kwargs):
            if request.param == "async":
                values = asyncio.run(in_task(*args, **kwargs))
            else:
                response = agent.run(*args, **kwargs)
                values = [getattr(response, name) for name in wanted]
            return values[0] if len(wanted) == 1 else values

        return read

    return reader


def test_a_tool_call_and_a_typed_answer_cost_two_calls_and_print_nothing(fields, capsys):
    agent = thinker([tool_call("add", a=1, b=2), PARIS], functions=add)
    city, reason, speaker, cost = fields(agent, "output", "stop_reason", "last_speaker", "cost")("?", output_type=City)
    assert (city, reason, speaker) == (City(name="Paris", people=2_100_000), "terminated", "agent")
    assert texts(agent.model.requests[1]["messages"])[-1] == "3" and len(agent.model.requests) == 2
    assert cost.usage_including_cached_inference.models["scripted"].total_tokens > 0
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [(list[int], [1, 2], [1, 2]), (bool, False, False), (Point, {"x": 1}, Point(1)), (Literal["a", "b"], "b", "b")],
)
def test_any_type_that_pydantic_checks_can_be_the_output(serve, kind, value, expected):
    server = serve([json.dumps({"value": value})])
    output = convo.ConversableAgent("a", llm_config=server.config()).run("?", output_type=kind).output
    assert output == expected and type(output) is type(expected)
    assert server.requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["value"]
    assert not server.requests[0].get("stream")


def test_two_output_types_of_one_name_are_told_apart_and_last_for_one_run():
    def answer_type(field):
        return pydantic.create_model("Answer", **{field: (int, ...)})

    agent = thinker(['{"a": 1}', '{"b": 2}', "Plain. TERMINATE"])
    assert [agent.run("?", output_type=answer_type(field)).output.model_dump() for field in "ab"] == [
        {"a": 1},
        {"b": 2},
    ]
    assert agent.run("?").output == "Plain."


def test_an_answer_that_does_not_fit_is_asked_for_again_and_the_stop_word_in_a_value_stays():
    agent = thinker(['{"name": "x"}', '{"name": "TERMINATE", "people": 1}'])
    assert agent.run("?", output_type=City).output.name == "TERMINATE"


def test_a_run_that_is_cut_short_has_messages_but_no_output():
    response = thinker([tool_call("add", a=1, b=2)], functions=add).run("?", output_type=City, max_turns=1)
    assert response.stop_reason == "max_turns" and len(response.messages) == 2
    with pytest.raises(convo.ModelError, match=r"gave no City.*max_turns"):
        response.output  # noqa: B018


def test_with_a_recipient_one_more_call_puts_the_outcome_in_form():
    guide = thinker(["Paris, with 2.1 million people.", PARIS])
    response = bot("asker").run(guide, message="Where?", max_turns=1, output_type=City)
    assert response.output.people == 2_100_000 and len(response.messages) == 2
    used = response.cost.usage_including_cached_inference.total_cost
    assert used == pytest.approx(guide.get_total_usage()["total_cost"])


@pytest.mark.slow
def test_mypy_knows_the_type_of_the_output():
    Path("program.py").write_text(
        "import convo, pydantic\nfrom typing import assert_type\n"
        "class City(pydantic.BaseModel): ...\n"
        "async def main(agent: convo.AssistantAgent) -> None:\n"
        "    assert_type(agent.run('?', output_type=City).output, City)\n"
        "    assert_type(agent.run('?', output_type=list[City]).output, list[City])\n"
        "    assert_type(agent.run('?').output, str)\n"
        "    assert_type(await (await agent.a_run('?', output_type=City)).output, City)\n"
        "    assert_type(agent.run('?', output_type=City).output, int)\n"
    )
    options = [
        "--cache-dir",
        Path("cache").resolve(),
        "--config-file",
        ROOT / "pyproject.toml",
        Path("program.py").resolve(),
    ]
    report = subprocess.run([sys.executable, "-m", "mypy", *options], capture_output=True, text=True, cwd=ROOT).stdout
    assert [line.split(":")[1] for line in report.splitlines() if ": error:" in line] == ["9"], report


def test_the_events_of_a_tool_round_are_ag2s_and_have_a_json_form():
    events = list(thinker([tool_call("add", a=1, b=2), "3."], functions=[add]).run(message="?").events)
    assert [event.type for event in events] == [
        *("text", "tool_call", "execute_function", "executed_function", "tool_response", "text"),
        *("termination", "run_completion"),
    ]
    dumped = [json.loads(event.model_dump_json())["content"] for event in events]
    assert dumped[1]["tool_calls"][0]["function"] == {"name": "add", "arguments": '{"a": 1, "b": 2}'}
    assert (dumped[3]["arguments"], dumped[3]["content"], dumped[-1]["summary"]) == ({"a": 1, "b": 2}, "3", "3.")


def test_process_prints_each_thing_once_though_it_streams_or_is_nested(serve, capsys):
    def consult() -> str:
        """Asks a friend."""
        IOStream.get_default().print("Asking.")
        bot("hidden", "Psst.").initiate_chat(bot("other", "Hush."), message="Secret?", max_turns=1, silent=True)
        bot("asker").initiate_chat(bot("friend", "Inner word."), message="Well?", max_turns=1)
        return "ok"

    server = serve([tool_call("consult"), "Streamed word."])
    convo.ConversableAgent("a", llm_config=server.config(stream=True), functions=consult).run("Go.").process()
    printed = capsys.readouterr().out
    assert [printed.count(text) for text in ("Asking.", "Inner word.", "Streamed word.", "Hush.")] == [1, 1, 1, 0]


def test_a_run_goes_on_unread_and_a_field_waits_for_it():
    started, may_answer = threading.Event(), threading.Event()
    response = thinker(lambda _: (started.set(), may_answer.wait(), "Late.")[-1]).run("?")
    assert started.wait(30)
    threading.Timer(0.05, may_answer.set).start()
    assert response.summary == "Late."
    assert [event.type for event in response.events][-1] == "run_completion" and not list(response.events)


def test_a_failure_is_an_event_and_is_then_raised_by_every_reading():
    response, seen = thinker([ValueError("broken")]).run("?"), []
    with pytest.raises(Exception, match="broken"):
        seen.extend(response.events)
    assert seen[-1].type == "error" and "broken" in seen[-1].model_dump()["content"]["error"]
    with pytest.raises(Exception, match="broken"):
        response.messages  # noqa: B018


def test_a_failure_that_nothing_reads_is_logged(caplog):
    response = thinker([ValueError("unseen")]).run("?")
    assert "error" in (event.type for event in response.events)
    del response
    assert "unseen" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "expected"), [("", 2), ("raise KeyError", 0)])
def test_a_program_waits_for_an_unread_run_unless_it_has_failed(ending, expected):
    program = (
        "import convo, sys, time\nfrom convo.testing import ScriptedModel\n"
        "model = ScriptedModel(lambda _: time.sleep(float(sys.argv[1])) or print('asked') or 'Which port?')\n"
        "agent = convo.ConversableAgent('a', llm_config=model.llm_config)\n"
        f"agent.run('?'), agent.run('?', user_input=True)\n{ending}"
    )
    command = [sys.executable, "-c", program, "600" if ending else "0.2"]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert printed.count("asked") == expected


def test_a_question_goes_to_the_console_if_only_a_field_is_read(fields, keyboard):
    prompts = keyboard("Brest", "exit")
    messages = fields(thinker(["Which port?", "06:40."]), "messages")("Tide?", user_input=True)
    assert texts(messages) == ["Tide?", "Which port?", "Brest", "06:40."] and len(prompts) == 2


def test_closed_input_ends_a_run_that_needs_a_person(fields, keyboard):
    keyboard()
    assert fields(thinker(["Which port?"]), "stop_reason")("Tide?", user_input=True) == "no_human"


def test_a_question_is_left_to_the_thread_that_reads_the_events(keyboard):
    prompts, response = keyboard(), thinker(["Which port?"]).run("Tide?", user_input=True)
    is_reading = threading.Event()

    def read():
        for event in response.events:
            is_reading.set()
            if event.type == "input_request":
                threading.Timer(0.05, event.content.respond, ["exit"]).start()

    threading.Thread(target=read).start()
    is_reading.wait()
    assert (response.stop_reason, prompts) == ("human_exit", [])


@pytest.mark.parametrize("how", ["tool", "register_function", "decorators"])
@pytest.mark.parametrize("approves", [True, False])
def test_a_tool_that_needs_approval_anywhere_needs_it_in_a_run(how, approves):
    def wipe() -> str:
        """Wipes the disk."""
        return "wiped"

    agent, other = thinker([tool_call("wipe"), "Done."]), bot("other")
    if how == "tool":
        agent.register_for_llm()(convo.Tool(wipe, requires_approval=True))
    elif how == "register_function":
        convo.register_function(wipe, caller=agent, executor=other, requires_approval=True)
    else:
        other.register_for_execution(requires_approval=True)(agent.register_for_llm()(wipe))

    async def main():
        response = await agent.a_run("Wipe.")
        async for event in response.events:
            if event.type == "input_request":
                assert event.content.is_approval and event.model_dump()["content"]["tool_calls"][0]["name"] == "wipe"
                await (event.content.approve() if approves else event.content.refuse("No."))
        return (await response.messages)[2]["content"]

    assert (asyncio.run(main()) == "wiped") is approves


def test_an_override_of_execute_function_guards_a_runs_tools():
    class Careful(convo.ConversableAgent):
        def execute_function(self, func_call, verbose=False):
            succeeded, result = super().execute_function(func_call)
            return succeeded, result | {"content": f"checked {result['content']}"}

    agent = Careful("a", llm_config=ScriptedModel([tool_call("add", a=1, b=2), "Done."]).llm_config)
    assert agent.run("?", tools=add).messages[2]["content"] == "checked 3"


def test_functions_only_offers_and_a_runs_tools_last_for_that_run():
    def other() -> str:
        """Another tool."""

    agent = thinker(["One.", "Two.", tool_call("add", a=1, b=2), "Three."], functions=add)
    assert [agent.run("?", tools=tools).output for tools in ([other, add], None)] == ["One.", "Two."]
    assert list(map(offered, agent.model.requests)) == [["other", "add"], ["add"]]
    history = bot("partner").initiate_chat(agent, message="?", max_turns=2, silent=True).chat_history
    assert "not found" in history[2]["content"] and [tool.name for tool in agent.tools] == ["add"]
    agent.remove_tool_for_llm(agent.tools[0])
    assert agent.tools == [] and "tools" not in agent.llm_config


def test_code_runs_only_if_the_partner_is_given_somewhere_to_run_it():
    script = [fenced("print(6 * 7)"), "It is 42."]
    assert thinker(script).run("?").output == script[0]
    settings = {"code_execution_config": {"work_dir": "work", "use_docker": False}}
    response = thinker(script).run("?", executor_kwargs=settings)
    assert response.output == "It is 42." and "42" in response.messages[2]["content"]
    assert [event.content.code for event in response.events if event.type == "execute_code_block"] == ["print(6 * 7)"]


def test_runs_of_one_agent_go_side_by_side_and_leave_one_history():
    together = threading.Barrier(8)
    agent = thinker(lambda request: (together.wait(30), " ".join(texts(request["messages"][1:])))[1])
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: agent.run(f"task {n}").output, range(8))) == [f"task {n}" for n in range(8)]
    assert len(agent.chat_messages) == len(agent.reply_at_receive) == 1


def test_a_run_goes_on_from_the_last_also_after_a_save_and_a_load(fields):
    first = thinker(["Hello, Ada."], context_variables={"plan": "gold"})
    fields(first, "output")("I am Ada.")
    second = thinker(["Ada.", "Who?"])
    load_conversation(save_conversation(first), second)
    messages = fields(second, "messages")("Who am I?", clear_history=False)
    assert texts(messages) == ["I am Ada.", "Hello, Ada.", "Who am I?", "Ada."] and names(messages)[2] == "user"
    assert texts(second.model.requests[0]["messages"][1:]) == texts(messages[:3])
    assert second.context_variables["plan"] == "gold" and len(fields(second, "messages")("Afresh.")) == 2


def test_run_iter_starts_nothing_until_it_is_asked_and_leaving_cancels():
    ran = []

    def launch() -> None:
        """Launches."""
        ran.append(1)

    agent = thinker([tool_call("launch"), "Done."], functions=launch)
    response = agent.run_iter("Go.", yield_on=[TextEvent, ExecuteFunctionEvent])
    for event in response:
        threading.Event().wait(0.05)
        assert len(agent.model.requests) == (0 if event.type == "text" else 1)
        if event.type == "execute_function":
            break
    with pytest.raises(convo.ConvoError, match="cancelled"):
        response.summary  # noqa: B018
    assert ran == []


def test_a_run_iter_is_paced_and_cancelled_likewise():
    ran = []

    async def launch() -> None:
        """Launches."""
        ran.append(1)

    async def main(stop_at):
        response = thinker([tool_call("launch"), "Done."], functions=launch).a_run_iter("Go.")
        async for event in response:
            await asyncio.sleep(0.02)
            if isinstance(event, stop_at):
                break
        return await response.summary

    with pytest.raises(convo.ConvoError, match="cancelled"):
        asyncio.run(main(ToolCallEvent))
    assert ran == [] and asyncio.run(main(())) == "Done." and ran == [1]


def test_cancel_ends_a_run_that_waits_for_an_answer():
    response = thinker(["Which port?"]).run("?", user_input=True)
    with pytest.raises(convo.ConvoError, match="cancelled"):
        for event in response.events:
            if event.type == "input_request":
                response.cancel()


def test_a_tool_can_send_an_event_of_its_own(capsys):
    @wrap_event
    class RowsReadEvent(BaseEvent):
        rows: int
        unit: str = "rows"

        def print(self, f=None):
            print(self.rows, self.unit)

    def read() -> None:
        """Reads."""
        IOStream.get_default().send(RowsReadEvent(rows=3))

    [event] = thinker([tool_call("read"), "Done."], functions=read).run_iter("Go.", yield_on=[RowsReadEvent])
    event.print()
    assert (event.type, event.content.rows, capsys.readouterr().out) == ("rows_read", 3, "3 rows\n")
    with pytest.raises(TypeError, match="'row'"):
        RowsReadEvent(row=3)


def test_sequential_run_carries_summaries_on_whichever_response_is_read_first():
    chats = [{"recipient": bot(name, f"{name} agrees"), "message": "Well?", "max_turns": 1} for name in "ab"]
    first, second = bot("boss").sequential_run(chats)
    assert "a agrees" in second.messages[0]["content"] and first.summary == "a agrees"


def test_a_budget_and_a_journal_reach_into_runs():
    def program(script):
        agent = thinker(script, functions=add)
        with convo.durable("typed"), convo.budget(calls=2):
            return agent.run("?", output_type=City).output, agent.run("Again?").stop_reason

    assert program([tool_call("add", a=1, b=2), PARIS]) == program([]) == (City.model_validate_json(PARIS), "budget")


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"max_turn": 2}, TypeError, "max_turns"),
        ({"output": City}, TypeError, "output_type"),
        ({"message": "Twice."}, ValueError, "twice"),
        ({"output_type": City(name="x", people=1)}, TypeError, "output_type"),
        ({"output_type": threading.Thread}, TypeError, "output_type"),
        ({"response_format": City}, TypeError, "output_type"),
        ({"msg_to": "users"}, ValueError, "msg_to"),
        ({"tools": ["add"]}, TypeError, "functions"),
        ({"summary_method": "last"}, ValueError, "summary_method"),
        ({"executor_kwargs": {"code_config": {}}}, TypeError, "code_config"),
    ],
)
def test_a_mistake_is_raised_at_once_and_costs_nothing(arguments, error, words):
    agent = thinker([])
    with pytest.raises(error, match=words):
        agent.run("?", **arguments)
    assert agent.model.requests == []


def test_a_subclass_may_keep_its_own_things_under_the_new_names():
    class Older(convo.ConversableAgent):
        def __init__(self):
            self.tools, self.context_variables = ["hammer"], "mine"
            super().__init__("older", llm_config=ScriptedModel([tool_call("add", a=1, b=2), "3."]).llm_config)
            self.handoffs = 7

    older = Older()
    with convo.durable("older"):
        assert older.run("?", tools=add).output == "3."
    assert (older.tools, older.context_variables, older.handoffs) == (["hammer"], "mine", 7)


def test_an_agent_whose_tool_holds_a_lock_can_be_copied():
    class Shop:
        def __init__(self):
            self.lock = threading.Lock()

        def stock(self) -> int:
            """Counts."""
            return 4

    twin = copy.deepcopy(thinker([tool_call("stock"), "Four."], functions=Shop().stock))
    assert twin.run("?").messages[2]["content"] == "4"


@pytest.mark.parametrize(("edition", "calls"), [(4, 1), (3, 2)])
def test_a_structured_reply_ends_a_chat_but_not_in_a_run_stored_before_that_rule(edition, calls, monkeypatch):
    monkeypatch.setattr("convo.runtime._gate.PROMPT_EDITION", edition)
    model = ScriptedModel(lambda _: PARIS)
    judge = convo.ConversableAgent("judge", llm_config=model.llm_config | {"response_format": City})
    assert bot("user").initiate_chat(judge, message="?", silent=True).stop_reason == "idle"
    assert len(model.requests) == calls


@pytest.mark.parametrize("way", ["offered", "tools", "agent.tools"])
def test_approval_holds_for_a_method_however_the_run_is_given_it(way, keyboard):
    class Bank:
        def pay(self) -> str:
            """Pays."""
            return "paid"

    bank, agent, prompts = Bank(), thinker([tool_call("pay"), "Done."]), keyboard("no")
    agent.register_for_llm()(bank.pay)
    bot("runner").register_for_execution(requires_approval=True)(bank.pay)
    tools = {"offered": None, "tools": [bank.pay], "agent.tools": agent.tools}[way]
    assert "did not run" in agent.run("Pay.", tools=tools).messages[2]["content"] and len(prompts) == 1


@pytest.mark.parametrize(
    ("script", "options"),
    [([""], {}), ([tool_call("add", a=1, b=2), "TERMINATE"], {}), ([tool_call("add", a=1, b=2)], {"max_turns": 1})],
)
def test_neither_the_task_nor_a_result_nor_an_earlier_answer_is_the_output(script, options):
    agent = thinker(["5", *script], functions=add)
    assert agent.run("Before.").output == "5"
    with pytest.raises(convo.ModelError, match="The run gave no"):
        agent.run("17", clear_history=False, **options).output  # noqa: B018


def test_only_a_closing_stop_word_is_cut_from_the_output():
    assert thinker(["Send TERMINATE to it. **TERMINATE**"]).run("?").output == "Send TERMINATE to it."


def test_each_run_gets_the_system_message_that_was_made_for_it():
    together = threading.Barrier(2)
    brief = convo.UpdateSystemMessage(lambda agent, messages: f"For {messages[-1]['content']}")
    updates = [brief, lambda agent, messages: together.wait(30)]
    agent = thinker(lambda request: request["messages"][0]["content"], update_agent_state_before_reply=updates)
    assert [each.output for each in [agent.run("a"), agent.run("b")]] == ["For a", "For b"]


def test_a_follow_up_waits_for_the_run_before_it_and_a_reset_forgets_both():
    agent = thinker(lambda request: threading.Event().wait(0.02) or "Noted.")
    agent.run("One.")
    assert texts(agent.run("Two.", clear_history=False).messages)[::2] == ["One.", "Two."]
    agent.reset()
    assert len(agent.run("Three.", clear_history=False).messages) == 2


def test_run_iter_keeps_the_budget_that_it_was_made_under():
    with convo.budget(calls=2):
        response = thinker(lambda _: tool_call("add", a=1, b=2), functions=add).run_iter("?")
    assert [event.type for event in response].count("tool_call") == 2 and response.stop_reason == "budget"


def test_a_run_that_parks_puts_its_question_on_disk_although_its_events_are_read():
    agent = thinker([tool_call("add", a=1, b=2)], functions=convo.Tool(add, requires_approval=True))
    with pytest.raises(convo.journal.WaitingError), convo.durable("parked", park=True):
        list(agent.run("?").events)
    assert len(convo.journal.pending_questions("parked")) == 1


def delegating_to(inner):
    def delegate() -> str:
        """Asks another agent."""
        return inner.run("Go.").output

    return thinker([tool_call("delegate"), "Done."], "outer", functions=delegate)


def test_the_question_of_a_nested_run_comes_once():
    inner = thinker([tool_call("add", a=1, b=2), "3"], functions=convo.Tool(add, requires_approval=True))
    response = delegating_to(inner).run("?")
    assert len([each.content.approve() for each in response.events if each.type == "input_request"]) == 1
    assert response.messages[2]["content"] == "3"


def test_cancel_reaches_a_nested_run():
    inner = thinker(lambda _: threading.Event().wait(0.01) or tool_call("add", a=1, b=2), functions=add)
    response = delegating_to(inner).run("?")
    with pytest.raises(convo.ConvoError, match="cancelled"):
        for event in response.events:
            if event.type == "executed_function":
                response.cancel()
    with pytest.raises(convo.ModelError):
        inner.run("After it.", clear_history=False, max_turns=1).output  # noqa: B018
    assert len(inner.model.requests) < inner.max_consecutive_auto_reply()


def test_a_dropped_response_stops_waiting_for_answers_unless_a_way_to_answer_is_kept():
    agent = thinker(lambda _: "Which port?")
    asked = (each.content.respond for each in agent.run("?", user_input=True).events if each.type == "input_request")
    respond = next(asked)
    del asked
    gc.collect()
    respond("Brest.")
    del respond
    gc.collect()
    assert texts(agent.run("Next.", clear_history=False).messages)[2::2] == ["Brest.", "Next."]


def test_an_agent_that_offers_a_local_function_can_be_pickled():
    agent = convo.ConversableAgent("a", llm_config={"model": "m", "api_key": "k"}, functions=add)
    agent.register_for_llm(name="local", description="Local.")(lambda: 1)
    assert [tool.name for tool in pickle.loads(pickle.dumps(agent)).tools] == ["add"]
