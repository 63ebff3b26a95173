"""Looks model calls up in a cache, and stores them there."""

import hashlib
import json
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from convo.cache import Cache
from convo.models._entry import Entry
from convo.models._structured import schema_class
from convo.runtime._drive import blocking
from convo.runtime._effects import Completion
from convo.runtime._messages import MessageDict, copy_plain
from convo.runtime._secrets import redact
from convo.runtime._usage import Usage


def cache_for(entry: Entry, given: Any) -> Any:
    if (cache := entry.cache if given is None else given) is not None:
        return cache
    return None if entry.cache_seed is None else _seeded(entry.cache_seed, Path.cwd())


def request_digest(entry: Entry, messages: list[MessageDict]) -> str:
    """Stands for everything that shapes the reply. As in AutoGen, that leaves out the server's address and key."""
    request = {"model": entry.model, "client": entry.model_client_cls, "deployment": entry.azure_deployment}
    text = json.dumps([request, entry.request_options(), messages], sort_keys=True, default=_describe)
    return hashlib.sha256(text.encode()).hexdigest()


async def look_up(cache: Any, key: str, index: int) -> Completion | None:
    stored = copy_plain(await blocking(partial(cache.get, key, None)))
    try:
        intact = stored["usage"].keys() == Usage.__required_keys__ and "content" in first_message(stored)
        usage: Usage = stored["usage"] | {"cached": True}
        completion = Completion(response=stored["response"], provider=stored["provider"], entry=index, usage=usage)
    except (LookupError, TypeError, AttributeError):
        return None
    return completion if intact else None


async def store(cache: Any, key: str, completion: Completion) -> None:
    text = json.dumps(completion, default=str)
    if redact(text) == text:
        await blocking(partial(cache.set, key, json.loads(text)))


def first_message(completion: Completion) -> MessageDict:
    message: MessageDict = completion["response"]["choices"][0]["message"]
    return message


@lru_cache(maxsize=32)
def _seeded(seed: int | str, folder: Path) -> Cache:
    return Cache.disk(seed, folder / ".cache")


def _describe(value: object) -> object:
    kind = schema_class(value)
    return kind.model_json_schema() if kind else repr(value)
