"""An embeddings endpoint as a `Provider`, so that it is retried and budgeted like any other model."""

from collections.abc import Hashable

from convo.models._config_text import expand_variables, require_variables
from convo.models._endpoint import resolve
from convo.models._entry import Entry
from convo.models._faults import BadReply
from convo.models._prices import list_price, own_price
from convo.models._provider import Answer, TextSink
from convo.models._sizes import as_count, estimate_prompt
from convo.runtime._errors import ConfigError
from convo.runtime._messages import MessageDict

_TIMEOUT_SECONDS = 120


class EmbeddingProvider:
    """Embeds the content of each message. The response of its answer has `vectors`, `tokens` and `estimated`."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.model: str = expand_variables(entry.azure_deployment or entry.model)
        if not self.model:
            raise ConfigError('embedding_model names no model. Add one, as in {"model": "text-embedding-3-small"}.')
        self._endpoint = resolve(entry)
        self.name = self._endpoint.vendor.name
        self.label = f"{self.model} at {self._endpoint.host}"
        self.identity: Hashable = self._endpoint, self.model

    def list_price(self, prompt_tokens: int, completion_tokens: int) -> float | None:
        """The cost in US dollars of embedding `prompt_tokens`, or None if it is unknown."""
        usage, price = {"prompt_tokens": prompt_tokens, "total_tokens": prompt_tokens}, self.entry.price
        return own_price(price, usage) if price else list_price([self.model], self._endpoint.base_url, usage)

    async def complete(self, messages: list[MessageDict], sink: TextSink | None) -> Answer:
        """Make one request, and block until it is answered."""
        from convo.models._sdk import sync_client

        entry, texts = self.entry, [message["content"] for message in messages]
        client = sync_client(self._endpoint).with_options(
            timeout=entry.timeout or _TIMEOUT_SECONDS,
            default_headers=require_variables(entry.headers),
            default_query=require_variables(entry.query),
        )
        try:
            reply = client.embeddings.create(model=self.model, input=texts, extra_body=entry.request_options())
            vectors = [row.embedding for row in sorted(reply.data, key=lambda row: row.index or 0)]
        except (AttributeError, LookupError, TypeError, ValueError) as error:  # the SDK does not check a reply's shape
            raise BadReply(f"the reply does not have the shape of embeddings ({error!r})") from None
        counted = as_count(getattr(reply.usage, "prompt_tokens", None))
        tokens = counted or estimate_prompt(messages, {})
        response = {"vectors": vectors, "tokens": tokens, "estimated": [] if counted else ["prompt_tokens"]}
        return Answer(response, self.list_price(tokens, 0))
