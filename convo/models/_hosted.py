"""The provider for a model on a server: it picks the dialect and the protocol, and learns from refusals."""

import re
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any

from convo.models import _anthropic, _chat_completions, _responses
from convo.models import _vendors as vendors
from convo.models._config_text import expand_variables
from convo.models._dialects import Dialect
from convo.models._endpoint import Endpoint, host_of, resolve, secrets_of
from convo.models._entry import Entry, stop_strings
from convo.models._faults import Failure
from convo.models._lessons import Lesson, adopt, amended, learned_about, lessons_in
from convo.models._prices import list_price
from convo.models._provider import Answer, ApiRequest, TextSink
from convo.models._reasoning import TAGGED_CONTENT
from convo.models._replies import normalise_response
from convo.models._schemas import portable_function
from convo.models._structured import with_schema
from convo.models._wire import to_wire
from convo.runtime._chat import current_chat
from convo.runtime._errors import ConfigError
from convo.runtime._imports import import_large
from convo.runtime._messages import MessageDict

_PROTOCOLS = {"chat": _chat_completions, "responses": _responses, "messages": _anthropic}
_ONLY_ON_RESPONSES = re.compile(r"-pro\b|codex|deep-research|computer-use")
_GPT_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?(?!\d)")
_FIRST_AZURE_STREAM_OPTIONS = "2024-09"
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")
_REASONING_SETTINGS = ("reasoning_effort", "reasoning", "thinking", "extra_body")
_MOST_RESUMPTIONS = 8


class HostedProvider:
    """A `Provider` that calls the server of `entry` over HTTP, by Chat Completions, Responses or Messages."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self._model: str = expand_variables(entry.model)

    @property
    def name(self) -> str:
        """The vendor's name."""
        endpoint = self._endpoint_or_none()
        return endpoint.vendor.name if endpoint else self.entry.api_type or "openai"

    @property
    def label(self) -> str:
        """The model and host, with no secrets."""
        endpoint = self._endpoint_or_none()
        place = endpoint.host if endpoint else host_of(self.entry.base_url or "") or self.name
        return f"{self._model or 'an entry'} at {place}"

    @property
    def identity(self) -> Hashable:
        """The endpoint and model."""
        return self._endpoint_or_none(), self._model

    def list_price(self, prompt_tokens: int, completion_tokens: int) -> float | None:
        """The listed cost in US dollars of a call of this size, or None if the model is not listed."""
        if self._endpoint_or_none() is None:  # a broken entry is never billed
            return 0
        usage = {"prompt_tokens": prompt_tokens, "total_tokens": prompt_tokens + completion_tokens}
        return self._listed_cost(self._model, usage, self.entry.extras.get("service_tier"))

    async def complete(self, messages: list[MessageDict], sink: TextSink | None) -> Answer:
        """Send `messages`, streaming to `sink` if given. Ask again while a refusal shows how to ask instead."""
        dialect = amended(self._documented_dialect, learned_about(self._subject))
        watched = _WatchedSink(sink) if sink else None
        build = partial(self._build_request, messages=messages, sink=watched)
        request = build(dialect)
        tried: list[tuple[Lesson, Failure]] = []
        refused: list[dict[str, Any]] = []
        while True:
            try:
                response = await self._post(request, dialect)
                break
            except Exception as error:
                failure = Failure(self.label, error, secrets_of(self.entry))
                refused.append(request.body)
                was_accepted = watched is not None and watched.has_text
                if was_accepted or not (retry := _another_way(failure, dialect, refused, build)):
                    raise
            lesson, dialect, request = retry
            tried.append((lesson, failure))
        for lesson, failure in tried:  # only now is it known that they were right
            adopt(self._subject, lesson, failure)
        return self._answer(response, dialect, messages, request)

    @cached_property
    def _documented_dialect(self) -> Dialect:
        """The dialect by the vendor's rules and the entry's settings, before any lesson."""
        endpoint, entry = self._endpoint, self.entry
        if not (self._model or entry.azure_deployment):
            raise ConfigError("no model is named; add 'model' to the entry")
        dialect = entry.adjusted(endpoint.vendor.dialect_for(self._model))
        if endpoint.api_version and endpoint.api_version < _FIRST_AZURE_STREAM_OPTIONS:
            dialect = dialect.but(stream_options=False)
        is_needed = endpoint.vendor is vendors.OPENAI and _needs_responses_api(self._model, entry.request_options())
        return dialect.but(api="responses") if is_needed or (entry.api_type or "").lower() == "responses" else dialect

    @cached_property
    def _subject(self) -> Hashable:
        """What a lesson is about. What a model accepts depends on whether it reasons, has tools or has a schema."""
        options = self.entry.request_options()
        reasoning = repr([options.get(name) for name in _REASONING_SETTINGS])
        answer_format = repr(options.get("response_format")), "tools" in options
        return self.identity, self.entry.azure_deployment, self.entry.api_type, reasoning, answer_format

    def _author(self, dialect: Dialect) -> tuple[str, str]:
        """How this model signs `provider_fields`, and how stored messages of the first release are signed."""
        endpoint = self._endpoint
        place = endpoint.host if dialect.api == "chat" else f"{endpoint.host}/{dialect.api}"
        return f"{self.entry.azure_deployment or self._model} at {place} for {endpoint.account}", place

    def _build_request(self, dialect: Dialect, messages: list[MessageDict], sink: TextSink | None) -> ApiRequest:
        if dialect.names and dialect.api != "chat":  # only Chat Completions has the field
            dialect = dialect.but(names=False)
        options, messages = with_schema(self._options(dialect), messages, dialect)
        wire = to_wire(
            messages,
            dialect,
            author=() if dialect.returned_fields == frozenset() else self._author(dialect),
            in_group=bool((chat := current_chat()) and chat.is_group),
            offers_tools="tools" in options or "functions" in options,
        )
        request: ApiRequest = _PROTOCOLS[dialect.api].build_request(
            dialect, options, wire, sink if dialect.streams else None
        )
        return request

    def _options(self, dialect: Dialect) -> dict[str, Any]:
        """The entry's settings as this server takes them, still under their Chat Completions names."""
        options = self.entry.request_options()
        options["model"] = self._name_on_server(dialect)
        if options.get("n") == 1:  # newer models refuse `n`, even at its default
            del options["n"]
        if self._endpoint.vendor is vendors.OLLAMA and (limit := options.pop("num_predict", 0)) > 0:
            options.setdefault("max_tokens", limit)
        if dialect.token_limit and (limits := [options.pop(name) for name in _TOKEN_LIMITS if name in options]):
            options[dialect.token_limit] = limits[-1]
        if "tools" in options:
            options["tools"] = [
                tool | {"function": portable_function(tool["function"])} if "function" in tool else tool
                for tool in options["tools"]
            ]
        if "functions" in options:
            options["functions"] = list(map(portable_function, options["functions"]))
        for name in dialect.refused_settings:
            options.pop(name, None)
            if name in options.get("extra_body", ()):
                options["extra_body"] = {key: value for key, value in options["extra_body"].items() if key != name}
        return options

    def _name_on_server(self, dialect: Dialect) -> str:
        if self._endpoint.vendor is not vendors.AZURE:
            return self._model
        name = self._model.replace("gpt-3.5", "gpt-35")  # as Azure spells it
        return self.entry.azure_deployment or (name if dialect.dotted_names else name.replace(".", ""))

    async def _post(self, request: ApiRequest, dialect: Dialect) -> dict[str, Any]:
        import_large("convo.models._http")  # only now, since a cached or replayed reply needs no HTTP client
        from convo.models._http import post

        endpoint = self._endpoint.unversioned() if dialect.api == "responses" else self._endpoint
        response = await post(endpoint, self.entry, request)
        for _ in range(_MOST_RESUMPTIONS):
            if not (request.resumption and (following := request.resumption())):
                break
            response = await post(endpoint, self.entry, following)
        return response

    def _answer(
        self, response: dict[str, Any], dialect: Dialect, messages: list[MessageDict], request: ApiRequest
    ) -> Answer:
        response = normalise_response(response, self.entry, self._model, messages, self._author(dialect)[0])
        stop = self.entry.extras.get("stop")
        if stop and "stop" not in request.body:
            sent = request.body.get("stop_sequences", ())
            _cut_at(response, [each for each in stop_strings(stop) if each not in sent])
        if self.entry.price is not None:
            return Answer(response)
        return Answer(response, self._listed_cost(response["model"], response["usage"], response.get("service_tier")))

    def _listed_cost(self, model: str, usage: dict[str, Any], service_tier: object) -> float | None:
        endpoint = self._endpoint
        tier = service_tier if isinstance(service_tier, str) else None
        if not endpoint.vendor.charges_for(self._model):
            return 0
        return list_price((model, self._model), endpoint.base_url, usage, tier)

    @cached_property
    def _endpoint(self) -> Endpoint:
        return resolve(self.entry)

    def _endpoint_or_none(self) -> Endpoint | None:
        try:
            return self._endpoint
        except ConfigError:
            return None


def _another_way(
    failure: Failure, dialect: Dialect, refused: list[dict[str, Any]], build: Callable[[Dialect], ApiRequest]
) -> tuple[Lesson, Dialect, ApiRequest] | None:
    """The first lesson in `failure` that gives a body which is not among the `refused`, the last of which failed."""
    for lesson in lessons_in(failure, dialect, refused[-1]):
        changed = amended(dialect, lesson.changes)
        if (request := build(changed)).body not in refused:
            return lesson, changed, request
    return None


class _WatchedSink:
    """A `TextSink` that notes whether anything has gone to `sink`."""

    def __init__(self, sink: TextSink) -> None:
        self.has_text = False
        self.abandon = sink.abandon
        self._sink = sink

    def write(self, text: str) -> None:
        self.has_text = True
        self._sink.write(text)

    def write_reasoning(self, text: str) -> None:
        self.has_text = True
        self._sink.write_reasoning(text)


def _cut_at(response: dict[str, Any], stops: list[str]) -> None:
    """End each answer at its first stop string, for a model that takes none. Programs parse what comes before it."""
    for choice in response["choices"]:
        for stop in filter(None, stops):
            if text := choice["message"]["content"]:
                choice["message"]["content"] = kept = text.partition(stop)[0]
                if TAGGED_CONTENT in choice:
                    choice[TAGGED_CONTENT] = choice[TAGGED_CONTENT].removesuffix(text[len(kept) :])


def _needs_responses_api(model: str, options: dict[str, Any]) -> bool:
    """Whether OpenAI serves `model` with these options only through the Responses API.

    From GPT-5.4 on, Chat Completions refuses tools while the model reasons. From 5.6 on, models reason by default.
    """
    if _ONLY_ON_RESPONSES.search(model):
        return True
    found, effort = _GPT_VERSION.match(model), options.get("reasoning_effort")
    if not found or effort == "none" or not (options.get("tools") or options.get("functions")):
        return False
    return (int(found[1]), int(found[2] or 0)) >= ((5, 4) if effort else (5, 6))
