import pytest

from cluster_servers import RedisServer, TemporalServer
from convo.journal._redis import Server


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    redis_server.client().flushall()
    return redis_server.url


@pytest.fixture
def lost_replies(monkeypatch):
    """Every script runs twice, as when Redis's first reply is lost."""
    run = Server.run

    async def twice(*arguments):
        await run(*arguments)
        return await run(*arguments)

    monkeypatch.setattr(Server, "run", twice)


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    with TemporalServer(tmp_path_factory.mktemp("temporal")) as server:
        yield server
