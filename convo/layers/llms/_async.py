"""Lagent's async models. They differ only in how a program calls them: any model serves any agent."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from convo.layers._calls import a_stream_replies
from convo.layers.llms._base import BaseAPIModel, BaseModel, as_batch
from convo.layers.llms._hosted import GPTAPI, VllmModel
from convo.layers.schema import AgentStatusCode
from convo.runtime._drive import await_if_needed, is_replaced


class _AwaitedMethods:
    """Apart from `BaseModel`, which would take these for a back end's own methods."""

    async def chat(self: Any, inputs: Any, session_ids: Any = None, **gen_params: Any) -> Any:
        """The async form of `BaseModel.chat`, with the same `inputs`. `session_ids` has no effect."""
        if self._is_called_by_engine():
            return await await_if_needed(self._answer(inputs, **gen_params))
        return await self.achat(inputs, **gen_params)

    async def generate(self, inputs: Any, session_ids: Any = None, **gen_params: Any) -> Any:
        """The async form of `BaseModel.generate`, with the same `inputs`. `session_ids` has no effect."""
        return await self.chat(as_batch(inputs), **gen_params)

    async def stream_chat(
        self: Any, inputs: Any, **gen_params: Any
    ) -> AsyncIterator[tuple[AgentStatusCode, Any, None]]:
        """The form of `BaseModel.stream_chat` for `async for`, with the same `inputs`."""
        async for each in a_stream_replies(partial(self._chat_as_message, inputs, gen_params), anonymous=True):
            yield each.stream_state, each.content, None

    def _overrides(self, method: str) -> bool:
        return is_replaced(self, _AwaitedMethods, method)


class AsyncBaseLLM(_AwaitedMethods, BaseModel):  # type: ignore[misc]
    """A `BaseModel` whose `chat`, `generate` and `stream_chat` are async."""


class AsyncBaseAPILLM(_AwaitedMethods, BaseAPIModel):  # type: ignore[misc]
    """A `BaseAPIModel` whose `chat`, `generate` and `stream_chat` are async."""


class AsyncGPTAPI(_AwaitedMethods, GPTAPI):  # type: ignore[misc]
    """A `GPTAPI` whose `chat`, `generate` and `stream_chat` are async."""


class AsyncVllmModel(_AwaitedMethods, VllmModel):  # type: ignore[misc]
    """A `VllmModel` whose `chat`, `generate` and `stream_chat` are async."""
