"""The provider for any server that speaks one of OpenAI's two APIs."""

import re
from collections.abc import Hashable
from typing import Any

from convo.models import _chat_completions, _responses
from convo.models import _vendors as vendors
from convo.models._config_text import expand_variables
from convo.models._endpoint import Endpoint, host_of, resolve
from convo.models._entry import Entry
from convo.models._prices import list_price
from convo.models._provider import Answer, TextSink
from convo.models._replies import normalise_response, offered_tool_names
from convo.models._structured import with_schema
from convo.models._wire import Dialect, to_wire
from convo.runtime._errors import ConfigError
from convo.runtime._imports import import_large
from convo.runtime._messages import MessageDict

_ONLY_ON_RESPONSES = re.compile(r"-pro\b|codex|deep-research|computer-use")
_GPT_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?(?!\d)")


class HostedProvider:
    """A `Provider` that calls the server of `entry` over HTTP, by Chat Completions or the Responses API."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self._endpoint: Endpoint | None = None
        self._use_responses = (entry.api_type or "").lower() == "responses"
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
        endpoint = self._endpoint_or_none()
        usage = {"prompt_tokens": prompt_tokens, "total_tokens": prompt_tokens + completion_tokens}
        return list_price([self._model], endpoint.base_url, usage) if endpoint else 0  # a broken entry is never billed

    async def complete(self, messages: list[MessageDict], sink: TextSink | None) -> Answer:
        """Send `messages`, streaming to `sink` if given. Resend once if a refusal shows which API or name to use."""
        endpoint = self._endpoint = self._endpoint or resolve(self.entry)
        if not (self._model or self.entry.azure_deployment):
            raise ConfigError("no model is named; add 'model' to the entry")
        try:
            response = await self._translate_and_post(endpoint, messages, sink)
        except Exception as error:
            if not self._adapt_to_refusal(error, endpoint):
                raise
            response = await self._translate_and_post(endpoint, messages, sink)
        if self.entry.price is not None:
            return Answer(response)
        return Answer(response, list_price((response["model"], self.entry.model), endpoint.base_url, response["usage"]))

    async def _translate_and_post(
        self, endpoint: Endpoint, messages: list[MessageDict], sink: TextSink | None
    ) -> dict[str, Any]:
        import_large("convo.models._http")  # only now, since a cached or replayed reply needs no HTTP client
        from convo.models._http import post

        vendor, entry = endpoint.vendor, self.entry
        options, messages = with_schema(entry.request_options(), messages, vendor)
        options["model"] = self._deployment() if vendor is vendors.AZURE else self._model
        responses = self._use_responses or (vendor is vendors.OPENAI and needs_responses_api(options))
        dialect = Dialect(
            provider=f"{endpoint.host}/responses" if responses else endpoint.host,
            names=not responses and (vendor.reads_names if entry.send_names is None else entry.send_names),
            system_role=entry.system_role,
            alternate_roles=entry.alternate_roles,
            empty_text=vendor.takes_empty_text,
        )
        wire = to_wire(messages, dialect)
        if responses:
            request = _responses.build_request(options, wire, sink)
        else:
            request = _chat_completions.build_request(endpoint, options, wire, sink)
        response = await post(endpoint, entry, request)
        return normalise_response(response, self._model, messages, offered_tool_names(options), dialect.provider)

    def _deployment(self) -> str:
        # Azure spells gpt-3.5 as gpt-35.
        return self.entry.azure_deployment or self._model.replace("gpt-3.5", "gpt-35")

    def _adapt_to_refusal(self, error: Exception, endpoint: Endpoint) -> bool:
        """Switch API or deployment name if the error calls for it. Return whether anything changed."""
        status = getattr(error, "status_code", None)
        if status in (400, 404) and not self._use_responses and "v1/responses" in str(error):
            self._use_responses = True
            return True
        if endpoint.vendor is vendors.AZURE and getattr(error, "code", None) == "DeploymentNotFound":
            # AutoGen strips dots, so its users named their deployments without them.
            dotted, self._model = self._model, self._model.replace(".", "")
            return dotted != self._model
        return False

    def _endpoint_or_none(self) -> Endpoint | None:
        try:
            self._endpoint = self._endpoint or resolve(self.entry)
        except ConfigError:
            return None
        return self._endpoint


def needs_responses_api(options: dict[str, Any]) -> bool:
    """Whether OpenAI serves a request with these options only through the Responses API.

    From GPT-5.4 on, Chat Completions refuses tools while the model reasons. From 5.6 on, models reason by default.
    """
    if _ONLY_ON_RESPONSES.search(options["model"]):
        return True
    found, effort = _GPT_VERSION.match(options["model"]), options.get("reasoning_effort")
    if not found or effort == "none" or not (options.get("tools") or options.get("functions")):
        return False
    return (int(found[1]), int(found[2] or 0)) >= ((5, 4) if effort else (5, 6))
