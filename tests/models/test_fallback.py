import json
import pickle
import traceback

import openai
import pytest

import convo
from cast import KEY, bot, proxy, texts
from convo.models import _fallback
from model_server import Fault, tool_call


@pytest.fixture
def ask(drive, waits):
    def run(*entries):
        return drive(convo.OpenAIWrapper(config_list=entries)).create(prompt="Hi.").choices[0].message.content

    return run


@pytest.mark.parametrize(
    ("fault", "tries"),
    [
        (Fault(500), 3),
        (Fault(408), 3),
        (Fault(0), 3),
        (Fault(429, "rate_limit_exceeded"), 3),
        (Fault(200, body=b'{"error": {"message": "overloaded"}}'), 3),
        (Fault(200, body=b'{"choices": []}'), 3),
        (Fault(200, body=b'{"choices": [{"message": null}]}'), 3),
        (Fault(200, body=b"[]"), 3),
        (Fault(429, "insufficient_quota"), 1),
        (Fault(429, "project_spend_limit_exceeded"), 1),
        (Fault(429, headers={"Retry-After": "3600"}), 1),
        (Fault(503, headers={"x-should-retry": "false"}), 1),
        (Fault(403), 1),
        (Fault(400), 1),
    ],
)
def test_only_transient_faults_are_retried_before_the_next_entry(ask, serve, fault, tries):
    broken = serve(lambda body: fault)
    assert ask(broken.config(), serve(["fine"]).config()) == "fine" and len(broken.requests) == tries


def test_waits_grow_unless_the_server_names_one(ask, serve, waits):
    told = [{"retry-after-ms": "250", "Retry-After": "9"}, {"Retry-After": "Thu, 01 Jan 2015 00:00:00 GMT"}]
    server = serve([Fault(500), Fault(500), *(Fault(429, headers=headers) for headers in told), "fine"])
    assert ask(server.config(max_retries=4)) == "fine"
    assert 0 < waits[0] < waits[1] <= 1 and waits[2:] == [0.25, 0]


def test_a_failing_endpoint_rests_but_is_the_last_resort(ask, serve):
    first, second = serve(lambda body: Fault(500)), serve(lambda body: "second")
    entries = first.config(max_retries=0), second.config(max_retries=0)
    assert [ask(*entries) for _ in range(9)] == ["second"] * 9 and len(first.requests) == _fallback.FAILURES_TO_OPEN
    first.reply, second.reply = lambda body: "first", lambda body: Fault(500)
    assert ask(*entries) == "first"


def test_an_endpoint_is_tried_again_after_its_rest(ask, serve, monkeypatch):
    monkeypatch.setattr(_fallback, "REST_SECONDS", 0)
    first = serve([Fault(500)] * 6 + ["back"])
    entries = first.config(), serve(lambda body: "second").config()
    assert [ask(*entries) for _ in range(3)] == ["second", "second", "back"]


def test_the_final_error_is_the_last_entrys_kind_and_holds_no_key(ask, serve):
    echo = Fault(401, body=json.dumps({"error": {"message": f"Bad key {KEY}", "code": "invalid_api_key"}}).encode())
    entries = serve([Fault(404, "no_model")]).config("first"), serve([echo]).config("second", api_key=KEY)
    with pytest.raises(openai.AuthenticationError, match=r"first at .*404.*second at .*401") as raised:
        ask(*entries)
    error = raised.value
    assert isinstance(error, convo.ModelError) and (error.status_code, error.code) == (401, "invalid_api_key")
    everything = [traceback.format_exception(error), vars(error), error.response.text, dict(error.request.headers)]
    assert KEY not in str(everything) and error.__context__ is None
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_timeout_can_be_caught_either_way(ask, serve):
    with pytest.raises(openai.APITimeoutError) as raised:
        ask(serve([Fault(-1)]).config(timeout=0.2, max_retries=0))
    assert isinstance(raised.value, TimeoutError)


def test_a_content_filter_is_not_routed_around(ask, serve):
    spare = serve(["fine"])
    with pytest.raises(openai.BadRequestError, match="content_filter"):
        ask(serve([Fault(400, "content_filter")]).config(), spare.config())
    assert spare.requests == []


def test_a_rate_limit_spaces_the_calls(ask, serve, waits):
    entry = serve(lambda body: "ok").config(api_rate_limit=0.001)
    assert [ask(entry), ask(entry)] == ["ok", "ok"] and waits[0] == 0 and waits[1] > 900


def small(limit, reply="fine", error="context_length_exceeded"):
    return lambda body: Fault(400, error) if len(json.dumps(body["messages"])) > limit else reply


@pytest.mark.parametrize("error", ["context_length_exceeded", "prompt is too long", "exceed_context_size_error"])
def test_an_overflow_is_shortened_and_the_history_stays_whole(drive, serve, capsys, error):
    server = serve(small(3000, error=error))
    user, helper = proxy(), bot("helper", system_message="Rules.", llm_config=server.config())
    notes = ["The task.", *(f"Note {number}. " + "word " * 100 for number in range(20))]
    for note in notes:
        user.send(note, helper, silent=True)
    drive(user).initiate_chat(helper, message="Sum up.", max_turns=1, clear_history=False)
    sent = texts(server.requests[-1]["messages"])
    assert sent[:2] == ["Rules.", "The task."] and sent[-2:] == [notes[-1], "Sum up."]
    assert texts(helper.chat_messages[user]) == [*notes, "Sum up.", "fine"] and "shortened" in capsys.readouterr().out
    before = len(server.requests)
    drive(user).initiate_chat(helper, message="Again.", max_turns=1, clear_history=False)
    assert len(server.requests) == before + 1


def test_one_huge_result_is_cut_and_keeps_its_call(serve):
    fits = small(4000, "TERMINATE")
    server = serve(lambda body: fits(body) if len(body["messages"]) > 2 else tool_call("f"))
    user = proxy(function_map={"f": lambda: "start" + "x" * 20000 + "end"})
    user.initiate_chat(bot("helper", llm_config=server.config()), message="Go.")
    result = server.requests[-1]["messages"][-1]
    assert result["role"] == "tool" and result["content"].startswith("start") and result["content"].endswith("end")


def test_a_larger_model_is_preferred_to_shortening_and_a_lone_task_is_never_cut(ask, serve):
    assert ask(serve(small(1)).config(), serve(["roomy"]).config()) == "roomy"
    with pytest.raises(openai.BadRequestError, match="context_length_exceeded"):
        ask((server := serve(small(1))).config())
    assert len(server.requests) == 1


def test_a_custom_clients_own_error_is_raised_without_the_key(ask):
    model = convo.testing.ScriptedModel([PermissionError(f"refused ?key={KEY}")])
    with pytest.raises(PermissionError, match="refused") as raised:
        ask(model.config | {"api_key": KEY})
    assert KEY not in "".join(traceback.format_exception(raised.value))


def test_a_failed_reflection_does_not_lose_the_chat(drive, serve):
    helper = bot("helper", llm_config=serve(["Noon. TERMINATE", Fault(400)]).config())
    with pytest.warns(UserWarning, match="reflection failed"):
        result = drive(proxy()).initiate_chat(helper, message="When?", summary_method="reflection_with_llm")
    assert result.summary == "Noon. "
