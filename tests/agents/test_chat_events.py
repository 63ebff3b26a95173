import asyncio
import contextlib
import threading

import pytest

import convo
from cast import assistant, bot, proxy
from convo.events import ChatFinished, MessageSent, TokenDelta


@pytest.fixture
def read(drive):
    async def read_async(stream, until):
        seen = []
        async with contextlib.aclosing(aiter(stream)) as events:
            async for event in events:
                seen.append(event)
                if until(event):
                    break
        return seen

    def read_sync(stream, until):
        seen = []
        for event in stream:
            seen.append(event)
            if until(event):
                break
        return seen

    def run(stream, until=lambda event: False):
        return asyncio.run(read_async(stream, until)) if drive.is_async else read_sync(stream, until)

    return run


def test_a_chat_yields_its_tokens_and_then_has_its_result(read, serve, capsys):
    stream = proxy().chat_events(bot("b", llm_config=serve(["One two. TERMINATE"]).config()), message="Go.")
    events = read(stream)
    assert [event.text for event in events if isinstance(event, TokenDelta)] == ["One ", "two. ", "TERMINATE"]
    assert isinstance(events[-1], ChatFinished) and events[-1].total_tokens == 110
    assert stream.result.summary == "One two. " and capsys.readouterr().out == ""


def test_an_error_reaches_the_loop(read):
    with pytest.raises(ZeroDivisionError):
        read(proxy().chat_events(assistant([ZeroDivisionError()]), message="Go."))


def test_leaving_the_loop_stops_the_chat(read):
    helper = assistant(lambda request: threading.Event().wait(0.01) or "More?", max_consecutive_auto_reply=10**6)
    stream = proxy(default_auto_reply="Yes.", max_consecutive_auto_reply=10**6).chat_events(helper, message="Go.")
    read(stream, until=lambda event: isinstance(event, TokenDelta))
    asked = len(helper.model.requests)
    threading.Event().wait(0.1)
    assert len(helper.model.requests) <= asked + 1
    with pytest.raises(ValueError, match="not finished"):
        _ = stream.result


def test_a_replay_shows_its_messages_as_replayed(read):
    for script, replayed in ((["TERMINATE"], False), ([], True)):
        with convo.durable("job"):
            events = read(proxy().chat_events(assistant(script), message="Go."))
        assert [event.replayed for event in events if isinstance(event, MessageSent)] == [replayed] * 2


def test_callbacks_get_text_only_on_request():
    seen = []
    stop = convo.register_event_callback(lambda agent, name, **details: seen.append((agent.name, name, details)))
    proxy().initiate_chat(assistant(["private TERMINATE"]), message="private")
    stop()
    assert ("assistant", "model_call_finished") in [entry[:2] for entry in seen] and "private" not in str(seen)
