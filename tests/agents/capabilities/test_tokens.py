import base64
import hashlib
import sys

import pytest
import tiktoken
from hypothesis import given, settings
from hypothesis import strategies as st
from tiktoken_ext import openai_public

import convo
from convo import token_count_utils as tokens
from convo.models import _tokens

BYTES_ONLY = b"\n".join(base64.b64encode(bytes([n])) + b" %d" % n for n in range(256))


@pytest.fixture
def cache_file(tmp_path, monkeypatch):
    """Swaps cl100k_base for a tokenizer with a token for each byte, and gives the place for its data."""
    url, digest = _tokens._DATA_URL.format("cl100k_base"), hashlib.sha256(BYTES_ONLY).hexdigest()

    def construct():
        ranks = tiktoken.load.load_tiktoken_bpe(url, digest)
        return {"name": "bytes", "pat_str": r"(?s).", "mergeable_ranks": ranks, "special_tokens": {"<|end|>": 256}}

    monkeypatch.setattr("tiktoken.registry.ENCODING_CONSTRUCTORS", {"cl100k_base": construct})
    monkeypatch.setitem(_tokens._DATA_DIGESTS, "cl100k_base", digest)
    return tmp_path / hashlib.sha1(url.encode()).hexdigest()


def test_data_on_disk_gives_exact_counts(cache_file):
    cache_file.write_bytes(BYTES_ONLY)
    assert tokens.count_token("hello <|end|>") == 13
    assert _tokens.first_tokens("你好", 4) == "你"


@pytest.mark.parametrize("data", [None, b"damaged"])
def test_missing_or_damaged_data_is_not_downloaded(cache_file, data):
    if data:
        cache_file.write_bytes(data)
    assert tokens.count_token("hello world") == 2


def test_download_when_asked(cache_file, monkeypatch):
    assert tokens.count_token("hello") == 1
    monkeypatch.setattr("tiktoken.load.read_file", lambda url: BYTES_ONLY)
    tokens.download_tokenizer()
    assert tokens.count_token("hello") == 5
    assert cache_file.exists()


@pytest.mark.parametrize("name", _tokens._DATA_DIGESTS)
def test_we_look_for_the_file_that_tiktoken_wants(name, monkeypatch):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda url, expected_hash: (url, expected_hash))
    wanted = getattr(openai_public, name)()["mergeable_ranks"]
    assert wanted == (_tokens._DATA_URL.format(name), _tokens._DATA_DIGESTS[name])


def test_without_tiktoken(monkeypatch):
    monkeypatch.setitem(sys.modules, "tiktoken", None)
    assert tokens.count_token("How are you doing?", "any-model") == 5
    assert tokens.count_token("今天天气很好。") == 7
    with pytest.raises(convo.MissingExtraError, match="tokens"):
        tokens.download_tokenizer()


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.sampled_from("aB1 \n\t_.,你я") | st.characters()), st.integers(0, 20))
def test_a_cut_is_a_prefix_within_the_count(text, count):
    cut = _tokens.first_tokens(text, count)
    assert text.startswith(cut)
    assert _tokens.count_text(cut) <= count
    assert (cut == text) == (_tokens.count_text(text) <= count)


def test_messages_and_images():
    assert tokens.count_token([{"role": "user", "content": "hello"}]) == 8
    assert tokens.count_token({"role": "user", "content": "hello", "name": "a"}) == 10
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 99_999}}
    assert tokens.count_token([{"role": "user", "content": [image]}]) == 7 + 765
    for bad in (3, ["text"]):
        with pytest.raises(ValueError, match="a list of messages"):
            tokens.count_token(bad)


def test_functions_and_tools():
    parameters = {"properties": {"a": {"type": "string", "description": "the a", "enum": ["x", "y"]}}}
    function = {"name": "f", "description": "does it", "parameters": parameters}
    assert tokens.num_tokens_from_functions([function]) == 37
    assert tokens.num_tokens_from_functions([{"type": "function", "function": function}]) == 37


def test_context_windows():
    windows = {"gpt4": 8192, "gpt35-turbo": 16385, "gpt-4-32k": 32768, "gpt-4o": 128000}
    assert {model: tokens.get_max_token_limit(model) for model in windows} == windows
    assert (tokens.token_left("hello"), tokens.percentile_used("hello")) == (4095, 1 / 4096)
    with pytest.raises(KeyError, match="homemade"):
        tokens.get_max_token_limit("homemade")
