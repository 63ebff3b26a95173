import pytest

from convo.models import _fallback


@pytest.fixture
def waits(monkeypatch):
    """The waits that were asked for, none of which is spent."""
    asked = []

    async def sleep(seconds):
        asked.append(seconds)

    monkeypatch.setattr(_fallback, "sleep", sleep)
    return asked
