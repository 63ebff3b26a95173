"""Programs written for AutoGen 0.2, run against the package named by FRAMEWORK (default: convo).

Needs pytest and model_server on the import path. Every model is a scripted server on loopback.
"""

import asyncio
import importlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Literal

import pytest

from model_server import Fault, tool_call

fw = importlib.import_module(os.environ.get("FRAMEWORK", "convo"))

SUCCEEDED = "exitcode: 0 (execution succeeded)\nCode output: "
RULE = "-" * 80


def sub(path):
    return importlib.import_module(f"{fw.__name__}.{path}")


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """An empty directory, no Docker, `python` on the path, and no keyboard unless a test scripts one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AUTOGEN_USE_DOCKER", "0")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent) + os.pathsep + os.environ.get("PATH", ""))
    monkeypatch.setattr("builtins.input", lambda prompt="": pytest.fail(f"the human was asked: {prompt!r}"))


@pytest.fixture
def keyboard(monkeypatch):
    """keyboard("a", "") scripts what the human types and returns the list of prompts shown."""

    def script(*lines):
        prompts = []

        def read(prompt=""):
            prompts.append(prompt)
            if len(prompts) > len(lines):
                pytest.fail(f"the human was asked once too often: {prompt!r}")
            return lines[len(prompts) - 1]

        monkeypatch.setattr("builtins.input", read)
        return prompts

    return script


def llm(server, **options):
    return {"config_list": [server.config()], "cache_seed": None, **options}


def bot(name, says="", **options):
    """An agent with no model and no human, which always says the same thing."""
    return fw.ConversableAgent(
        name, **{"llm_config": False, "human_input_mode": "NEVER", "default_auto_reply": says, **options}
    )


def proxy(name="user", **options):
    return fw.UserProxyAgent(name, **{"human_input_mode": "NEVER", "code_execution_config": False, **options})


def fenced(code, language="python"):
    return f"```{language}\n{code}\n```"


def together(*calls):
    return {"content": None, "tool_calls": [call["tool_calls"][0] for call in calls]}


def texts(messages):
    return [message.get("content") for message in messages]


def names(messages):
    return [message.get("name") for message in messages]


def carries(text, opening, *context):
    """The message is the opening followed by each piece of context in order, however they are introduced."""
    return re.fullmatch(".+".join(map(re.escape, [opening, *context])) + r"\s*", text, re.DOTALL) is not None


def plain(output):
    return re.sub(r"\x1b\[[0-9;]*m", "", output)


# Code execution


def test_failed_code_is_reported_then_fixed(serve):
    server = serve(
        [
            "First try:\n" + fenced("print(sum(prices))"),
            "With the data this time:\n" + fenced("prices = [19, 23]\nprint(sum(prices))"),
            "The basket costs 42. TERMINATE",
        ]
    )
    coder = fw.AssistantAgent("coder", llm_config=llm(server))
    user = proxy(
        code_execution_config={"work_dir": "scratch", "use_docker": False},
        is_termination_msg=lambda message: message["content"].endswith("TERMINATE"),
    )
    result = user.initiate_chat(coder, message="Total the basket.")

    said = texts(result.chat_history)
    assert len(said) == 6
    assert said[2].startswith("exitcode: 1 (execution failed)\nCode output: ") and "NameError" in said[2]
    assert said[4].startswith(SUCCEEDED) and said[4][len(SUCCEEDED) :].strip() == "42"
    assert texts(server.requests[2]["messages"][1:]) == said[:5]
    assert result.summary.strip() == "The basket costs 42."


def test_named_file_is_kept_and_a_later_block_can_use_it(serve):
    module = "# filename: units.py\ndef to_km(miles):\n    return round(miles * 1.609)"
    reply = fenced(module) + "\nThen:\n" + fenced("python -c 'import units; print(units.to_km(100))'", "sh")
    server = serve([reply, "TERMINATE"])
    executor = fw.coding.LocalCommandLineCodeExecutor(work_dir="project", timeout=10)
    user = proxy(code_execution_config={"executor": executor})
    result = user.initiate_chat(fw.AssistantAgent("coder", llm_config=llm(server)), message="Convert 100 miles.")

    assert Path("project/units.py").read_text().strip() == module
    assert result.chat_history[2]["content"] == SUCCEEDED + "161\n"
    assert user.code_executor is executor


def test_custom_executor_receives_the_extracted_blocks():
    coding = sub("coding")

    class QueryRunner(coding.CodeExecutor):
        def __init__(self):
            self.seen = []

        @property
        def code_extractor(self):
            return coding.MarkdownCodeExtractor()

        def execute_code_blocks(self, code_blocks):
            self.seen += [(block.language, block.code) for block in code_blocks]
            return coding.CodeResult(exit_code=7, output="no such table: stock")

        def restart(self):
            self.seen.clear()

    runner = QueryRunner()
    agent = bot("db", "nothing to run", code_execution_config={"executor": runner})
    ask = f"Run {fenced('select 1', 'sql')} and\n{fenced('select * from stock', 'sql')}"

    assert agent.generate_reply([{"role": "user", "content": ask}]) == (
        "exitcode: 7 (execution failed)\nCode output: no such table: stock"
    )
    assert runner.seen == [("sql", "select 1"), ("sql", "select * from stock")]
    assert agent.generate_reply([{"role": "user", "content": "Only prose."}]) == "nothing to run"


# Ending a chat


def test_max_turns_counts_round_trips_and_history_is_the_callers_view(serve):
    server = serve(["90", "70", "80"])
    buyer = fw.ConversableAgent("buyer", "Pay little.", llm_config=llm(server), human_input_mode="NEVER")
    seller = fw.ConversableAgent("seller", "Ask a lot.", llm_config=llm(server), human_input_mode="NEVER")
    result = buyer.initiate_chat(seller, message="60", max_turns=2)

    assert isinstance(result, fw.ChatResult)
    assert result.chat_history == [
        {"content": "60", "role": "assistant", "name": "buyer"},
        {"content": "90", "role": "user", "name": "seller"},
        {"content": "70", "role": "assistant", "name": "buyer"},
        {"content": "80", "role": "user", "name": "seller"},
    ]
    assert [(m["role"], m["content"]) for m in server.requests[2]["messages"]] == [
        ("system", "Ask a lot."),
        ("user", "60"),
        ("assistant", "90"),
        ("user", "70"),
    ]
    assert buyer.chat_messages[seller] == result.chat_history
    assert seller.last_message(buyer)["content"] == result.summary == "80"
    assert result.human_input == []


def test_auto_reply_limit_applies_afresh_to_each_chat():
    tired, eager = bot("tired", "hm", max_consecutive_auto_reply=2), bot("eager", "and another thing")
    for _ in range(2):
        result = tired.initiate_chat(eager, message="hello")
        assert names(result.chat_history) == ["tired", "eager"] * 3
    assert tired.max_consecutive_auto_reply() == 2


# A human in the loop


def test_always_mode_takes_feedback_approval_and_exit(serve, keyboard):
    server = serve([fenced("open('first', 'w').close()"), fenced("open('second', 'w').close()"), "Anything else?"])
    prompts = keyboard("Name it second.", "", "exit")
    user = fw.UserProxyAgent("user", code_execution_config={"work_dir": "desk", "use_docker": False})
    result = user.initiate_chat(fw.AssistantAgent("coder", llm_config=llm(server)), message="Make a file.")

    assert len(prompts) == 3
    assert not Path("desk/first").exists() and Path("desk/second").exists()
    assert result.chat_history[2]["content"] == "Name it second."
    assert result.chat_history[4]["content"].startswith(SUCCEEDED)
    assert result.chat_history[-1]["content"] == "Anything else?"
    assert result.human_input == ["Name it second.", "", "exit"]


def test_terminate_mode_asks_only_at_the_end_and_the_human_may_carry_on(serve, keyboard):
    server = serve(["thinking", "TERMINATE", "shorter now", "TERMINATE"])
    prompts = keyboard("Shorten it.", "")
    user = proxy(human_input_mode="TERMINATE", default_auto_reply="ok")
    result = user.initiate_chat(fw.AssistantAgent("writer", llm_config=llm(server)), message="Write.")

    assert texts(result.chat_history)[::2] == ["Write.", "ok", "Shorten it.", "ok"]
    assert len(result.chat_history) == 8 and len(prompts) == 2


# Results


def test_reflection_summary_uses_the_callers_prompt(serve):
    server = serve(["Take the 08:15 train.", "08:15"])
    result = proxy().initiate_chat(
        fw.AssistantAgent("planner", llm_config=llm(server)),
        message="How do I reach Leeds?",
        max_turns=1,
        summary_method="reflection_with_llm",
        summary_args={"summary_prompt": "Give only the time."},
    )

    assert result.summary == "08:15"
    assert texts(server.requests[1]["messages"])[-3:] == [
        "How do I reach Leeds?",
        "Take the 08:15 train.",
        "Give only the time.",
    ]
    assert len(result.chat_history) == 2


def test_cost_has_both_totals_and_a_row_per_model(serve):
    server = serve(["one", "two"])
    config = {"config_list": [server.config("house-model", price=[0.5, 2.0])], "cache_seed": None}
    counter = fw.AssistantAgent("counter", llm_config=config)
    result = proxy(default_auto_reply="next").initiate_chat(counter, message="Count.", max_turns=2)

    assert set(result.cost) == {"usage_including_cached_inference", "usage_excluding_cached_inference"}
    for usage in [*result.cost.values(), counter.get_total_usage(), counter.get_actual_usage()]:
        assert usage["total_cost"] == pytest.approx(0.14)
        assert usage["house-model"] == pytest.approx(
            {"cost": 0.14, "prompt_tokens": 200, "completion_tokens": 20, "total_tokens": 220}
        )
    json.dumps({"summary": result.summary, "cost": result.cost, "history": result.chat_history})


def test_transcript_format_and_silence(capsys):
    ada, bob = bot("ada"), bot("bob", "Fine,\nthanks.")
    ada.initiate_chat(bob, message="How are you?", max_turns=1)
    assert plain(capsys.readouterr().out).startswith(
        f"ada (to bob):\n\nHow are you?\n\n{RULE}\nbob (to ada):\n\nFine,\nthanks.\n\n{RULE}\n"
    )
    ada.initiate_chat(bob, message="How are you?", max_turns=1, silent=True)
    assert capsys.readouterr().out == ""


# Extending agents


def test_newest_reply_function_goes_first_and_may_pass(serve):
    server = serve(["from the model"])
    desk = fw.AssistantAgent("desk", llm_config=llm(server))
    order = []

    def faq(recipient, messages=None, sender=None, config=None):
        order.append("faq")
        answer = config.get(messages[-1]["content"])
        return answer is not None, answer

    def audit(recipient, messages=None, sender=None, config=None):
        order.append(f"audit {sender.name}>{recipient.name}")
        return False, None

    desk.register_reply([fw.Agent, None], faq, config={"Opening hours?": "9 to 5"})
    desk.register_reply([fw.Agent, None], audit)
    user = proxy()

    assert user.initiate_chat(desk, message="Opening hours?", max_turns=1).summary == "9 to 5"
    assert order == ["audit user>desk", "faq"] and server.requests == []
    assert user.initiate_chat(desk, message="Parking?", max_turns=1).summary == "from the model"


def test_reply_hooks_change_what_the_model_sees(serve):
    server = serve(["Noted."])
    clerk = fw.AssistantAgent("clerk", "Be brief.", llm_config=llm(server))
    clerk.register_hook("process_last_received_message", lambda text: re.sub(r"\d", "#", text))
    clerk.register_hook(
        hookable_method="process_all_messages_before_reply",
        hook=lambda messages: [{"role": "user", "content": "Customer since May."}, *messages],
    )
    user = proxy()
    user.initiate_chat(clerk, message="My order is 4821.", max_turns=1)

    assert texts(server.requests[0]["messages"]) == ["Be brief.", "Customer since May.", "My order is ####."]
    assert texts(user.chat_messages[clerk]) == ["My order is 4821.", "Noted."]
    assert len(clerk.chat_messages[user]) == 2


def test_subclass_supplies_human_input_and_watches_what_arrives(serve):
    class WebUser(fw.UserProxyAgent):
        def __init__(self, name, form):
            super().__init__(name, human_input_mode="ALWAYS", code_execution_config=False)
            self.form, self.page = list(form), []

        def get_human_input(self, prompt):
            return self.form.pop(0)

        def receive(self, message, sender, request_reply=None, silent=False):
            self.page.append((sender.name, message if isinstance(message, str) else message["content"]))
            return super().receive(message, sender, request_reply, silent)

    server = serve(["Which size?", "One large tea."])
    user = WebUser("visitor", ["Large.", "exit"])
    result = user.initiate_chat(fw.AssistantAgent("waiter", llm_config=llm(server)), message="Tea, please.")

    assert user.page == [("waiter", "Which size?"), ("waiter", "One large tea.")]
    assert texts(result.chat_history) == ["Tea, please.", "Which size?", "Large.", "One large tea."]


def test_history_limiter_trims_the_request_only(serve):
    capabilities = "agentchat.contrib.capabilities"
    limiter = sub(f"{capabilities}.transforms").MessageHistoryLimiter(max_messages=3)
    server = serve(["a1", "a2", "a3"])
    tutor = fw.AssistantAgent("tutor", "Teach.", llm_config=llm(server))
    sub(f"{capabilities}.transform_messages").TransformMessages(transforms=[limiter]).add_to_agent(tutor)
    pupil = proxy(default_auto_reply="more")
    pupil.initiate_chat(tutor, message="start", max_turns=3)

    assert texts(server.requests[1]["messages"]) == ["Teach.", "start", "a1", "more"]
    assert texts(server.requests[2]["messages"]) == ["Teach.", "more", "a2", "more"]
    assert len(tutor.chat_messages[pupil]) == 6


def test_iostream_takes_over_printing_and_input(capsys):
    IOStream = sub("io").IOStream

    class Panel:
        def __init__(self):
            self.shown, self.typed = "", ["Tell me more.", "exit"]

        def print(self, *objects, sep=" ", end="\n", flush=False):
            self.shown += sep.join(map(str, objects)) + end

        def input(self, prompt="", *, password=False):
            return self.typed.pop(0)

    panel = Panel()
    with IOStream.set_default(panel):
        assert IOStream.get_default() is panel
        result = proxy(human_input_mode="ALWAYS").initiate_chat(bot("guide", "It is old."), message="The bridge?")

    assert texts(result.chat_history) == ["The bridge?", "It is old.", "Tell me more.", "It is old."]
    assert "guide (to user):\n\nIt is old.\n" in plain(panel.shown)
    assert capsys.readouterr().out == ""
    assert IOStream.get_default() is not panel


# Tools


def test_decorated_tool_is_described_called_and_answered(serve):
    call = tool_call("postage", grams=250, speed="express")
    server = serve([call, "TERMINATE"])
    clerk, user = fw.AssistantAgent("clerk", llm_config=llm(server)), proxy()

    @user.register_for_execution()
    @clerk.register_for_llm(description="Price a parcel.")
    def postage(
        grams: Annotated[int, "Weight of the parcel"],
        speed: Annotated[Literal["slow", "express"], "Service level"] = "slow",
    ) -> float:
        return grams / 100 * (3 if speed == "express" else 1)

    result = user.initiate_chat(clerk, message="250 g, fast.")

    [tool] = server.requests[0]["tools"]
    assert clerk.llm_config["tools"] == [tool]
    assert (tool["type"], tool["function"]["name"]) == ("function", "postage")
    assert tool["function"]["description"] == "Price a parcel."
    schema = tool["function"]["parameters"]
    assert schema["type"] == "object" and schema["required"] == ["grams"]
    assert schema["properties"]["grams"] == {"type": "integer", "description": "Weight of the parcel"}
    assert schema["properties"]["speed"]["enum"] == ["slow", "express"]
    assert schema["properties"]["speed"]["default"] == "slow"
    answer = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": "7.5"}
    assert answer.items() <= server.requests[1]["messages"][-1].items()
    assert result.chat_history[1]["tool_calls"][0]["function"]["name"] == "postage"
    assert result.chat_history[2]["tool_responses"] == [answer]
    assert postage(100) == 1


def test_register_function_builds_pydantic_arguments_and_dumps_the_result(serve):
    pydantic = pytest.importorskip("pydantic")

    class Stay(pydantic.BaseModel):
        guest: Annotated[str, pydantic.Field(description="Who is staying")]
        nights: int = 1

    class Bill(pydantic.BaseModel):
        guest: str
        euros: int

    def quote(stay: Annotated[Stay, "The booking"]) -> Bill:
        return Bill(guest=stay.guest, euros=80 * stay.nights)

    server = serve([tool_call("hotel_quote", stay={"guest": "Noor", "nights": 3}), "TERMINATE"])
    desk, user = fw.AssistantAgent("desk", llm_config=llm(server)), proxy()
    fw.register_function(quote, caller=desk, executor=user, name="hotel_quote", description="Quote a stay.")
    user.initiate_chat(desk, message="Three nights for Noor.")

    stay = server.requests[0]["tools"][0]["function"]["parameters"]["properties"]["stay"]
    assert stay["required"] == ["guest"] and stay["properties"]["guest"]["description"] == "Who is staying"
    assert json.loads(server.requests[1]["messages"][-1]["content"]) == {"guest": "Noor", "euros": 240}
    assert user.can_execute_function("hotel_quote") and not desk.can_execute_function("hotel_quote")


def test_handwritten_schema_with_function_map_answers_parallel_calls_in_order(serve):
    parameters = {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}
    tools = [{"type": "function", "function": {"name": "stock", "description": "Count.", "parameters": parameters}}]
    calls = together(tool_call("stock", item="nails"), tool_call("stock", item="glue"))
    server = serve([calls, "TERMINATE"])
    user = proxy(function_map={"stock": lambda item: {"nails": 300, "glue": 4}[item]})
    result = user.initiate_chat(fw.AssistantAgent("keeper", llm_config=llm(server, tools=tools)), message="Stock?")

    assert server.requests[0]["tools"] == tools
    assert [(m["role"], m["tool_call_id"], m["content"]) for m in server.requests[1]["messages"][-2:]] == [
        ("tool", calls["tool_calls"][0]["id"], "300"),
        ("tool", calls["tool_calls"][1]["id"], "4"),
    ]
    assert len(result.chat_history) == 4
    assert (result.chat_history[2]["role"], result.chat_history[2]["content"]) == ("tool", "300\n\n4")


# Group chat


def test_round_robin_broadcasts_and_stops_at_max_round(serve):
    server = serve(["Too long."])
    host, author = bot("host", "Next, please."), bot("author", "My chapter.")
    editor = fw.AssistantAgent("editor", "Edit hard.", llm_config=llm(server))
    group = fw.GroupChat([host, author, editor], messages=[], max_round=5, speaker_selection_method="round_robin")
    result = host.initiate_chat(fw.GroupChatManager(group), message="Begin.")

    assert names(group.messages) == ["host", "author", "editor", "host", "author"]
    assert texts(result.chat_history) == ["Begin.", "My chapter.", "Too long.", "Next, please.", "My chapter."]
    assert [(m["role"], m["name"], m["content"]) for m in server.requests[0]["messages"][1:]] == [
        ("user", "host", "Begin."),
        ("user", "author", "My chapter."),
    ]
    assert group.agent_names == ["host", "author", "editor"] and group.agent_by_name("editor") is editor


def test_auto_selection_follows_the_managers_model(serve):
    chooser = serve(["plumber", "I would hand over to painter now."])
    owner = bot("owner", description="Owns the flat")
    painter = bot("painter", "TERMINATE", description="Paints ceilings")
    plumber = bot("plumber", "Leak fixed.", description="Mends pipes")
    group = fw.GroupChat(agents=[owner, painter, plumber], messages=[])
    owner.initiate_chat(fw.GroupChatManager(groupchat=group, llm_config=llm(chooser)), message="The ceiling drips.")

    assert names(group.messages) == ["owner", "plumber", "painter"]
    assert len(chooser.requests) == 2
    shown = json.dumps(chooser.requests[1]["messages"])
    for fact in ["painter", "Paints ceilings", "Mends pipes", "The ceiling drips.", "Leak fixed."]:
        assert fact in shown


def test_callable_selection_runs_a_state_machine(serve):
    server = serve([fenced("raise SystemExit(3)"), fenced("print('report ready')")])
    boss = bot("boss")
    coder = fw.AssistantAgent("coder", llm_config=llm(server))
    runner = proxy("runner", code_execution_config={"work_dir": "jobs", "use_docker": False, "last_n_messages": 1})

    def route(last_speaker, groupchat):
        if last_speaker is coder:
            return runner
        return None if "exitcode: 0" in groupchat.messages[-1]["content"] else coder

    group = fw.GroupChat([boss, coder, runner], [], max_round=20, speaker_selection_method=route)
    boss.initiate_chat(fw.GroupChatManager(group), message="Build the report.")

    assert names(group.messages) == ["boss", "coder", "runner", "coder", "runner"]
    assert group.messages[2]["content"].startswith("exitcode: 3 (execution failed)")
    assert "report ready" in group.messages[4]["content"]


def test_allowed_transitions_bind_the_selector(serve):
    chooser = serve(lambda body: "approver")
    intake, approver, checker = bot("intake", "new"), bot("approver", "approved"), bot("checker", "checked")
    group = fw.GroupChat(
        [intake, approver, checker],
        [],
        max_round=4,
        allowed_or_disallowed_speaker_transitions={intake: [checker], checker: [intake, approver], approver: [intake]},
        speaker_transitions_type="allowed",
    )
    intake.initiate_chat(fw.GroupChatManager(group, llm_config=llm(chooser)), message="Claim 12.")

    assert names(group.messages) == ["intake", "checker", "approver", "intake"]
    assert len(chooser.requests) == 1


def test_tool_call_in_a_group_goes_to_the_agent_that_can_run_it(serve):
    def tide(port: str) -> str:
        return f"{port}: high at noon"

    server = serve([tool_call("tide", port="Hull"), "TERMINATE"])
    chooser = serve(lambda body: "skipper")
    guest, cook, radio = bot("guest"), bot("cook", "Soup?"), bot("radio")
    skipper = fw.AssistantAgent("skipper", llm_config=llm(server))
    fw.register_function(tide, caller=skipper, executor=radio, description="Look up the tide.")
    group = fw.GroupChat([guest, skipper, cook, radio], [])
    guest.initiate_chat(fw.GroupChatManager(group, llm_config=llm(chooser)), message="When do we sail?")

    assert names(group.messages) == ["guest", "skipper", "radio", "skipper"]
    assert server.requests[1]["messages"][-1]["role"] == "tool"
    assert server.requests[1]["messages"][-1]["content"] == "Hull: high at noon"
    assert len(chooser.requests) == 2


def test_group_chat_resumes_from_saved_json_with_fresh_agents(serve):
    def team(server, max_round):
        lead, scribe = bot("lead", "Continue."), fw.AssistantAgent("scribe", llm_config=llm(server))
        group = fw.GroupChat([lead, scribe], [], max_round=max_round, speaker_selection_method="round_robin")
        return lead, fw.GroupChatManager(group)

    lead, manager = team(serve(["Item one."]), 3)
    lead.initiate_chat(manager, message="Take minutes.")
    saved = manager.messages_to_string(manager.groupchat.messages)
    assert texts(json.loads(saved)) == ["Take minutes.", "Item one.", "Continue."]

    server = serve(["Item two."])
    lead, manager = team(server, 2)
    speaker, message = manager.resume(messages=saved)
    assert speaker is lead and message["content"] == "Continue."
    speaker.initiate_chat(recipient=manager, message=message, clear_history=False)

    assert texts(server.requests[0]["messages"][1:]) == ["Take minutes.", "Item one.", "Continue."]
    assert names(manager.groupchat.messages) == ["lead", "scribe", "lead", "scribe"]


# Chats made of chats


def test_sequential_chats_carry_summaries_forward():
    host = bot("host")
    venue, caterer, printer = bot("venue", "The barn."), bot("caterer", "Curry."), bot("printer", "Printed.")
    results = host.initiate_chats(
        [
            {"recipient": venue, "message": "Where?", "max_turns": 1},
            {"recipient": caterer, "message": "Food?", "max_turns": 1, "summary_method": "last_msg"},
            {"recipient": printer, "message": "Invite.", "max_turns": 1, "carryover": "40 guests."},
        ]
    )

    assert [result.summary for result in results] == ["The barn.", "Curry.", "Printed."]
    first, second, third = (result.chat_history[0]["content"] for result in results)
    assert first == "Where?"
    assert carries(second, "Food?", "The barn.")
    assert carries(third, "Invite.", "40 guests.", "The barn.", "Curry.")
    assert host.get_chat_results(1).summary == "Curry."


def test_nested_chats_answer_for_the_outer_agent(serve):
    server = serve(["Bonjour", "Bonjour !"])
    translator = fw.AssistantAgent("translator", llm_config=llm(server))
    polisher = fw.AssistantAgent("polisher", llm_config=llm(server))
    client, agency = bot("client"), bot("agency", "We are closed.")
    agency.register_nested_chats(
        [{"recipient": translator, "max_turns": 1}, {"recipient": polisher, "message": "Polish.", "max_turns": 1}],
        trigger=client,
    )

    assert texts(client.initiate_chat(agency, message="Hello", max_turns=1).chat_history) == ["Hello", "Bonjour !"]
    assert server.requests[0]["messages"][-1]["content"] == "Hello"
    assert carries(server.requests[1]["messages"][-1]["content"], "Polish.", "Bonjour")
    assert bot("stranger").initiate_chat(agency, message="Hello", max_turns=1).summary == "We are closed."


def test_async_chat_runs_async_tools_at_the_same_time(serve):
    server = serve([together(tool_call("meet", who="left"), tool_call("meet", who="right")), "TERMINATE"])
    planner, user = fw.AssistantAgent("planner", llm_config=llm(server)), proxy()

    async def main():
        arrived, both = [], asyncio.Event()

        @user.register_for_execution()
        @planner.register_for_llm(description="Wait for the other party.")
        async def meet(who: str) -> str:
            arrived.append(who)
            if len(arrived) == 2:
                both.set()
            await asyncio.wait_for(both.wait(), 1)
            return f"{who} met"

        return await user.a_initiate_chat(planner, message="Meet up.")

    result = asyncio.run(main())
    assert texts(server.requests[1]["messages"][-2:]) == ["left met", "right met"]
    assert result.chat_history[-1]["content"] == "TERMINATE"


# Model configuration


def test_config_file_is_filtered_and_options_reach_the_request(serve):
    server = serve(["ready"])
    entries = [
        server.config("small", tags=["cheap"]),
        server.config("large", tags=["smart", "eu"]),
        server.config("huge", tags=["smart"]),
    ]
    Path("OAI_CONFIG_LIST").write_text(json.dumps(entries))
    assert fw.config_list_from_json(env_or_file="OAI_CONFIG_LIST") == entries
    chosen = fw.config_list_from_json("OAI_CONFIG_LIST", filter_dict={"tags": ["smart"], "model": ["small", "large"]})
    assert chosen == [entries[1]]

    config = {"config_list": chosen, "temperature": 0.2, "max_tokens": 50, "timeout": 20, "cache_seed": None}
    assert fw.AssistantAgent("a", llm_config=config).generate_reply([{"role": "user", "content": "hi"}]) == "ready"
    [request] = server.requests
    assert (request["model"], request["temperature"], request["max_tokens"]) == ("large", 0.2, 50)
    assert not {"tags", "cache_seed", "timeout", "api_key", "base_url", "config_list"} & set(request)


def test_fallback_walks_the_config_list_in_order(serve):
    limited, broken = serve(lambda body: Fault(429)), serve(lambda body: Fault(500))
    working, spare = serve(["from the third"]), serve(["from the fourth"])
    entries = [server.config(max_retries=0) for server in (limited, broken, working, spare)]
    agent = fw.AssistantAgent("a", llm_config={"config_list": entries, "cache_seed": None})

    assert proxy().initiate_chat(agent, message="Anyone?", max_turns=1).summary == "from the third"
    assert [len(server.requests) for server in (limited, broken, working, spare)] == [1, 1, 1, 0]


def test_cache_seed_replays_for_the_same_seed_and_question(serve):
    server = serve(["r1", "r2", "r3", "r4", "r5"])

    def ask(seed, question="Pick a name."):
        agent = fw.AssistantAgent("a", llm_config=llm(server, cache_seed=seed))
        return proxy().initiate_chat(agent, message=question, max_turns=1)

    assert ask(7).summary == "r1"
    replay = ask(7)
    assert replay.summary == "r1" and len(server.requests) == 1
    assert replay.cost["usage_including_cached_inference"]["gpt-4o"]["total_tokens"] == 110
    assert replay.cost["usage_excluding_cached_inference"] == {"total_cost": 0}
    assert [ask(8).summary, ask(7, "Another.").summary, ask(None).summary, ask(None).summary] == [
        "r2",
        "r3",
        "r4",
        "r5",
    ]


def test_custom_model_client_replaces_the_http_call():
    from types import SimpleNamespace

    built = []

    class Mirror:
        def __init__(self, config, suffix):
            built.append(config)
            self.suffix = suffix

        def create(self, params):
            text = params["messages"][-1]["content"][::-1] + self.suffix
            choice = SimpleNamespace(message=SimpleNamespace(content=text, function_call=None))
            return SimpleNamespace(choices=[choice], model=params["model"])

        def message_retrieval(self, response):
            return [choice.message.content for choice in response.choices]

        def cost(self, response):
            return 0.25

        @staticmethod
        def get_usage(response):
            return {
                "prompt_tokens": 1,
                "completion_tokens": 2,
                "total_tokens": 3,
                "cost": 0.25,
                "model": response.model,
            }

    entry = {"model": "mirror-1", "model_client_cls": "Mirror", "device": "cpu"}
    agent = fw.AssistantAgent("a", llm_config={"config_list": [entry], "cache_seed": None})
    agent.register_model_client(model_client_cls=Mirror, suffix="!")
    result = proxy().initiate_chat(agent, message="stressed", max_turns=1)

    assert result.summary == "desserts!"
    assert built[0]["device"] == "cpu"
    assert result.cost["usage_including_cached_inference"]["mirror-1"]["cost"] == 0.25
