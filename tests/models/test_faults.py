"""How each server's way of failing is understood, and what the user is told."""

import contextlib
import socket
import threading

import httpx2
import openai
import pytest

import convo
from cast import KEY
from scripted_wire import Wire, completion, delta, events_of, refusal

LONG_CHAT = [{"role": ("user", "assistant")[turn % 2], "content": f"{turn} " + "word " * 200} for turn in range(11)]


def gemini(message, status=400, **fields):
    return httpx2.Response(status, json=[{"error": {"code": status, "message": message, **fields}}])


@pytest.mark.parametrize(
    "overflow",
    [
        gemini("The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        refusal("Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 34000.", 429),
        refusal("Request too large for model `m` on tokens per minute", 413),
        refusal("input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000"),
        refusal("Input is too long for requested model."),
        refusal("Too many input tokens. Max input tokens: 8192, request input token count: 9000"),
        refusal("Invalid request: Your request exceeded model token limit: 8192"),
        refusal("invalid params, context window exceeds limit"),
        refusal("prompt token count of 9000 exceeds the limit of 8192"),
        refusal("Range of input length should be [1, 8192]"),
        refusal("litellm.ContextWindowExceededError: too long"),
        refusal("The model is loaded with context length of only 4096 tokens, which is not enough."),
        httpx2.Response(413, text="<html><title>413 Request Entity Too Large</title></html>"),
        refusal("Provider returned error", metadata={"raw": '{"error": {"message": "prompt is too long: 9 > 8"}}'}),
        httpx2.Response(400, json={"error": "The initial prompt is greater than the context length"}),
        httpx2.Response(400, json={"message": "too many tokens: the prompt cannot exceed 8192 tokens"}),
        httpx2.Response(400, text="This model's maximum prompt length is 8192."),
        events_of({"error": {"message": "Your input exceeds the context window of this model."}}),
    ],
)
def test_an_overflow_is_known_in_every_vendors_words(overflow):
    wire = Wire(overflow, completion())
    wire.ask(LONG_CHAT)
    assert len(wire.bodies[1]["messages"]) < len(LONG_CHAT)


@pytest.mark.parametrize(
    "failure",
    [
        refusal("Too many tokens, please wait before trying again.", 429),
        refusal("Failed to call a function.", code="tool_use_failed", failed_generation="maximum context length"),
        completion("Half", finish_reason="error"),
        completion("Half", finish_reason="insufficient_system_resource"),
        completion({"content": None}, finish_reason="function_call_filter: MALFORMED_FUNCTION_CALL"),
        {"choices": [{"message": {"content": "Half"}, "error": {"code": 502, "message": "Down."}}]},
        completion("Half", finish_reason="ERROR_LIMIT"),
        completion("Half", finish_reason="timeout"),
        events_of(delta(content="Half"), delta("error"), "[DONE]"),
        events_of(delta(content="Half"), {"object": "error", "message": "Down."}, "[DONE]"),
        events_of(delta(content="Half"), {"type": "error", "message": "Down."}, "[DONE]"),
        events_of(delta(content="Half"), '{"message": "Down."}\nevent: error', "[DONE]"),
        events_of(delta(content="Half"), "Down.\nevent: error", "[DONE]"),
        events_of(delta(content="Half"), {"error": {"type": "overloaded_error", "message": "Overloaded"}}),
    ],
)
def test_a_failure_that_may_pass_is_asked_again_as_it_was_and_is_not_cached(failure, waits):
    wire = Wire(failure, completion("Whole"))
    texts = [wire.ask(LONG_CHAT, max_retries=1, cache_seed=1).choices[0].message.content for _ in range(2)]
    assert texts == ["Whole", "Whole"] and wire.bodies[0] == wire.bodies[1]


@pytest.mark.parametrize(
    ("failure", "told"),
    [
        (refusal(f"Incorrect API key: {KEY}", 401), r"HTTP 401: Incorrect API key: .* \(check api_key\)"),
        (refusal("No such model.", 404), r"No such model \(check model and base_url\)"),
        (gemini("API key not valid."), r"API key not valid \(check the account's key"),
        (gemini("Quota.", 429, details=[{"violations": [{"quotaId": "RequestsPerDayPerModel"}]}]), "quota"),
        (refusal("Your credit balance is too low."), "credit"),
        (refusal("This server has no such feature.", 501), "no such feature"),
        (refusal("Provider returned error", metadata={"raw": '{"error": {"message": "Bad image."}}'}), "Bad image"),
        (events_of({"error": {"code": "invalid_prompt", "message": "Not valid."}}), "Not valid"),
        (events_of({"error": {"code": 400, "message": "Bad request."}}), "Bad request"),
        (events_of({"error": {"message": "Flagged as violating our usage policy."}}), r"\(reword the request\)"),
    ],
)
def test_a_failure_that_cannot_pass_is_sent_once_and_explained(failure, told):
    wire = Wire(failure)
    with pytest.raises(convo.ModelError, match=f"gpt-4o at api.openai.com: .*{told}") as caught:
        wire.ask(max_retries=2)
    assert len(wire.requests) == 1 and KEY not in str(caught.value)


def test_no_part_of_a_key_shows_where_a_quoted_page_is_cut():
    with pytest.raises(convo.ModelError) as caught:
        Wire(httpx2.Response(200, text="x" * (201 - len(KEY)) + KEY)).ask()
    assert KEY[:-1] not in str(caught.value)


def test_entries_that_differ_only_in_their_key_are_told_apart():
    wire = Wire(refusal("First.", 401), refusal("Second.", 401))
    with pytest.raises(convo.ModelError, match=r"entry 1, .*First.*entry 2, .*Second"):
        convo.OpenAIWrapper(config_list=[wire.entry(), wire.entry(api_key="another-key")]).create(prompt="Hi.")


def test_geminis_delay_is_read_from_the_body(waits):
    Wire(gemini("Slow down.", 429, details=[{"retryDelay": "7.5s"}]), completion()).ask(max_retries=1)
    assert waits == [7.5]


def test_geminis_filter_is_reported_once_and_goes_to_no_other_entry(caplog):
    wire = Wire({"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]})
    answer = convo.OpenAIWrapper(config_list=[wire.entry(max_retries=2)] * 2).create(prompt="Hi.")
    assert answer.choices[0].finish_reason == "content_filter" and "PROHIBITED_CONTENT" in caplog.text


@contextlib.contextmanager
def endless_server(head, first=b"", filler=b"", pause=0.02, hangs_up=False):
    """Sends `head` and `first`, and then `filler` for as long as the client listens."""
    listener, done = socket.create_server(("127.0.0.1", 0)), threading.Event()

    def chunk(data):
        return b"%x\r\n%s\r\n" % (len(data), data) if data else b""

    def serve():
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(head + b"\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(first))
            if hangs_up:
                connection.shutdown(socket.SHUT_WR)
            while not done.wait(pause):
                connection.sendall(chunk(filler))

    threading.Thread(target=serve, daemon=True).start()
    with listener:
        yield {"model": "gpt-4o", "base_url": f"http://127.0.0.1:{listener.getsockname()[1]}/v1", "max_retries": 0}
        done.set()


STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream"


@pytest.mark.parametrize(
    ("api_type", "filler"),
    [
        (None, b": keep-alive\n\n"),
        (None, b'data: {"choices": [{"delta": {"role": "assistant", "content": ""}}]}\n\n'),
        ("messages", b'data: {"type": "ping"}\n\n'),
    ],
)
def test_a_stream_that_only_keeps_itself_alive_times_out(drive, api_type, filler):
    with endless_server(STREAM, filler=filler) as entry, pytest.raises(openai.APITimeoutError):
        drive(convo.OpenAIWrapper(**entry, api_type=api_type, timeout=0.3, stream=True)).create(prompt="Hi.")


@pytest.mark.parametrize("hangs_up", [True, False])
def test_a_reply_is_whole_at_done_whatever_the_server_does_next(drive, hangs_up):
    whole = b'data: {"choices": [{"delta": {"content": "Hi."}}]}\n\ndata: [DONE]\n\n'
    with endless_server(STREAM, whole, hangs_up=hangs_up) as entry:
        assert drive(convo.OpenAIWrapper(**entry, stream=True)).create(prompt="Hi.").choices[0].message.content == "Hi."


@pytest.mark.parametrize("settings", [{}, {"default_query": {"through": "the SDK"}}])
@pytest.mark.parametrize(("filler", "timeout"), [(b"x" * 2**16, 600), (b"x", 0.3)], ids=["large", "slow"])
def test_an_endless_error_is_cut_off(drive, settings, filler, timeout):
    with endless_server(b"HTTP/1.1 500 X", filler=filler) as entry, pytest.raises(convo.ModelError, match="HTTP 500"):
        drive(convo.OpenAIWrapper(**entry, **settings, timeout=timeout)).create(prompt="Hi.")
