"""The provider for the embedded model."""

import warnings
from collections.abc import Hashable
from functools import partial

from convo.models import _embedded
from convo.models._dialects import Dialect
from convo.models._entry import Entry, stop_strings
from convo.models._provider import Answer, TextSink
from convo.models._replies import normalise_response
from convo.models._structured import schema_class, with_schema_in_prompt
from convo.models._wire import to_wire
from convo.runtime._drive import run_blocking
from convo.runtime._messages import MessageDict, content_text

_DIALECT = Dialect(names=False)


class LocalProvider:
    """A `Provider` that runs the embedded model. The model is too small to call tools, so it is offered none."""

    name = "local"

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.label = entry.model or _embedded.MODEL

    @property
    def identity(self) -> Hashable:
        """The same for every entry that names this model."""
        return self.name, self.label

    def list_price(self, prompt_tokens: int, completion_tokens: int) -> float:
        """Always 0."""
        return 0

    async def complete(self, messages: list[MessageDict], sink: TextSink | None) -> Answer:
        """Generate a reply to `messages` in this process, streaming it to `sink` if given."""
        options = self.entry.request_options()
        if options.get("tools") or options.get("functions"):
            warnings.warn("The embedded model cannot call tools. Configure a model that can.", stacklevel=1)
        if model_class := schema_class(options.get("response_format")):
            messages = with_schema_in_prompt(model_class, messages)
        generate = partial(
            _embedded.generate,
            self.label,
            [_text_message(message) for message in to_wire(messages, _DIALECT)],
            max_tokens=options.get("max_tokens") or options.get("max_completion_tokens"),
            temperature=options.get("temperature", 0),
            top_p=options.get("top_p"),
            seed=options.get("seed"),
            stop=stop_strings(options.get("stop")),
            on_text=sink.write if sink else None,
        )
        generation = await run_blocking(generate, cancellable=True)
        message = {"role": "assistant", "content": generation.text}
        usage = {"prompt_tokens": generation.prompt_tokens, "completion_tokens": generation.completion_tokens}
        choices = [{"index": 0, "message": message, "finish_reason": generation.finish_reason}]
        response = {"model": self.label, "choices": choices, "usage": usage}
        return Answer(normalise_response(response, self.entry, self.label, messages), cost=0)


def _text_message(message: MessageDict) -> dict[str, str]:
    role = message["role"] if message["role"] in ("system", "assistant") else "user"
    return {"role": role, "content": content_text(message["content"])}
