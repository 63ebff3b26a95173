"""One model call: the check of `response_format`, the gate, the cache, and the account of what it cost."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from convo.cache import Cache
from convo.io._transcript import LiveReply
from convo.models._entry import Entry
from convo.models._fallback import Request, Route, complete_with_fallback
from convo.models._prices import own_price, reported_cost, warn_unpriced
from convo.models._provider import Answer
from convo.models._structured import bare_json, schema_class, schema_problems
from convo.runtime._chat import Ledger, Usage, charge, current_chat
from convo.runtime._drive import run_blocking
from convo.runtime._effects import Completion, ModelCall
from convo.runtime._errors import ModelError
from convo.runtime._events import ReasoningDelta, TokenDelta, anyone_listening, emit
from convo.runtime._gate import perform, prompt_edition
from convo.runtime._messages import MessageDict, copy_plain, has_calls
from convo.runtime._secrets import redact


class Call:
    """One request to a config list. Build it, then await `complete_to_schema` once.

    Args:
        routes: The entries to try, in order.
        messages: The request.
        ledger: Where the usage is added.
        agent: The agent that events and the journal name, or None.
        cache: The cache to use. If None, the current chat's, or else each entry's own.
        live: Prints the reply as it is streamed.
    """

    def __init__(
        self,
        routes: Sequence[Route],
        messages: list[MessageDict],
        ledger: Ledger,
        *,
        agent: Any,
        cache: Any,
        live: LiveReply | None,
    ) -> None:
        if cache is None and (chat := current_chat()):
            cache = chat.cache
        self._routes = routes
        self._cache = cache
        self._ledger = ledger
        self._live = live
        self._streamed = _StreamedText(agent, live)
        self._request = Request(messages, agent, self._streamed)
        self.client_response: Any = None  # what a custom client returned, unless the reply came from elsewhere

    async def complete_to_schema(self) -> Completion:
        """Return the reply. If it does not fit `response_format`, ask again up to `response_format_retries` times."""
        request, attempts = self._request, 0
        try:
            while True:
                completion = await self._pass_gate_and_charge(request)
                if not (problems := self._schema_problems(completion)):
                    return completion
                provider = self._route_of(completion).provider
                if refusal := _refusal_in(completion):
                    raise ModelError(f"{provider.label} refused to answer: {refusal} Reword the request.")
                choice = first_choice(completion)
                if choice.get("finish_reason") == "content_filter" and prompt_edition() >= 3:  # older runs asked again
                    reason = choice.get("native_finish_reason") or "it gave no reason"
                    raise ModelError(f"A content filter stopped {provider.label} ({reason}). Reword the request.")
                entry = provider.entry
                if (attempts := attempts + 1) > entry.response_format_retries:
                    raise ModelError(
                        f"{entry.model} gave no reply that fits response_format in {attempts} tries: {problems}. "
                        "Simplify the schema, raise max_tokens or response_format_retries, or use a stronger model."
                    )
                correction = f"That does not fit the schema: {problems}. Reply again, with only the corrected JSON."
                exchange = [_first_message(completion), {"role": "user", "content": correction}]
                request = replace(request, messages=request.messages + exchange)
        finally:
            if self._live:
                self._live.finish()

    async def _pass_gate_and_charge(self, request: Request) -> Completion:
        first = self._routes[0].provider
        effect = ModelCall(
            request.agent,
            first.entry.model,
            first.name,
            request.messages,
            first.entry.request_options,
            partial(request.attempts_at, self._routes),
        )
        completion = await perform(effect, partial(self._complete_with_cache, request))
        self._ledger.add(completion["usage"])
        charge(completion["usage"])
        return completion

    async def _complete_with_cache(self, request: Request) -> Completion:
        cache_slots = {}
        for route in self._routes:
            if (cache := _cache_for(route.provider.entry, self._cache)) is not None:
                cache_slots[route.index] = cache, _cache_key(route.provider.entry, request.messages)
                if hit := await _read_cache(*cache_slots[route.index], route.index):
                    self._streamed.report_reasoning(hit)
                    return hit
        route, answer = await complete_with_fallback(self._routes, request)
        self.client_response = answer.client_response
        completion = _priced_completion(route, answer)
        self._streamed.report_reasoning(completion)
        _warn_if_cut_short(completion, route.provider.label)
        if route.index in cache_slots and _is_an_answer(completion) and not self._schema_problems(completion):
            await _write_cache(*cache_slots[route.index], completion)
        return completion

    def _schema_problems(self, completion: Completion) -> str | None:
        if (schema := schema_class(self._route_of(completion).provider.entry.response_format)) is None:
            return None
        message = _first_message(completion)
        return None if has_calls(message) else schema_problems(schema, message["content"] or "")

    def _route_of(self, completion: Completion) -> Route:
        for route in self._routes:
            if route.index == completion["entry"]:
                return route
        return self._routes[0]


class _StreamedText:
    """A `TextSink` that passes streamed text to the transcript and to event listeners."""

    def __init__(self, agent: Any, live: LiveReply | None) -> None:
        self._agent = agent
        self._live = live
        self._has_reasoned = False

    def write(self, text: str) -> None:
        if self._live:
            self._live.write(text)
        if anyone_listening():
            emit(TokenDelta(agent=self._agent, text=text))

    def write_reasoning(self, text: str) -> None:
        self._has_reasoned = True
        if anyone_listening():
            emit(ReasoningDelta(agent=self._agent, text=text))

    def abandon(self) -> None:
        self._has_reasoned = False
        if self._live:
            self._live.abandon()

    def report_reasoning(self, completion: Completion) -> None:
        """Give the reasoning of a finished reply as one event, unless it was streamed."""
        if not self._has_reasoned and (reasoning := first_choice(completion).get("reasoning")):
            self.write_reasoning(reasoning)
        self._has_reasoned = False


def _refusal_in(completion: Completion) -> str | None:
    """The words with which the model declined, if it did."""
    refusal = _first_message(completion).get("refusal")
    return f"{str(refusal).rstrip('.')}." if refusal else None


def _is_an_answer(completion: Completion) -> bool:
    message, is_filtered = _first_message(completion), first_choice(completion).get("finish_reason") == "content_filter"
    return bool(message["content"] or has_calls(message)) and not (is_filtered or _refusal_in(completion))


def _warn_if_cut_short(completion: Completion, label: str) -> None:
    if _is_an_answer(completion):
        return
    choice, warn = first_choice(completion), logging.getLogger("convo").warning
    if choice.get("finish_reason") == "content_filter":
        reason = _refusal_in(completion) or choice.get("native_finish_reason")
        warn("A content filter cut short the reply of %s%s", label, f": {reason}" if reason else ".")
    elif choice.get("finish_reason") == "length":
        warn(
            "%s reached its token limit before it began to answer; reasoning counts towards that limit. "
            "Raise max_tokens, or lower reasoning_effort.",
            label,
        )
    elif choice.get("reasoning"):
        warn("%s gave only reasoning, and no answer.", label)


def _priced_completion(route: Route, answer: Answer) -> Completion:
    entry, response = route.provider.entry, answer.response
    counts = response["usage"]
    if (cost := reported_cost(counts)) is None:
        cost = answer.cost if entry.price is None else own_price(entry.price, counts)
    if cost is None:
        warn_unpriced(response["model"])
    message = response["choices"][0]["message"]
    if schema_class(entry.response_format) and message["content"]:
        message["content"] = bare_json(message["content"])
    usage = Usage(
        model=response["model"],
        prompt_tokens=counts["prompt_tokens"],
        completion_tokens=counts["completion_tokens"],
        total_tokens=counts["total_tokens"],
        cost=cost if cost and cost > 0 else 0,  # a custom client's may be negative, or NaN
        cached=False,
    )
    return Completion(response=response, provider=route.provider.name, entry=route.index, usage=usage)


def _cache_for(entry: Entry, given: Any) -> Any:
    if (cache := entry.cache if given is None else given) is not None:
        return cache
    return None if entry.cache_seed is None else _disk_cache_for_seed(entry.cache_seed, Path.cwd())


def _cache_key(entry: Entry, messages: list[MessageDict]) -> str:
    """A digest of everything that shapes the reply. As in AutoGen, it leaves out the server's address and key."""
    request = {"model": entry.model, "client": entry.model_client_cls, "deployment": entry.azure_deployment}
    text = json.dumps([request, entry.request_options(), messages], sort_keys=True, default=_json_fallback)
    return hashlib.sha256(text.encode()).hexdigest()


async def _read_cache(cache: Any, key: str, index: int) -> Completion | None:
    stored = copy_plain(await run_blocking(partial(cache.get, key, None)))
    try:
        intact = stored["usage"].keys() == Usage.__required_keys__ and "content" in _first_message(stored)
        usage: Usage = stored["usage"] | {"cached": True}
        completion = Completion(response=stored["response"], provider=stored["provider"], entry=index, usage=usage)
    except (LookupError, TypeError, AttributeError):
        return None
    return completion if intact else None


async def _write_cache(cache: Any, key: str, completion: Completion) -> None:
    """Store the completion, unless it quotes a secret."""
    text = json.dumps(completion, default=str)
    if redact(text) == text:
        await run_blocking(partial(cache.set, key, json.loads(text)))


def _first_message(completion: Completion) -> MessageDict:
    message: MessageDict = first_choice(completion)["message"]
    return message


def first_choice(completion: Completion) -> dict[str, Any]:
    """The completion's first choice: its `message`, `finish_reason` and any `reasoning`."""
    choice: dict[str, Any] = completion["response"]["choices"][0]
    return choice


@lru_cache(maxsize=32)
def _disk_cache_for_seed(seed: int | str, folder: Path) -> Cache:
    return Cache.disk(seed, folder / ".cache")


def _json_fallback(value: object) -> object:
    schema = schema_class(value)
    return schema.model_json_schema() if schema else repr(value)
