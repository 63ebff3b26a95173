"""What a release left in Redis must open in every later one. Never change a sample: add another.

Each sample holds every key, after three turns of one session. In the first, one has finished, one waits for approval,
and one is queued. In the second, all have finished, and the later two were added to the memory as lines.
"""

import asyncio
import json
from contextlib import closing
from pathlib import Path

import pytest

import convo
from cast import bot, proxy
from convo.journal._redis import RedisStore, Server
from convo.service import _sessions
from convo.service._records import Change, RunRecord, TooManyRunsError, change, session_key
from convo.service._runner import Runner
from convo.service._schemas import InputRequest
from convo.service._teams import Teams
from convo.testing import ScriptedModel

SAMPLE = Path(__file__).with_name("redis-1.json")
SESSION = session_key("ann", "s")


def payers(script, payments):
    """The team that made the sample."""

    def pay(amount: int) -> str:
        payments.append(amount)
        return f"paid {amount}"

    def build(folder):
        user, helper = proxy(), bot("helper", llm_config=script.llm_config)
        convo.register_function(pay, caller=helper, executor=user, description="Pay.", requires_approval=True)
        return user, helper

    return Teams(build, allow_unisolated=True)


@pytest.fixture
def stores(request, redis_url, redis_server):
    from convo.service._cluster._records import RedisRecords

    for command in json.loads(getattr(request, "param", SAMPLE).read_text()):
        redis_server.client().execute_command(*command)
    with closing(Server(redis_url)) as server, closing(RedisRecords(server)) as records:
        yield records, RedisStore(server)


def test_the_stored_records_and_their_indexes_open(stores):
    records, journals = stores

    async def check():
        assert await records.join() == "b432545c53e0"
        for session in (None, SESSION):
            runs = await records.owned_by("ann", session=session, before=None, limit=9)
            assert [run.state.status for run in runs] == ["queued", "waiting", "finished"]
            assert await records.unfinished(session) == ["run_2", "run_3"]
        assert runs[2].state.result.response == "Hello." and "pay" in runs[1].state.question.model_dump_json()
        events = [json.loads(event.data) for event in await records.events("run_1", 0)]
        assert [each["content"] for each in events if each["type"] == "message"] == ["Hi.", "Hello. TERMINATE"]
        again = RunRecord(owner="ann", session_id="s", task="Hi.")
        assert await records.add(again, idempotency_key="k", most_active=1) == runs[2]
        with pytest.raises(TooManyRunsError):
            await records.add(again, idempotency_key=None, most_active=1)

    asyncio.run(check())
    assert journals.names() == ["run_1", "run_2"]


def test_the_waiting_run_replays_and_the_session_goes_on(stores):
    records, journals = stores
    model, payments = ScriptedModel(["Paid. TERMINATE", "Bye. TERMINATE"]), []
    runner = Runner(records, journals, payers(model, payments))

    async def go_on():
        waiting = await records.get("run_2")
        answer = InputRequest(text="yes", step=waiting.state.question.step)
        await change(records, waiting, lambda state: Change({"status": "queued", "answer": answer}))
        return [await runner.advance(run_id) for run_id in ("run_2", "run_3")]

    assert asyncio.run(go_on()) == ["finished", "finished"]
    assert payments == [5]  # the script has no call in it: that came from the journal
    said = [message["content"] for message in model.requests[-1]["messages"][1:] if message["content"]]
    assert said == ["Hi.", "Hello. TERMINATE", "Pay.", "paid 5", "Paid. TERMINATE", "Thanks."]


@pytest.mark.parametrize("stores", [SAMPLE.with_name("redis-2.json")], indirect=True)
def test_a_session_of_the_second_format_goes_on(stores):
    (records, journals), model = stores, ScriptedModel(["Bye. TERMINATE"])

    async def go_on():
        await records.join()
        run = RunRecord(owner="ann", session_id="s", task="Four.")
        await records.add(run, idempotency_key=None, most_active=1)
        return await Runner(records, journals, payers(model, [])).advance(run.id)

    assert asyncio.run(go_on()) == "finished"
    said = [message["content"] for message in model.requests[0]["messages"][1::2]]
    assert said == ["One, the longest of the three tasks.", "Two.", "Three.", "Four."]


def test_joining_shuts_out_releases_that_cannot_read_the_present_format(stores, redis_server):
    asyncio.run(stores[0].join())
    assert redis_server.client().hget("convo:cluster", "version") == b"2"


def test_a_stored_session_is_listed_and_erased_to_its_last_key(stores, redis_server):
    records, journals = stores

    async def erase():
        [listed] = [each async for each in _sessions.sessions_of(records, "ann", "hello", None)]
        assert (listed.id, listed.title, listed.status, listed.runs) == ("s", "Hi.", "waiting", 3)
        assert [run.id async for run in records.last_runs()] == ["run_3"]
        assert not await records.erase(SESSION, ["run_1", "run_2"])
        runs = await records.owned_by("ann", session=SESSION, before=None, limit=9)
        ended = [await change(records, run, lambda state: Change({"status": "cancelled"})) for run in runs]
        assert await _sessions.erase(records, journals, Teams(print), SESSION, ended)

    asyncio.run(erase())
    assert redis_server.client().keys() == [b"convo:cluster"]
