"""Models behind a server that speaks OpenAI's API."""

import os
import shlex
import sys
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from convo.layers.llms._base import BaseAPIModel, engine_settings
from convo.models._config_lists import DEFAULT_HOSTED_MODEL
from convo.runtime._errors import ModelError

_VLLM_PORT = 8000


class GPTAPI(BaseAPIModel):
    """OpenAI, or any compatible server. Without `api_base` and `api_key`, OPENAI_BASE_URL and OPENAI_API_KEY serve.

    `model_type` and `key` are Lagent's other names for `model` and `api_key`. Several keys are tried in order.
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
        **gen_params: Any,
    ) -> None:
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
    """A client of the vLLM server that serves `path`. `tp`, the number of GPUs, goes into the command to start one."""

    def __init__(
        self,
        path: str,
        tp: int = 1,
        *,
        base_url: str = f"http://localhost:{_VLLM_PORT}/v1",
        api_key: str | None = None,
        **gen_params: Any,
    ) -> None:
        key = api_key or os.environ.get("VLLM_API_KEY") or "EMPTY"  # some key, or it would be sent OPENAI_API_KEY
        super().__init__(path, api_base=base_url, api_key=key, **{"price": (0, 0), **gen_params})
        self.tp = tp

    def _advise(self, error: Exception) -> None:
        openai = sys.modules.get("openai")
        if openai and isinstance(error, openai.APIConnectionError):
            port = urlsplit(self.api_base or "").port or _VLLM_PORT
            command = f"vllm serve {shlex.quote(self.path)} --tensor-parallel-size {self.tp} --port {port}"
            raise ModelError(f"{error} Set base_url to your vLLM server, or start one: {command}") from error
