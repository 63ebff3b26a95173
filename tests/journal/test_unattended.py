"""Resuming a run that began with nobody to ask."""

import pytest

import convo
from cast import assistant
from convo.testing import tool_call


class Crash(BaseException):
    pass


def unattended(**options):
    return convo.UserProxyAgent("user", code_execution_config=False, **options)


@pytest.mark.parametrize("single_calls_first", [0, 1])
@pytest.mark.parametrize("mode_on_resuming", [None, "NEVER"])
def test_finished_parallel_tools_do_not_run_again(drive, keyboard, single_calls_first, mode_on_resuming):
    paid = []

    def pay(who: str) -> None:
        paid.append(who)

    def program(*, crashes, **options):
        def script(request):
            turn = sum(message["role"] == "assistant" for message in request["messages"])
            if turn <= single_calls_first:
                return [tool_call("pay", who=who) for who in ("a" if turn < single_calls_first else "bc")]
            if crashes:
                raise Crash
            return "Paid. TERMINATE"

        user, helper = unattended(parallel_tools=True, **options), assistant(script)
        convo.register_function(pay, caller=helper, executor=user, description="Pay.")
        with convo.durable("job"):
            return drive(user).initiate_chat(helper, message="Pay.")

    keyboard()
    with pytest.raises(Crash):
        program(crashes=True)
    assert program(crashes=False, human_input_mode=mode_on_resuming).summary == "Paid. "
    assert sorted(paid) == ["a", "b", "c"][1 - single_calls_first :]


def test_someone_answers_in_one_chat_and_a_later_finished_one_still_replays(keyboard):
    def script(request):
        return "Done. TERMINATE" if len(request["messages"]) > 4 else "Working."

    def program(calls):
        user, helper = unattended(default_auto_reply="Go on."), assistant(script)
        with convo.durable("job"):
            with convo.budget(calls=calls):
                first = user.initiate_chat(helper, message="One.")
            return first.stop_reason, user.initiate_chat(helper, message="Two.").stop_reason

    keyboard()
    assert program(1) == ("budget", "terminated")
    prompts = keyboard("", "")
    assert program(9) == program(9) == ("terminated", "terminated") and len(prompts) == 2
