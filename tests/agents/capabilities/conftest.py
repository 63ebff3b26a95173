import pytest

from convo.models import _tokens


@pytest.fixture(autouse=True)
def no_tokenizer(tmp_path, monkeypatch):
    """Counts are estimates whatever the developer has on disk, and a download fails the test."""
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("tiktoken.registry.ENCODINGS", {})
    monkeypatch.setattr("tiktoken.load.read_file", lambda url: pytest.fail(f"tried to download {url}"))
    _tokens._encoding_at_hand.cache_clear()
    yield
    _tokens._encoding_at_hand.cache_clear()
