"""What the journal needs from a store, on files and on Redis; then what only a shared store can suffer."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cast import KEY, assistant, proxy
from cluster_servers import PASSWORD, RedisServer, free_ports, until
from convo import register_event_callback, register_function
from convo.journal import InDoubtError, JournalError, RunBusyError, _manage
from convo.journal._durable import open_run, running
from convo.journal._redis import LeaseLostError, Leases, RedisStore, Server, StoreUnavailableError
from convo.journal._store import FileStore
from convo.runtime._drive import run_sync
from convo.runtime._errors import ConfigError
from convo.runtime._secrets import remember_secret
from convo.testing import tool_call

FIRST = {"type": "run", "version": 1}
FILE, LIST = Path(".convo/runs/job/journal.jsonl"), "convo:journal:job"


class Crash(BaseException):
    pass


@pytest.fixture(params=["files", "redis"])
def store(request):
    """With `lines()` and `replace(lines)`, which reach behind it."""
    if request.param == "files":
        store = FileStore()
        store.lines = lambda: FILE.read_bytes().splitlines(keepends=True)
        store.replace = lambda lines: FILE.write_bytes(b"".join(lines))
    else:
        store = RedisStore(Server(request.getfixturevalue("redis_url")))
        client = request.getfixturevalue("redis_server").client()
        store.lines = lambda: client.lrange(LIST, 0, -1)
        store.replace = lambda lines: client.pipeline().delete(LIST).rpush(LIST, *lines).execute()
    return store


def note(text):
    return {"type": "note", "text": text}


def write(store, *records, name="job"):
    log = store.open(name)
    for record in records:
        log.append(record)
    run_sync(log.sync())
    log.close()


def paying(drive, pay, replies=None, **options):
    helper, user = assistant(replies or [tool_call("pay"), "Paid. TERMINATE"]), proxy()

    def tool() -> str:
        return pay()

    register_function(tool, caller=helper, executor=user, name="pay", description="Pay.", **options)
    return drive(user).initiate_chat(helper, message="Pay.")


def test_records_come_back_in_order_across_writers(store):
    assert store.read("job") is None and store.names() == [] and not store.has("job")
    write(store, FIRST, note("a\nb 你好 \ud800"))
    assert store.has("job") and store.has() and not store.has("job", "other")
    write(store, note("c"))
    write(store, FIRST, name="a b.c")
    log = store.open("job")
    assert log.records == store.read("job") == [FIRST, note("a\nb 你好 \ud800"), note("c")]
    assert store.names() == ["a b.c", "job"]
    log.close()


def test_closing_keeps_what_was_not_synced(store):
    log = store.open("job")
    log.append(FIRST)
    log.close()
    assert store.read("job") == [FIRST]


def test_a_run_has_one_writer(store):
    write(store, FIRST)
    log = store.open("job")
    assert store.is_open("job")
    for attempt in (store.open, store.delete):
        with pytest.raises(RunBusyError):
            attempt("job")
    log.close()
    assert not store.is_open("job")
    store.delete("job")
    assert store.read("job") is None and store.names() == []


def test_syncs_from_many_threads_keep_each_record_once(store):
    records, log = [FIRST, *map(note, range(300))], store.open("job")
    with ThreadPoolExecutor(8) as pool:
        for synced in [log.append(record) or pool.submit(run_sync, log.sync()) for record in records]:
            synced.result()
    assert store.read("job") == records
    log.close()


@pytest.mark.parametrize("name", ["", "../job", "a:b", "*", "x" * 201])
def test_bad_names_are_refused(store, name):
    for attempt in (store.open, store.read, store.is_open, store.delete):
        with pytest.raises(ConfigError, match="cannot name a run"):
            attempt(name)


def test_a_lost_line_shows_and_leaves_the_run_free(store):
    write(store, FIRST, note("a"), note("b"))
    store.replace(store.lines()[::2])
    for attempt in (store.read, store.open):
        with pytest.raises(JournalError, match="damaged at line 2") as raised:
            attempt("job")
        assert PASSWORD not in str(raised.value)
    assert not store.is_open("job") and len(store.lines()) == 2


def test_a_newer_format_is_refused(store):
    write(store, FIRST | {"version": 99})
    with pytest.raises(JournalError, match="Upgrade convo"):
        store.open("job")


def test_keys_are_not_stored(store):
    remember_secret(KEY)
    write(store, FIRST, note(f"it is {KEY}"))
    assert b"it is [key hidden]" in store.lines()[1]


def test_a_crash_in_a_tool_is_in_doubt_until_answered_and_then_replays(store, drive):
    payments = []

    def pay():
        payments.append(1)
        if len(payments) == 1:
            raise Crash
        return "done"

    for outcome in (Crash, InDoubtError):
        with pytest.raises(outcome), running(open_run("job", store)):
            paying(drive, pay)
    _manage.answer(store, "job", "retry")
    for _ in range(2):
        with running(open_run("job", store)):
            assert paying(drive, pay, ["Paid. TERMINATE"]).summary == "Paid. "
    assert len(payments) == 2


def test_both_stores_hold_the_same_bytes(redis_url, redis_server):
    for store in (FileStore(), RedisStore(Server(redis_url))):
        write(store, FIRST, note("你好"))
    assert b"".join(redis_server.client().lrange(LIST, 0, -1)) == FILE.read_bytes()


@pytest.fixture
def sleepy(redis_url, monkeypatch):
    """A store that, like a frozen process, does not renew its leases."""
    monkeypatch.setattr(Leases, "_renew", lambda self: None)
    return RedisStore(Server(redis_url), lease_seconds=0.5)


def test_a_writer_that_was_replaced_writes_nothing_and_frees_nothing(sleepy, redis_url):
    old, other = sleepy.open("job"), RedisStore(Server(redis_url))
    old.append(FIRST)
    run_sync(old.sync())
    until(lambda: not other.is_open("job"))
    new = other.open("job")
    old.append(note("late"))
    with pytest.raises(LeaseLostError):
        run_sync(old.sync())
    old.close()
    assert other.is_open("job")
    new.close()
    with pytest.raises(LeaseLostError):
        run_sync(old.sync())
    assert other.read("job") == [FIRST]


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_writer_whose_lease_lapsed_begins_no_tool(sleepy, drive, idempotent):
    def freeze(agent, name, **details):
        if name == "message_sent" and details["message"].get("tool_calls"):  # after the last sync before the tool
            until(lambda: not sleepy.is_open("job"))

    payments, stop = [], register_event_callback(freeze, include_text=True)
    with pytest.raises(LeaseLostError), running(open_run("job", sleepy)):
        paying(drive, lambda: payments.append(1), idempotent=idempotent)
    stop()
    assert payments == [] and any(record["type"] == "finished" for record in sleepy.read("job"))


def test_a_late_result_is_kept_if_nobody_took_over(sleepy):
    log = sleepy.open("job")
    until(lambda: not sleepy.is_open("job"))
    log.append(FIRST)
    run_sync(log.sync())
    assert sleepy.read("job") == [FIRST]


def test_a_lease_outlasts_a_long_step(redis_url):
    store = RedisStore(Server(redis_url), lease_seconds=1.5)
    log = store.open("job")
    time.sleep(2)
    assert store.is_open("job")
    log.close()


def test_lines_sent_again_after_a_lost_reply_are_kept_once(redis_url, lost_replies):
    store = RedisStore(Server(redis_url))
    write(store, FIRST, note("a"))
    assert store.read("job") == [FIRST, note("a")]


def test_lines_that_redis_lost_stop_the_writer(redis_url, redis_server):
    log = RedisStore(Server(redis_url)).open("job")
    log.append(FIRST)
    run_sync(log.sync())
    redis_server.client().rpop(LIST)
    log.append(note("a"))
    with pytest.raises(JournalError, match="appendfsync always"):
        run_sync(log.sync())
    log.close()


def test_append_needs_no_server_and_a_run_outlives_a_restart_of_redis(tmp_path):
    with RedisServer(tmp_path) as redis:
        store = RedisStore(Server(redis.url))
        log = store.open("job")
        log.append(FIRST)
        run_sync(log.sync())
        redis.kill()
        log.append(note("a"))
        with pytest.raises(StoreUnavailableError):
            run_sync(log.sync())
        redis.start()
        run_sync(log.sync())
        log.close()
        assert store.read("job") == [FIRST, note("a")]


def test_errors_name_the_server_and_never_the_password(redis_server):
    for port, problem in ((free_ports(1)[0], "refused"), (redis_server.port, "password is missing or wrong")):
        with pytest.raises(StoreUnavailableError, match=f"Redis at 127.0.0.1:{port}: .*{problem}") as raised:
            RedisStore(Server(f"redis://:swordfish@127.0.0.1:{port}")).names()
        assert "swordfish" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    ["swordfish@127.0.0.1", "redis://:sword/fish@127.0.0.1", "redis://:swordfish", "redis://127.0.0.1?swordfish=1"],
)
def test_a_malformed_url_is_not_quoted(url):
    with pytest.raises(ConfigError, match="not a Redis URL") as raised:
        Server(url)
    assert "fish" not in str(raised.value)
