"""A team that is given a chat's journal is as the team that held the chat."""

import json
from pathlib import Path

import pytest

from cast import fenced
from convo.journal import JournalError, RunBusyError
from convo.journal._store import FileStore
from convo.teams import load_team, save_conversation
from convo.teams._chat_log import ChatLog, restore_turns
from model_server import tool_call

TOOLS = """\
from convo import ContextVariables

def count(context: ContextVariables) -> int:
    "Count."
    context["count"] += 1
    return context["count"]
"""
USER = {"name": "user", "type": "user_proxy"}
FIRST = {"name": "first", "tools": ["tools.py:count"]}
TEAMS = {
    "pair": {"agents": [USER, FIRST]},
    "group": {"agents": [USER, FIRST, {"name": "second"}], "selection": "round_robin"},
    "handoffs": {"agents": [USER, FIRST | {"after_work": "second"}, {"name": "second", "after_work": "first"}]},
}


def conversation_of(team):
    """Less a manager's own copies of the messages, which no model is sent."""
    saved = json.loads(save_conversation(team))
    saved["histories"].pop("chat_manager", None)
    return saved


@pytest.fixture
def log():
    log = ChatLog(FileStore(), "chat")
    log.begin({}, [])
    yield log
    log.release()


@pytest.mark.parametrize("kind", TEAMS)
def test_restored_turns_are_the_conversation_and_its_variables(serve, log, kind):
    def model(request):
        last = request["messages"][-1]
        if last["role"] == "tool":
            return fenced("print(1)", "sh")
        return tool_call("count") if "tools" in request and "Count." in str(request["messages"][-2:]) else "TERMINATE"

    Path("tools.py").write_text(TOOLS)
    Path("team.json").write_text(json.dumps(TEAMS[kind] | {"context": {"count": 0}}))
    options = {"llm_config": serve(model).config(), "unattended": True}
    with load_team("team.json").build(**options) as live, load_team("team.json").build(**options) as other:
        saved = []
        for _ in range(2):
            with log.recording():
                live.run("Count.", silent=True)
            saved.append(conversation_of(live))
        for kept in (2, 1):
            restore_turns(other, log.turns(), {"count": 0})
            assert conversation_of(other) == saved[kept - 1]
            log.undo(log.turns()[-1])
        assert live.context_variables["count"] >= 1


def test_a_chat_has_one_writer_and_refuses_a_newer_format(log):
    with pytest.raises(RunBusyError):
        ChatLog(FileStore(), "chat")
    log.change(version=2)
    log.release()
    with pytest.raises(JournalError, match="Upgrade convo"):
        ChatLog(FileStore(), "chat")


def test_a_chat_goes_on_after_a_write_that_was_cut_short(log):
    def tear(record):
        log._log._file.write(log._log._codec.encode(record)[:20])
        raise KeyboardInterrupt

    log._log.append = tear
    with pytest.raises(KeyboardInterrupt):
        log.change(options="lost")
    log.change(options="kept")
    assert FileStore().read("chat")[-1]["about"]["convo_chat"]["options"] == "kept"
