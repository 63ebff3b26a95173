"""Questions and approvals that a program answers through the event stream."""

import asyncio
import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import convo
from cast import assistant, bot, fenced, proxy, runner, texts
from convo.events import QuestionAnswered, QuestionAsked
from convo.io import IOStream
from convo.runtime._asking import answering
from convo.runtime._errors import Cancelled
from convo.runtime._events import watching
from convo.testing import tool_call

LEAVE = object()


@pytest.fixture
def follow(drive):
    """Loop over a stream, give each question to `answer`, and return the questions."""

    def run(stream, answer):
        asked = []

        def leaves(event):
            return isinstance(event, QuestionAsked) and (asked.append(event) or answer(event) is LEAVE)

        async def loop():
            async with contextlib.aclosing(aiter(stream)) as events:
                async for event in events:
                    if leaves(event):
                        break

        if drive.is_async:
            asyncio.run(loop())
        else:
            with contextlib.closing(iter(stream)) as events:
                any(map(leaves, events))
        return asked

    return run


def person(**options):
    return proxy(human_input_mode="ALWAYS", **options)


def refunds(script, **options):
    done, user, clerk = [], proxy(**options), assistant(script)

    def refund(order: int) -> str:
        """Refund an order."""
        done.append(order)
        return "refunded"

    tool = convo.tools.Tool(refund, requires_approval=not options)
    convo.register_function(tool, caller=clerk, executor=user)
    return user.chat_events(clerk, message="Go.", max_turns=2, answer_questions=True), done


def test_the_loop_answers_a_question(follow):
    answers = iter(["More.", "exit"])
    stream = person().chat_events(assistant(["One.", "Two."]), message="Go.", answer_questions=True)
    asked = follow(stream, lambda event: event.respond(next(answers)))
    assert [(each.awaits_response, each.is_approval) for each in asked] == [(True, False)] * 2
    assert texts(stream.result.chat_history) == ["Go.", "One.", "More.", "Two."]
    assert stream.result.human_input == ["More.", "exit"]


@pytest.mark.parametrize("options", [{}, {"human_input_mode": "ALWAYS"}], ids=["required", "always"])
@pytest.mark.parametrize("reason", [None, "", "yes", "Too much."])
def test_a_call_runs_only_if_it_is_approved(follow, options, reason):
    stream, done = refunds([tool_call("refund", order=7), "Done."], **options)
    [asked] = follow(stream, lambda event: event.approve() if reason is None else event.refuse(reason))
    [call] = asked.to_dict()["tool_calls"]
    assert asked.is_approval and (call["name"], json.loads(call["arguments"])) == ("refund", {"order": 7})
    assert done == ([7] if reason is None else [])
    assert ("Too much." in str(stream.result.chat_history)) == (reason == "Too much.")


@pytest.mark.parametrize("approves", [True, False])
def test_code_runs_only_if_it_is_approved(follow, approves):
    code = "open('ran', 'w')"
    user = runner(human_input_mode="ALWAYS")
    stream = user.chat_events(assistant([fenced(code), "Done."]), message="Go.", max_turns=2, answer_questions=True)
    [asked] = follow(stream, QuestionAsked.approve if approves else QuestionAsked.refuse)
    assert (asked.code_blocks, asked.tool_calls) == ([{"language": "python", "code": code}], [])
    assert Path("work/ran").exists() == approves


def test_without_the_option_the_iostream_answers(follow):
    class Typed:
        def print(self, *objects, **options): ...

        def input(self, prompt="", *, password=False):
            return "exit"

    stream = person().chat_events(assistant(["One."]), message="Go.")
    with IOStream.set_default(Typed()):
        [asked] = follow(stream, lambda event: None)
    assert stream.result.stop_reason == "human_exit" and not asked.awaits_response
    with pytest.raises(ValueError, match="answer_questions=True"):
        asked.respond("Hello")


def test_an_override_answers_its_own_questions(follow):
    user = person()
    user.get_human_input = lambda prompt: "exit"
    stream = user.chat_events(assistant(["One."]), message="Go.", answer_questions=True)
    [asked] = follow(stream, lambda event: None)
    assert stream.result.stop_reason == "human_exit" and not asked.awaits_response


def test_an_override_that_calls_the_default_reaches_the_loop(follow):
    class Insistent(convo.UserProxyAgent):
        def get_human_input(self, prompt):
            return super().get_human_input(prompt) or super().get_human_input("Say something: ")

    answers, user = iter(["", "exit"]), Insistent("user", code_execution_config=False)
    stream = user.chat_events(assistant(["One."]), message="Go.", answer_questions=True)
    asked = follow(stream, lambda event: event.awaits_response and event.respond(next(answers)))
    assert [each.awaits_response for each in asked] == [False, True, True] and asked[2].prompt == "Say something: "
    assert stream.result.human_input == ["exit"]


def test_a_wrong_answer_is_refused_and_the_question_still_waits(follow):
    def answer(event):
        with pytest.raises(TypeError, match="approve"):
            event.respond(True)
        with pytest.raises(ValueError, match="not an approval"):
            event.approve()
        with ThreadPoolExecutor() as pool:
            pool.submit(event.respond, "exit").result()
        with pytest.raises(ValueError, match="is over"):
            event.respond("Again")

    stream = person().chat_events(assistant(["One."]), message="Go.", answer_questions=True)
    follow(stream, answer)
    assert stream.result.human_input == ["exit"]


def test_leaving_the_loop_cancels_a_question_and_a_durable_run_asks_it_again(follow):
    ended = []
    stream, done = refunds([tool_call("refund", order=7)])
    with convo.durable("job"), watching(ended.append):
        [asked] = follow(stream, lambda event: LEAVE)
    assert [each.error[:9] for each in ended if isinstance(each, QuestionAnswered)] == ["Cancelled"] and not done
    with pytest.raises(ValueError, match="is over"):
        asked.approve()
    for script, questions in ((["Done."], 1), ([], 0)):
        stream, done = refunds(script)
        with convo.durable("job"):
            assert len(follow(stream, QuestionAsked.approve)) == len(done) == questions


def test_async_chats_wait_without_threads():
    async def main():
        streams = [person().chat_events(bot("b", "Hi."), message="Go.", answer_questions=True) for _ in range(20)]
        asked, before = asyncio.Queue(), set(threading.enumerate())

        async def loop(stream):
            async for event in stream:
                if isinstance(event, QuestionAsked):
                    asked.put_nowait(event)

        loops = asyncio.gather(*map(loop, streams))
        waiting = [await asked.get() for _ in streams]
        assert set(threading.enumerate()) <= before
        for event in waiting:
            event.respond("exit")
        await loops
        return {stream.result.stop_reason for stream in streams}

    assert asyncio.run(main()) == {"human_exit"}


def test_a_sync_question_on_the_loop_is_an_error_and_not_a_deadlock():
    other = bot("b")
    other.register_reply(convo.Agent, lambda agent, messages, sender, config: (True, agent.get_human_input("Well?")))

    async def main():
        return [event async for event in proxy().chat_events(other, message="Go.", answer_questions=True)]

    with pytest.raises(ValueError, match="a_get_human_input"):
        asyncio.run(main())


@pytest.mark.parametrize("early", [True, False])
def test_a_closed_inbox_is_closed_input(drive, early):
    with answering() as inbox, watching(lambda event: isinstance(event, QuestionAsked) and inbox.close()):
        if early:
            inbox.close()
        result = drive(person()).initiate_chat(assistant(["One."]), message="Go.")
    assert result.stop_reason == "no_human"


def test_a_cancelled_inbox_stops_the_chat(drive):
    cancelling = watching(lambda event: isinstance(event, QuestionAsked) and inbox.cancel())
    with answering() as inbox, cancelling, pytest.raises(Cancelled):
        drive(person()).initiate_chat(assistant(["One."]), message="Go.")
