"""Asking a person, and what happens when there is nobody."""

from pathlib import Path

import pytest

import convo
from cast import assistant, bot, fenced, proxy, runner, texts
from convo.testing import tool_call

MARK = fenced("open('ran', 'w')")


def test_the_prompt_shows_the_code_to_approve(drive, keyboard):
    prompts = keyboard("exit")
    result = drive(runner(human_input_mode="ALWAYS")).initiate_chat(assistant([MARK]), message="Go.", silent=True)
    assert "open('ran', 'w')" in prompts[0] and result.stop_reason == "human_exit"
    assert not Path("work/ran").exists()


def test_a_refused_call_is_answered_and_does_not_run(drive, keyboard):
    prompts, sent = keyboard("Not that.", ""), []
    helper = assistant([tool_call("mail", to="all"), "TERMINATE"])
    user = proxy(human_input_mode="ALWAYS", function_map={"mail": lambda to: sent.append(to)})
    drive(user).initiate_chat(helper, message="Go.")
    assert 'mail({"to": "all"})' in prompts[0] and sent == []
    assert [message["role"] for message in helper.model.requests[1]["messages"][-2:]] == ["tool", "user"]


def test_with_no_opening_the_person_gives_it(drive, keyboard):
    keyboard("From the keyboard.")
    assert texts(drive(proxy()).initiate_chat(bot("b", "ok"), max_turns=1).chat_history) == ["From the keyboard.", "ok"]


def test_terminate_mode_asks_at_the_limit_and_enter_goes_on(drive, keyboard):
    prompts = keyboard("", "exit")
    user = proxy(human_input_mode="TERMINATE", max_consecutive_auto_reply=1, default_auto_reply="more")
    result = drive(user).initiate_chat(bot("b", "ok"), message="Go.")
    assert texts(result.chat_history)[::2] == ["Go.", "more", "more"] and len(prompts) == 2


def test_closed_input_is_said_once_and_chosen_local_execution_goes_on(drive, keyboard, capsys):
    prompts = keyboard()
    user = convo.UserProxyAgent("user", code_execution_config={"work_dir": "work", "use_docker": False})
    result = drive(user).initiate_chat(assistant([MARK, fenced("print(2)"), "Done. TERMINATE"]), message="Go.")
    assert result.stop_reason == "terminated" and Path("work/ran").exists()
    assert len(prompts) == 1 and capsys.readouterr().out.count("Input is closed") == 1


def test_explicit_always_with_nobody_runs_nothing(drive, keyboard):
    keyboard()
    result = drive(runner(human_input_mode="ALWAYS")).initiate_chat(assistant([MARK]), message="Go.")
    assert result.stop_reason == "no_human" and not Path("work/ran").exists()


def test_terminate_mode_with_nobody_stops_at_the_limit(drive, keyboard):
    keyboard()
    user = proxy(human_input_mode="TERMINATE", max_consecutive_auto_reply=2)
    assert drive(user).initiate_chat(bot("b", "ok"), message="Go.").stop_reason == "max_auto_replies"


def test_an_unknown_mode_is_refused():
    with pytest.raises(ValueError, match="'ALWAYS', 'TERMINATE' or 'NEVER'"):
        proxy(human_input_mode="SOMETIMES")
