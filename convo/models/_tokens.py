"""Counts and cuts text by tokens: with tiktoken if its data is already on disk, and otherwise by estimate."""

import hashlib
import itertools
import os
import re
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from convo.runtime._imports import require

if TYPE_CHECKING:
    from tiktoken import Encoding

DEFAULT_MODEL = "gpt-3.5-turbo-0613"
USUAL_IMAGE_TOKENS = 765  # a square of 1,024 pixels, in high detail

_CHARACTERS_PER_TOKEN = 4
_LONGEST_REMEMBERED_TEXT = 10_000
_USUAL_ENCODING = "cl100k_base"
_DATA_URL = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"
_DATA_DIGESTS = {
    "cl100k_base": "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
    "o200k_base": "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
}

_ESTIMATED_TOKEN = re.compile(
    r"""
    [ _.]? (?: [A-Z]?[a-z]{1,8} | [A-Z]{1,4} )  # a word, or part of a long one
    | [0-9]{1,3}
    | [ ]? [!-/:-@\[-`{-~]{1,3} \n{0,2}         # punctuation
    | [ ]? [\u0370-\u052f]{1,2}                 # Greek and Cyrillic
    | \s{1,16} (?!\S)
    | [ ]? [^\s0-9] | \s                        # any other character, such as a Chinese one
    """,
    re.VERBOSE,
)


def count_text(text: str, model: str = DEFAULT_MODEL) -> int:
    """The number of tokens in `text` for `model`. It is an estimate unless the tokenizer has been downloaded."""
    encoding = _encoding_at_hand(model)
    return len(encoding.encode_ordinary(text) if encoding else _ESTIMATED_TOKEN.findall(text))


def estimate_text(text: str) -> int:
    """The tokens in `text` for a model whose tokenizer is unknown. It is the same on every machine."""
    return _remembered_estimate(text) if len(text) <= _LONGEST_REMEMBERED_TEXT else _estimate(text)


def _estimate(text: str) -> int:
    return max(len(_ESTIMATED_TOKEN.findall(text)), len(text) // _CHARACTERS_PER_TOKEN)


_remembered_estimate = lru_cache(maxsize=1024)(_estimate)  # each request of a chat repeats the one before


def first_tokens(text: str, count: int, model: str = DEFAULT_MODEL) -> str:
    """Return the first `count` tokens of `text`, as `count_text` counts them for `model`."""
    if encoding := _encoding_at_hand(model):
        tokens = encoding.encode_ordinary(text)
        # A token may end inside a character, which is then dropped.
        return text if len(tokens) <= count else encoding.decode(tokens[:count], errors="ignore")
    excess = next(itertools.islice(_ESTIMATED_TOKEN.finditer(text), count, None), None)
    return text[: excess.start()] if excess else text


def download_tokenizer(model: str = DEFAULT_MODEL) -> None:
    """Download a model's tokenizer, unless it is on disk, so that token counts are exact. Needs the `tokens` extra.

    Args:
        model: The model's name. An unknown model gets the cl100k_base tokenizer.
    """
    require("tiktoken", extra="tokens", purpose="Counting tokens exactly").get_encoding(_encoding_name(model))
    _encoding_at_hand.cache_clear()


@lru_cache(maxsize=64)
def _encoding_at_hand(model: str) -> "Encoding | None":
    try:
        from tiktoken import registry
    except ImportError:
        return None
    name = _encoding_name(model)
    return registry.get_encoding(name) if name in registry.ENCODINGS or _is_on_disk(name) else None


def _encoding_name(model: str) -> str:
    from tiktoken.model import encoding_name_for_model

    try:
        name = encoding_name_for_model(model)
    except KeyError:
        return _USUAL_ENCODING
    return "o200k_base" if name == "o200k_harmony" else name  # they differ only in special tokens


def _is_on_disk(name: str) -> bool:
    """tiktoken has no offline mode: it downloads a file that is missing from its cache, or damaged."""
    usual = os.environ.get("DATA_GYM_CACHE_DIR", Path(tempfile.gettempdir(), "data-gym-cache"))
    folder = os.environ.get("TIKTOKEN_CACHE_DIR", usual)
    if not folder or name not in _DATA_DIGESTS:
        return False
    file = Path(folder, hashlib.sha1(_DATA_URL.format(name).encode(), usedforsecurity=False).hexdigest())
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest() == _DATA_DIGESTS[name]
    except OSError:
        return False
