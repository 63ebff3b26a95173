"""Models behind a server that speaks OpenAI's API."""

import os
import shlex
import sys
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from convo.layers.llms._base import BaseAPIModel, engine_settings
from convo.models._choice import DEFAULT_HOSTED_MODEL
from convo.runtime._errors import ConfigError, ModelError

_VLLM_PORT = 8000


class GPTAPI(BaseAPIModel):
    """A model at OpenAI, or on any compatible server.

    Args:
        model: The model's name. Without one, convo's default hosted model is used.
        api_base: The server's URL. The default is OPENAI_BASE_URL, or else OpenAI's.
        api_key: A key, or several to try in order. The default is OPENAI_API_KEY.
        model_type: Lagent's other name for `model`.
        key: Lagent's other name for `api_key`.
        json_mode: Whether to ask for replies that are JSON objects.
        org: The OpenAI organization, or a list of them, of which the first is used.
        proxies: Must be empty. Set HTTPS_PROXY in the environment instead.
        **gen_params: `retry`, generation settings such as `temperature`, or keys of a config entry.

    Example:
        ```python
        llm = GPTAPI("gpt-4o", temperature=0)
        ```
    """

    _is_back_end = False

    def __init__(
        self,
        model: str | None = None,
        *,
        api_base: str | None = None,
        api_key: str | Sequence[str] | None = None,
        model_type: str | None = None,
        key: str | Sequence[str] | None = None,
        json_mode: bool = False,
        org: str | Sequence[str] | None = None,
        proxies: Any = None,
        **gen_params: Any,
    ) -> None:
        if proxies:
            raise ConfigError("GPTAPI takes its proxy from the environment. Remove proxies, and set HTTPS_PROXY.")
        if json_mode:
            gen_params.setdefault("response_format", {"type": "json_object"})
        if org:
            gen_params.setdefault("organization", org if isinstance(org, str) else org[0])
        super().__init__(model or model_type or DEFAULT_HOSTED_MODEL, key=api_key or key, **gen_params)
        self.api_base = api_base

    @property
    def config(self) -> dict[str, Any]:
        return self._entries()[0]

    def _entries(self) -> list[dict[str, Any]]:
        base_url = self.api_base and self.api_base.rstrip("/").removesuffix("/chat/completions")
        shared = {"model": self.model_type, "base_url": base_url, "max_retries": self.retry}
        keys = self.key if self.key and isinstance(self.key, list | tuple) else [self.key or None]
        return [shared | {"api_key": None if key == "ENV" else key} | engine_settings(self.gen_params) for key in keys]


class VllmModel(GPTAPI):
    """A client of a running vLLM server. If it cannot connect, the error gives the command to start one.

    Args:
        path: The model that the server serves.
        tp: The number of GPUs. It is used only in that command.
        base_url: The server's URL.
        api_key: The server's key. The default is VLLM_API_KEY, never OPENAI_API_KEY.
        **gen_params: As for `GPTAPI`. Calls are free unless you give a `price`.
    """

    def __init__(
        self,
        path: str,
        tp: int = 1,
        *,
        base_url: str = f"http://localhost:{_VLLM_PORT}/v1",
        api_key: str | None = None,
        **gen_params: Any,
    ) -> None:
        key = api_key or os.environ.get("VLLM_API_KEY") or "EMPTY"  # with none, OPENAI_API_KEY would be sent
        super().__init__(path, api_base=base_url, api_key=key, **{"price": (0, 0), **gen_params})
        self.tp = tp

    def _raise_with_advice(self, error: Exception) -> None:
        openai = sys.modules.get("openai")
        if openai and isinstance(error, openai.APIConnectionError):
            port = urlsplit(self.api_base or "").port or _VLLM_PORT
            command = f"vllm serve {shlex.quote(self.path)} --tensor-parallel-size {self.tp} --port {port}"
            raise ModelError(f"{error} Set base_url to your vLLM server, or start one: {command}") from error
