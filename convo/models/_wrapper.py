"""`OpenAIWrapper`: a config list that can be called."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from convo.io._transcript import LiveReply, is_silent, say
from convo.models import _vendors as vendors
from convo.models._call import Call, first_choice
from convo.models._config_lists import listed_entries
from convo.models._custom import NO_MESSAGE, CustomProvider, plain_message
from convo.models._dialects import Dialect
from convo.models._entry import Entry, parse_entry, require_model
from convo.models._fallback import Route
from convo.models._faults import BadReply
from convo.models._hosted import HostedProvider
from convo.models._provider import Provider
from convo.models._reasoning import TAGGED_CONTENT, split_tags
from convo.models._wire import to_wire
from convo.runtime._chat import Ledger, UsageSummary
from convo.runtime._drive import is_replaced, run_async, run_blocking, run_sync
from convo.runtime._effects import Completion
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._messages import MessageDict, as_dict, has_calls

CUT_OFF = "cut_off"  # a key of the replies that `ask` gives with `notes_cut`

_MOST_KEPT_ROUTES = 64


class OpenAIWrapper:
    """Calls a model through a config list, trying each entry in order until one answers.

    Agents call their models in the same way, so these rules hold for them too.

    **Retries.** An entry is retried after no connection, a timeout, status 408, 409, 429 or any 5xx but 501 and 505, a
    garbled tool call, or a 200 that is no completion or that failed part of the way. The wait is 0.5 to 8 seconds, or
    the server's own delay if that is at most 120. A 413, or a request larger than a rate limit allows, counts as too
    long.

    **Refusals.** A model's refusal becomes its reply, and is neither retried nor cached. A content filter that comes
    with status 200 gives a warning. With a `response_format`, either raises `ModelError`. If reasoning uses up
    `max_tokens` before the answer begins, a warning says so.

    **Fitting a request.** At a server that may run any model, the model's name decides what is needed. The history, the
    cache and the journal are not changed. Where the server requires it:

    - A system message that is not the first becomes a user message.
    - A short user turn, `Begin.` or `Continue.`, goes wherever the model would speak first or twice running.
    - A group's messages start with `name: `, if the `name` field never reaches the model.
    - A tool call's id is replaced.
    - A refused `temperature`, `top_p`, penalty, `seed` or `stop` is left out. The reply is then cut at the stop string
        afterwards, though a stream shows what follows it.
    - `max_tokens` is renamed. A refused pydantic `response_format` goes in the prompt, and the reply is still
        validated.

    A value that is out of range, and any other refused setting, is an error. Each request of a chat begins as the last
    one did, so that a server's prompt cache keeps matching.

    **Calls left as text.** These forms are recognised: bare or fenced JSON, `<tool_call>` tags, Qwen's and GLM's XML,
    and Mistral's and Llama's.

    **Reasoning.** It is in `choices[0].reasoning` of a response. convo finds it in a reply's fields or parts, and in
    tags that open the reply: `<think>`, `<thinking>`, `<thought>`, `<reasoning>`, `<scratchpad>`, `[THINK]` and some
    models' own. It also finds a later `<think>` or `<thinking>` block that starts a line, and text before a lone
    closing tag of those two, unless inside a code block or a call's arguments. In a stream, those two forms are
    recognised only at the end, so their text first arrives as token deltas. A quoted tag does not count. What a model
    needs back is kept under `provider_fields` in the message, and goes only to that model, at that server, with that
    key.

    **Usage.** List prices include the rates for caching and service tiers. A model with one of Ollama's tags, such as
    `:8b`, is free at an unknown server. A token count that is missing, zero, negative or not a number is worked out
    from the total, or else estimated, at no less than a token for four characters. That holds for custom clients and
    embeddings too. An estimate of the prompt includes its tools, schema and tool calls, and 765 tokens for each image.
    That of the reply includes every choice, with its calls and reasoning. `usage.estimated` names the counts that were
    estimated with no total to go by.

    Example:
        ```python
        client = OpenAIWrapper(config_list=[{"model": "gpt-4o"}, {"model": "gpt-4o-mini"}], temperature=0)
        response = client.create(messages=[{"role": "user", "content": "What is 2 + 2?"}])
        print(client.extract_text_or_completion_object(response)[0], response.cost)
        ```

    Args:
        config_list: The entries, each a dict of settings such as `model`, `api_key` and `base_url`. Without it,
            `base_config` is the only entry.
        **base_config: Settings for every entry that does not have its own value.

    Raises:
        ConfigError: If an entry has an invalid or misspelt setting.
    """

    def __init__(self, *, config_list: Sequence[Mapping[str, Any]] | None = None, **base_config: Any) -> None:
        self._ledger = Ledger()
        self._model_clients: dict[int, Any] = {}
        self._registrations: dict[str, int] = {}
        self._configure({"config_list": config_list, **base_config})

    @property
    def total_usage_summary(self) -> UsageSummary | None:
        """Usage including cached replies: `total_cost`, and each model's cost and tokens. None before any call."""
        return self._ledger.total

    @total_usage_summary.setter
    def total_usage_summary(self, summary: UsageSummary | None) -> None:
        self._ledger.total = summary

    @property
    def actual_usage_summary(self) -> UsageSummary | None:
        """Like `total_usage_summary`, without cached replies. None until a model has been called."""
        return self._ledger.actual

    @actual_usage_summary.setter
    def actual_usage_summary(self, summary: UsageSummary | None) -> None:
        self._ledger.actual = summary

    def register_model_client(self, model_client_cls: type[Any], **kwargs: Any) -> None:
        """Build a custom client for each entry whose `model_client_cls` is this class's name.

        If several entries name the class, register it once for each, in order, to give each its own `kwargs`.

        Args:
            model_client_cls: A class that follows `ModelClient`.
            **kwargs: Passed to the class, after the entry's settings.

        Raises:
            ConfigError: If no entry names the class.
        """
        name = model_client_cls.__name__
        named = [index for index, entry in enumerate(self._entries) if entry.model_client_cls == name]
        if not named:
            raise ConfigError(f'No config entry asks for {name}. Add "model_client_cls": "{name}" to one.')
        # A program may register once for each such entry, in order, to give each its own kwargs.
        earlier = self._registrations.get(name, 0)
        for index in named[earlier:] or named:
            self._model_clients[index] = model_client_cls(dict(self._config_list[index]), **kwargs)
        self._registrations[name] = earlier + 1
        self._routes.clear()

    def create(self, **config: Any) -> Any:
        """Call the model, with caching, retries and fallback.

        Example:
            ```python
            response = client.create(prompt="Name a prime.", max_tokens=10)
            print(response.choices[0].message.content)
            ```

        Args:
            **config: `messages`, a list of message dicts; or `prompt`, the text of one user message. Optionally
                `cache`, the cache to use; `agent`, the agent that logs and events name; `context`, the values for
                templates; and `filter_func(context, response)`, which returns False to try the next entry. Any other
                keyword is a setting for the entries that do not have their own value.

        Returns:
            An `openai` `ChatCompletion`, or a custom client's own response. It also has `cost` in US dollars,
            `config_id`, the index of the entry that answered, and `pass_filter`, whether `filter_func` accepted it.

        Raises:
            ModelError: If no entry answers. It is also an instance of the last entry's `openai` error. If the last
                entry is a custom client, that client's own error is raised instead.
        """
        return run_sync(self._create(config))

    async def a_create(self, **config: Any) -> Any:
        """The async form of `create`, with the same arguments and result."""
        return await run_async(self._create(config))

    @classmethod
    def extract_text_or_completion_object(cls, response: Any) -> list[Any]:
        """Get the replies out of a response.

        Args:
            response: What `create` returned.

        Returns:
            For each choice, its text, or the whole message if it calls a tool.
        """
        return list(getattr(response, "message_retrieval_function", _texts_or_messages)(response))

    @classmethod
    def instantiate(
        cls,
        template: str | Callable[[Any], str] | None,
        context: Mapping[str, Any] | None = None,
        allow_format_str_template: bool | None = False,
    ) -> str | None:
        """Fill in a message template.

        Args:
            template: Text, or a function that takes `context` and returns text.
            context: The values to fill in.
            allow_format_str_template: Whether text is treated as a `str.format` template. If not, it is left unchanged.

        Returns:
            The filled-in text, or None if `template` is None.
        """
        if callable(template):
            return template(context)
        return template.format(**context) if template and context and allow_format_str_template else template

    def print_usage_summary(self, mode: str | Sequence[str] = ("actual", "total")) -> None:
        """Print the total cost, and each model's cost and tokens.

        Args:
            mode: "actual" to leave out cached replies, "total" to include them, or a list of both.
        """
        modes = [mode] if isinstance(mode, str) else list(mode)
        summaries = {"actual": ("excluding", self._ledger.actual), "total": ("including", self._ledger.total)}
        if not modes or not set(modes) <= summaries.keys():
            raise ValueError(f"mode is 'actual', 'total' or a list of both, not {mode!r}.")
        for cached, summary in (summaries[each] for each in modes):
            rows: UsageSummary = dict(summary or {"total_cost": 0})
            say(f"Usage {cached} cached replies. Total cost: {round(rows.pop('total_cost'), 5)}")
            for model, row in rows.items():
                say(f"* {model}: " + ", ".join(f"{column}: {round(value, 5)}" for column, value in row.items()))

    def clear_usage_summary(self) -> None:
        """Reset both usage summaries to None."""
        self._ledger.total = self._ledger.actual = None

    def _configure(self, llm_config: Mapping[str, Any]) -> None:
        """Take new settings, and keep the usage and the custom clients."""
        shared = dict(llm_config)
        listed = listed_entries(shared.pop("config_list", None))
        self._config_list = [{**shared, **entry} for entry in listed or [{}]]
        self._entries = self._parse_entries({}, {})
        self._routes: dict[str, list[Route]] = {}

    def _parse_entries(self, defaults: Mapping[str, Any], overrides: Mapping[str, Any]) -> list[Entry]:
        several = len(self._config_list) > 1
        return [
            parse_entry(
                {**defaults, **settings, **overrides}, f"config_list entry {number}" if several else "llm_config"
            )
            for number, settings in enumerate(self._config_list, 1)
        ]

    def _require_models(self, *, are_listed: bool) -> None:
        """An agent's entries must name their models now, whereas `create` may be given one with each call."""
        for number, entry in enumerate(self._entries, 1):
            require_model(entry, f"config_list entry {number}" if are_listed else "llm_config")

    def _routes_for(self, entries: Sequence[Entry]) -> list[Route]:
        return [Route(index, self._make_provider(index, entry)) for index, entry in enumerate(entries)]

    def _routes_with(self, **overrides: Any) -> list[Route]:
        """The routes with these settings overridden. They are reused, since each learns how long a request fits."""
        # Two classes may have one name. The routes hold the class, so no other can take its id.
        schema = overrides.get("response_format")
        key = f"{overrides!r}{id(schema) if isinstance(schema, type) else ''}" if overrides else ""
        if (routes := self._routes.get(key)) is None:
            if len(self._routes) >= _MOST_KEPT_ROUTES:  # a tool's description may be new in every call
                self._routes.clear()
            entries = self._parse_entries({}, overrides) if overrides else self._entries
            routes = self._routes[key] = self._routes_for(entries)
        return routes

    def _make_provider(self, index: int, entry: Entry) -> Provider:
        if entry.is_custom:
            client = self._model_clients.get(index, entry.model_client)
            if client is None:
                name = entry.model_client_cls
                raise UnregisteredClient(f"The config asks for {name}. Call register_model_client({name}) first.")
            return CustomProvider(entry, client)
        if (entry.api_type or "").lower() == vendors.EMBEDDED.name:
            from convo.models._local import LocalProvider

            return LocalProvider(entry)
        return HostedProvider(entry)

    def _prepare_call(
        self, routes: Sequence[Route], messages: list[MessageDict], *, agent: Any, cache: Any, live: LiveReply | None
    ) -> Call:
        messages = _fill_templates(messages, routes[0].provider.entry)
        return Call(routes, messages, self._ledger, agent=agent, cache=cache, live=live)

    async def _create(self, config: dict[str, Any]) -> Any:
        agent, cache, prompt = config.pop("agent", None), config.pop("cache", None), config.pop("prompt", None)
        messages = config.pop("messages", None) or ([{"role": "user", "content": prompt}] if prompt else None)
        if not messages:
            raise MisuseError('create needs messages, such as [{"role": "user", "content": "Hello"}].')
        messages = [each.model_dump() if hasattr(each, "model_dump") else as_dict(each) for each in messages]
        routes = self._routes_for(self._parse_entries(config, {})) if config else self._routes_with()
        routes = [*routes[:-1], _as_last_resort(routes[-1])]
        while True:
            live = None if is_silent(agent) else LiveReply()
            call = self._prepare_call(routes, messages, agent=agent, cache=cache, live=live)
            completion = await call.complete_to_schema()
            route = next(each for each in routes if each.index == completion["entry"])
            response, entry = _response_object(completion, route.provider, call.client_response), route.provider.entry
            passed = entry.filter_func is None or entry.filter_func(context=entry.context, response=response)
            routes = [each for each in routes if each.index > route.index]
            if passed or not routes:
                _set_attributes(response, pass_filter=bool(passed))
                return response


async def ask(
    client: Any,
    messages: list[MessageDict],
    *,
    agent: Any,
    cache: Any = None,
    live: LiveReply | None = None,
    notes_cut: bool = False,
    **overrides: Any,
) -> MessageDict:
    """Get the model's next message. This is how agents call a model, under either driver.

    It skips `create`, whose SDK response objects are slow to build, unless the program has replaced `create` or an
    entry has a `filter_func`.

    Args:
        client: An `OpenAIWrapper`, or an object with its `create` and `extract_text_or_completion_object`.
        messages: The request, including any system message.
        agent: The agent that events and the journal name, or None.
        cache: The cache to use. By default the current chat's, or else the entry's.
        live: Prints the reply as it is streamed.
        notes_cut: Whether to set `CUT_OFF` if the token limit ended the reply, which its text does not show.
        **overrides: Settings that replace every entry's own. `create` is given only tools and a reply format.

    Returns:
        The message of the first choice. If reasoning was cut from its text, the uncut text is under `TAGGED_CONTENT`.
    """
    if not is_replaced(client, OpenAIWrapper, "create") and not any(entry.filter_func for entry in client._entries):
        call = client._prepare_call(client._routes_with(**overrides), messages, agent=agent, cache=cache, live=live)
        choice = first_choice(await call.complete_to_schema())
        reply = dict(choice["message"])
        if TAGGED_CONTENT in choice and not has_calls(reply):
            reply[TAGGED_CONTENT] = choice[TAGGED_CONTENT]
        if notes_cut and choice.get("finish_reason") == "length":
            reply[CUT_OFF] = True
        return reply
    return await _ask_through_create(client, messages, agent, cache, overrides)


async def _ask_through_create(
    client: Any, messages: list[MessageDict], agent: Any, cache: Any, overrides: dict[str, Any]
) -> MessageDict:
    offered = {name: overrides[name] for name in ("tools", "response_format") if overrides.get(name)}
    wire = to_wire(messages, Dialect())
    response = await run_blocking(lambda: client.create(messages=wire, cache=cache, agent=agent, **offered))
    if not (replies := client.extract_text_or_completion_object(response)):
        raise BadReply(NO_MESSAGE)
    message = plain_message(replies[0])
    is_normalised = hasattr(response, "config_id") and not hasattr(response, "message_retrieval_function")
    splits = all(entry.split_reasoning for entry in getattr(client, "_entries", ()))
    if splits and not is_normalised and isinstance(message.get("content"), str):
        message["content"] = split_tags(message["content"]).answer
    return message


class UnregisteredClient(ConfigError, RuntimeError):
    """An entry names a `model_client_cls` that has not been passed to `register_model_client`."""


def _as_last_resort(route: Route) -> Route:
    """`create` returns a custom client's own response, which may be of use even with no message in it."""
    if not isinstance(provider := route.provider, CustomProvider):
        return route
    lenient = CustomProvider(provider.entry, provider.client, may_be_empty=True)
    return Route(route.index, lenient, route.smallest_overflow, route.health)


def _fill_templates(messages: list[MessageDict], entry: Entry) -> list[MessageDict]:
    """Messages may be templates, filled from the `context` of the call or of the last message."""
    context = entry.context or (messages[-1].get("context") if messages else None)
    if not context:
        return messages
    return [
        each | {"content": OpenAIWrapper.instantiate(each["content"], context, entry.allow_format_str_template)}
        if isinstance(each.get("content"), str) or callable(each.get("content"))
        else each
        for each in messages
    ]


def _response_object(completion: Completion, provider: Provider, client_response: Any) -> Any:
    if client_response is not None and isinstance(provider, CustomProvider):
        response, retrieve = client_response, provider.client.message_retrieval
    else:
        from openai.types.chat import ChatCompletion

        response, retrieve = ChatCompletion.construct(**{"object": "chat.completion", **completion["response"]}), None
    _set_attributes(response, cost=completion["usage"]["cost"], config_id=completion["entry"])
    if retrieve:
        _set_attributes(response, message_retrieval_function=retrieve)
    return response


def _set_attributes(response: Any, **attributes: Any) -> None:
    with suppress(AttributeError, ValueError):  # a custom client's response may refuse new attributes
        for name, value in attributes.items():
            setattr(response, name, value)


def _texts_or_messages(response: Any) -> list[Any]:
    messages = [choice.message for choice in response.choices]
    return [message if has_calls(vars(message)) else message.content for message in messages]
