"""The forms in which an agent takes its `llm`."""

from collections.abc import Mapping, Sequence
from typing import Any

from convo.agents._model import client_for
from convo.layers.llms._base import BaseModel
from convo.runtime._errors import ConfigError


def as_model(llm: Any) -> BaseModel:
    """From a model, an `llm_config`, any object with a `chat` method, or a list of these to try in order."""
    if isinstance(llm, BaseModel):
        return llm
    if isinstance(llm, Mapping):
        if isinstance(kind := llm.get("type"), type):  # Lagent's way to describe an object
            return as_model(kind(**{name: value for name, value in llm.items() if name != "type"}))
        return _Configured(llm)
    if isinstance(llm, list | tuple) and llm:
        return _Fallback([as_model(each) for each in llm])
    if not isinstance(llm, type) and callable(getattr(llm, "chat", None)):
        return _Adapted(llm)
    raise ConfigError(
        'llm must be a model such as GPTAPI("gpt-4o"), an llm_config such as convo.default_config(), or a list of '
        f"these; not this {type(llm).__name__}."
    )


class _Configured(BaseModel):
    _is_back_end = False
    _batch_width = 16

    def __init__(self, llm_config: Mapping[str, Any]) -> None:
        self._wrapper = client_for(llm_config)
        self._configured = self._listed = self._wrapper._config_list

    @property
    def config(self) -> dict[str, Any]:
        return self._entries()[0]

    def _entries(self) -> list[dict[str, Any]]:
        return self._listed


class _Fallback(_Configured):
    def __init__(self, models: Sequence[BaseModel]) -> None:
        self._models = models

    def _entries(self) -> list[dict[str, Any]]:
        return [entry for model in self._models for entry in model._entries()]

    def _advise(self, error: Exception) -> None:
        self._models[-1]._advise(error)  # the error is of the last one's kind


class _Adapted(BaseModel):
    def __init__(self, target: Any) -> None:
        super().__init__(type(target).__name__)
        self._target = target

    def chat(self, inputs: Any, **gen_params: Any) -> Any:
        return self._target.chat(inputs, **gen_params)
