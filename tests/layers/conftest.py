import asyncio

import pytest


@pytest.fixture
def call(drive):
    """`call(agent, ...)` is `agent(...)`, or its async form."""
    return lambda agent, *args, **kw: asyncio.run(agent.acall(*args, **kw)) if drive.is_async else agent(*args, **kw)


@pytest.fixture
def chat(drive):
    return lambda agent, *args, **kw: (
        asyncio.run(agent.achat(*args, **kw)) if drive.is_async else agent.chat(*args, **kw)
    )


@pytest.fixture
def stream(drive):
    async def gathered(messages):
        return [each async for each in messages]

    return lambda agent, text: (
        asyncio.run(gathered(agent.astream(text))) if drive.is_async else list(agent.stream(text))
    )
