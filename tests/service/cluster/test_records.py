"""What the service needs from a records store, on SQLite and on Redis; then what only Redis has."""

import asyncio
from contextlib import closing

import pytest

from cluster_servers import until
from convo.journal._redis import LeaseLostError, Leases, RedisStore, Server, StoreUnavailableError
from convo.runtime._errors import ConfigError
from convo.service._records import Change, RunRecord, TooManyRunsError, change
from convo.service._sqlite import open_records

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def redis_records(url, lease=None):
    from convo.service._cluster._records import RedisRecords

    return RedisRecords(Server(url), lease)


@pytest.fixture(params=["sqlite", "redis"])
def records(request, tmp_path):
    on_redis = request.param == "redis"
    with closing(redis_records(request.getfixturevalue("redis_url"))) if on_redis else open_records(tmp_path) as opened:
        yield opened


async def add(records, owner="ann", session="s", key=None, most=99):
    run = RunRecord(owner=owner, session_id=session, task="Add 你好.")
    return await records.add(run, idempotency_key=key, most_active=most)


async def put(records, run, *events, memory=None, **fields):
    return await change(records, run, lambda state: Change(fields, events, memory))


async def test_a_key_gives_its_owner_one_run(records):
    runs = await asyncio.gather(*(add(records, key="k", most=1) for _ in range(8)))
    assert runs == [await records.get(runs[0].id)] * 8
    others = [await add(records, "bob", key="k"), await add(records, key=""), await add(records)]
    assert len({run.id for run in (*runs, *others)}) == 4
    assert await records.get("run_none") is None


async def test_only_queued_and_running_runs_count_towards_the_limit(records):
    outcomes = await asyncio.gather(*(add(records, most=2) for _ in range(6)), return_exceptions=True)
    first, second = (run for run in outcomes if not isinstance(run, TooManyRunsError))
    await put(records, first, status="waiting")
    await put(records, second, status="running")
    await add(records, most=2)
    with pytest.raises(TooManyRunsError):
        await add(records, most=2)


async def test_runs_are_listed_for_their_owner_newest_first(records):
    a, b, theirs, c = [await add(records, *where) for where in (("ann", "s"), ("ann", "t"), ("bob", "s"), ("ann", "s"))]

    async def listed(session=None, before=None, limit=9):
        return await records.owned_by("ann", session=session, before=before, limit=limit)

    assert await listed() == [c, b, a] and await listed(limit=1) == [c] and await listed(before=c.id) == [b, a]
    assert await listed(session=a.session) == [c, a]
    assert await listed(session=theirs.session) == await listed(before="run_none") == []
    await put(records, a, status="finished")
    await put(records, b, status="waiting")
    assert await records.unfinished() == [b.id, theirs.id, c.id] and await records.unfinished(a.session) == [c.id]


async def test_a_stale_save_changes_nothing(records):
    run = await add(records)
    saved = await put(records, run, "1", memory="kept")
    assert not await records.save(saved, ["2"], "stale")
    assert await records.get(run.id) == saved and await records.memory(run.session) == "kept"
    assert await records.events(run.id, 0) == [(1, "1")] and await records.memory("other") is None


async def test_a_memory_is_added_to_or_replaced(records):
    run = await add(records)
    for given, stored in [("a", "a"), ("\nb", "a\nb"), (None, "a\nb"), ("\nc", "a\nb\nc"), ("d", "d")]:
        run = await put(records, run, memory=given)
        assert await records.memory(run.session) == stored


async def test_events_are_numbered_and_can_be_waited_for(records):
    run = await put(records, await add(records), *map(str, range(1, 10_001)))
    assert (await records.events(run.id, 9_998)) == [(9_999, "9999"), (10_000, "10000")]
    assert await records.events(run.id, 10_000, wait=0.05) == []
    waiting = asyncio.gather(*(records.events(run.id, 10_000, wait=60) for _ in range(50)))
    await asyncio.sleep(0.1)
    await put(records, run, "more")
    assert await waiting == [[(10_001, "more")]] * 50


async def test_news_from_another_machine_ends_a_wait(redis_url, redis_server, monkeypatch):
    monkeypatch.setattr("convo.service._cluster._records._LOOK_AGAIN_SECONDS", 999)
    with closing(redis_records(redis_url)) as here:
        run = await add(here)
        waiting = asyncio.create_task(here.events(run.id, 0, wait=999))
        await asyncio.to_thread(until, redis_server.client().pubsub_channels)
        await put(redis_records(redis_url), run, "1")
        assert await asyncio.wait_for(waiting, 30) == [(1, "1")]


async def test_a_worker_that_was_replaced_cannot_save_even_the_latest_revision(redis_url, monkeypatch):
    monkeypatch.setattr(Leases, "_renew", lambda self: None)
    journals, run = RedisStore(Server(redis_url), lease_seconds=0.1), await add(redis_records(redis_url))
    fenced = redis_records(redis_url, await journals.acquire(run.id))
    run = await put(fenced, run, "1", status="running")
    until(lambda: not journals.is_open(run.id))
    await journals.acquire(run.id)
    with pytest.raises(LeaseLostError):
        await put(fenced, run, "2", status="failed")
    assert await fenced.get(run.id) == run and await fenced.events(run.id, 0) == [(1, "1")]


async def test_a_write_sent_again_after_a_lost_reply_counts_once(redis_url, lost_replies):
    records = redis_records(redis_url)
    run = await put(records, await add(records, most=1), "1", memory="\nonce")
    assert await records.memory(run.session) == "\nonce"
    assert run.state.revision == 1 and await records.events(run.id, 0) == [(1, "1")]


async def test_runs_share_a_round_trip_and_fail_alone(redis_url, monkeypatch):
    trips, send = [], Server._send
    monkeypatch.setattr(Server, "_send", lambda self, commands: trips.append(len(commands)) or send(self, commands))
    records, journals = redis_records(redis_url), RedisStore(Server(redis_url))
    runs = [await put(records, await add(records), "1") for _ in range(20)]
    logs = [journals.open(run.id) for run in runs]
    await logs[0].sync()  # so that Redis knows the script
    trips.clear()
    await asyncio.gather(*(log.sync() for log in logs))
    bad = [records.get("\ud800"), records._server.command("HGET", f"convo:events:{runs[0].id}", "x")]
    outcomes = await asyncio.gather(*bad, *(put(records, run, "2") for run in runs), return_exceptions=True)
    assert list(map(type, outcomes)) == [UnicodeEncodeError, StoreUnavailableError, *[RunRecord] * 20]
    assert trips == [20, 21]
    for log in logs:
        log.close()


async def test_the_sweep_finds_only_runs_that_can_go_forward(redis_url):
    records = redis_records(redis_url)
    queued, waiting, _behind_it, cancelled, finished, held = [await add(records, session=name) for name in "abbcde"]
    lease = await RedisStore(Server(redis_url)).acquire(held.id)
    await put(records, waiting, status="waiting")
    await put(records, cancelled, status="waiting", cancel_requested=True)
    await put(records, finished, status="finished", cancel_requested=True)
    assert await records.overdue(3600) == []
    assert set(await records.overdue(0)) == {queued.id, cancelled.id}
    await lease.release()
    assert held.id in await records.overdue(0)


async def test_a_newer_format_is_refused(redis_url, redis_server):
    assert await redis_records(redis_url).join() == await redis_records(redis_url).join()
    redis_server.client().hset("convo:cluster", "version", 99)
    with pytest.raises(ConfigError, match="Upgrade convo"):
        await redis_records(redis_url).join()
