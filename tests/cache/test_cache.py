import json
import shutil
import socket
import subprocess
import time
from pathlib import Path

import diskcache
import pytest

import convo
from cast import KEY, bot, proxy
from convo.cache import Cache, InMemoryCache
from model_server import Fault
from needs import needs


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    needs("Redis", None if shutil.which("redis-server") else "install redis-server")
    path = tmp_path_factory.mktemp("redis") / "s"
    arguments = ["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as server:
        while not path.exists() and server.poll() is None:
            time.sleep(0.01)
        yield f"unix://{path}"
        server.terminate()


@pytest.fixture(params=["memory", "disk", "redis"])
def cache(request):
    if request.param == "redis":
        opened = Cache.redis(request.node.name, request.getfixturevalue("redis_url"))
    else:
        opened = Cache.disk() if request.param == "disk" else InMemoryCache()
    with opened:
        yield opened


def chat(drive, server, cache, **settings):
    helper = bot("helper", llm_config=server.config(**settings))
    return drive(proxy()).initiate_chat(helper, message="Hi.", max_turns=1, cache=cache).summary


def test_a_hit_needs_the_same_request_and_shows_in_the_events(drive, serve, cache, events):
    server = serve(["one", "two"])
    replies = [chat(drive, server, cache), chat(drive, server, cache, stream=True), chat(drive, server, cache, seed=1)]
    assert replies == ["one", "one", "two"]
    assert [details["cached"] for name, details in events if name == "model_call_finished"] == [False, True, False]


def test_errors_and_replies_that_quote_a_key_are_not_stored(drive, serve, cache):
    server = serve([Fault(400), f"Your key is {KEY}", "clean"])
    with pytest.raises(convo.ModelError):
        chat(drive, server, cache, api_key=KEY)
    assert [chat(drive, server, cache, api_key=KEY)[:5] for _ in range(3)] == ["Your ", "clean", "clean"]


def test_nothing_is_cached_unasked(drive, serve):
    server = serve(["one", "two"])
    assert [chat(drive, server, None), chat(drive, server, None)] == ["one", "two"] and not Path(".cache").exists()


class Bomb:
    def __reduce__(self):
        return Path.touch, (Path("exploded").absolute(),)


@pytest.mark.parametrize("planted", [Bomb(), json.dumps({"version": 2, "value": 1}), "{", b"x" * 100_000], ids=type)
def test_a_pickle_a_later_format_or_damage_is_a_miss(planted):
    with diskcache.Cache(".cache/42/convo") as raw:
        raw.set("key", planted)
    with Cache.disk() as cache:
        assert cache.get("key", "miss") == "miss" and not Path("exploded").exists()


def test_a_damaged_database_is_rebuilt():
    with Cache.disk() as cache:
        cache.set("key", 1)
    Path(".cache/42/convo/cache.db").write_bytes(b"damage" * 1000)
    with Cache.disk() as cache:
        assert cache.get("key") is None
        cache.set("key", [2])
        assert cache.get("key") == [2]
        with pytest.raises(TypeError, match="JSON"):
            cache.set("key", object())


def test_a_cache_that_is_out_of_reach_does_not_stop_a_chat(drive, serve, caplog):
    Path("file").touch()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        caches = (
            Cache.disk(cache_path_root="file"),
            Cache.redis(redis_url=f"redis://127.0.0.1:{closed.getsockname()[1]}"),
        )
        assert [chat(drive, serve(["fine"]), cache) for cache in caches] == ["fine", "fine"]
    assert caplog.text.count("Going on without") == 2
