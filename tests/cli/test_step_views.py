"""`convo runs show --step`, the totals by agent, and `convo runs diff`."""

import asyncio
import json
import shutil
import signal
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

import convo
from cast import KEY, ROOT, assistant, bot, proxy
from convo.cli._main import commands
from convo.testing import ScriptedModel, tool_call

LONG = "Be thorough. " * 100 + "The end."


@pytest.fixture(autouse=True)
def own_signals():
    """The commands set a handler for SIGTERM."""
    before = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, before)


def runs(*arguments, exit_code=0):
    result = CliRunner().invoke(commands, ["runs", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def record(name, *, system_message=LONG, last="Paid. TERMINATE", call_id="one", turns=None, on_pay=lambda: None):
    call = tool_call("pay", amount=5)
    call["tool_calls"][0]["id"] = call_id
    entry = ScriptedModel([call, last], price=(1, 2)).config | {"temperature": 0.5, "api_key": KEY}
    helper, user = bot("helper", system_message=system_message, llm_config=entry), proxy()

    def pay(amount: int) -> str:
        return on_pay() or f"Sent\x1b[2J with {KEY}."

    convo.register_function(pay, caller=helper, executor=user, description="Pay a bill.")
    with convo.durable(name):
        user.initiate_chat(helper, message="Pay.", silent=True, max_turns=turns)


def test_a_model_call_is_shown_whole():
    record("job")
    text, step = runs("show", "job", "--step", 3), runs("show", "job", "--step", 3, "--json")
    for expected in (
        LONG,
        "temperature: 0.5",
        "Pay a bill.",
        'Calls pay({"amount": 5})',
        "Paid. TERMINATE",
        "2 out",
        "$0.21",
    ):
        assert expected in text
    assert KEY not in text and "\x1b" not in text
    assert [message["role"] for message in step["messages"]] == ["system", "user", "assistant", "tool"]
    assert (
        step["settings"] == {"model": "scripted", "temperature": 0.5} and step["tools"][0]["function"]["name"] == "pay"
    )
    assert step["replies"][0]["message"]["content"] == "Paid. TERMINATE" and step["cost"] == step["usage"]["cost"] > 0


def test_other_steps_failures_and_numbers_that_are_not_there():
    record("job")
    assert '{"amount": 5}' in (text := runs("show", "job", "--step", 2)) and "output: Sent" in text
    with pytest.raises(ConnectionError), convo.durable("down"):
        convo.step(divmod, 7, 2)
        assistant([ConnectionError("No route.")]).generate_reply([{"content": "Hello?"}])
    assert "gave (3, 1)" in runs("show", "down", "--step", 1)
    assert "Hello?" in (text := runs("show", "down", "--step", 2)) and "ConnectionError: No route." in text
    assert "has no step 9. Choose from 1 to 3." in runs("show", "job", "--step", 9, exit_code=1)


def test_a_call_of_the_first_format_shows_its_excerpts():
    Path(".convo/runs/old").mkdir(parents=True)
    shutil.copy(ROOT / "tests/journal/fixtures/journal-1.jsonl", ".convo/runs/old/journal.jsonl")
    assert "kept no more" in (text := runs("show", "old", "--step", 2)) and "Pay 5, then" in text


def test_cost_and_time_are_totalled_by_agent(monkeypatch):
    now, ahead = time.time, []
    monkeypatch.setattr(time, "time", lambda: now() + sum(ahead))
    record("job", on_pay=lambda: ahead.append(1000))
    run = runs("show", "job", "--json")
    helper, user = run["agents"]
    assert (helper["agent"], helper["steps"], helper["cost"], helper["tokens"]) == (
        "helper",
        2,
        run["cost"],
        run["tokens"],
    )
    assert (user["agent"], user["steps"], user["cost"]) == ("user", 1, 0) and helper["seconds"] < 1000 <= user[
        "seconds"
    ]
    assert runs("show", "job").splitlines()[-3].split() == ["AGENT", "STEPS", "TOKENS", "COST", "SECONDS"]


@pytest.mark.parametrize(
    ("change", "differs_in", "same", "shown"),
    [
        ({"call_id": "another"}, None, 3, "do not part"),
        ({"system_message": "Be brief."}, "request", 0, "+    Be brief."),
        ({"last": "Done. TERMINATE"}, "result", 2, "-    Paid. TERMINATE"),
        ({"turns": 1}, "length", 1, "b: no more steps"),
    ],
)
def test_diff_shows_where_two_runs_part(change, differs_in, same, shown):
    record("a")
    record("b", **change)
    facts = runs("diff", "a", "b", "--json")
    assert (facts["differs_in"], facts["same_steps"]) == (differs_in, same) and shown in runs("diff", "a", "b")
    assert "There is no run 'c'" in runs("diff", "a", "c", exit_code=1)


def test_the_order_in_which_jobs_came_is_no_difference():
    async def job(name, delay):
        await asyncio.sleep(delay)
        convo.step(str.upper, name)

    async def main(*delays):
        await asyncio.gather(*map(job, "xy", delays))

    for name, delays in (("a", (0, 0.01)), ("b", (0.01, 0))):
        with convo.durable(name):
            asyncio.run(main(*delays))
    assert runs("diff", "a", "b", "--json")["differs_in"] is None


def test_fork_takes_edited():
    record("a")
    runs("fork", "a", "--at", 3, "--edited", "b")
    record("b", system_message="Be brief.", last=ConnectionError())
    assert runs("diff", "a", "b", "--json")["differs_in"] is None


def describe(name, url):
    picture = {"type": "image_url", "image_url": {"url": url, "detail": "low"}}
    with convo.durable(name):
        assistant(["A pet."]).generate_reply(
            [{"role": "user", "content": [{"type": "text", "text": "What?"}, picture]}]
        )


def test_pictures_are_named_and_count_as_a_difference():
    for name in ("cat", "dog"):
        describe(name, f"data:image/png;base64,{name * 100}")
    assert '"detail": "low"' in (text := runs("show", "cat", "--step", 1)) and "(300 characters)" in text
    assert runs("diff", "cat", "dog", "--json")["differs_in"] == "request" and "dogdog" in runs("diff", "cat", "dog")


class Customer:
    def __init__(self, name):
        self.name = name

    def bill(self):
        return 10


def test_steps_that_look_alike_are_told_apart():
    for name in ("ann", "bob"):
        with convo.durable(name):
            convo.step(Customer(name).bill)
    assert "receiver>Customer.name" in runs("diff", "ann", "bob")


def test_a_reply_from_a_later_entry_says_so():
    entries = [ScriptedModel([ConnectionError()]).config, ScriptedModel(["Hi."], model="spare").config]
    with convo.durable("job"):
        bot("b", llm_config={"config_list": entries}).generate_reply([{"content": "Hi."}])
    assert "Answered by spare (custom). That is entry 2" in runs("show", "job", "--step", 1)
