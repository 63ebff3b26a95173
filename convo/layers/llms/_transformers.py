"""A Hugging Face chat model, run in this process."""

import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from convo.layers.llms._base import BaseModel, current_request
from convo.models._embedded import PromptTooLong
from convo.models._embedded._support import POLL_SECONDS, holding, raise_if_cancelled
from convo.runtime._errors import ConfigError
from convo.runtime._imports import require
from convo.runtime._messages import MessageDict, content_text

_DEFAULT_MAX_NEW_TOKENS = 512


class HFTransformer(BaseModel):
    """A Hugging Face chat model that runs in this process. It needs the `transformers` extra.

    The weights are loaded at the first call, onto a GPU if there is one.

    Args:
        path: The model's name on the Hub, or its folder.
        model_kwargs: Passed to the model's `from_pretrained`.
        tokenizer_kwargs: Passed to the tokenizer's `from_pretrained`.
        **gen_params: Passed to the model's `generate`, such as `max_new_tokens`, which is 512 by default.
    """

    _takes_any_role = False
    _streams = True

    def __init__(
        self,
        path: str,
        *,
        model_kwargs: Mapping[str, Any] | None = None,
        tokenizer_kwargs: Mapping[str, Any] | None = None,
        **gen_params: Any,
    ) -> None:
        super().__init__(path, **gen_params)
        self._model_kwargs = dict(model_kwargs or {})
        self._tokenizer_kwargs = dict(tokenizer_kwargs or {})
        self._busy = threading.Lock()

    @cached_property
    def tokenizer(self) -> Any:
        """The tokenizer, loaded on first use. Raises `ConfigError` if it has no chat template."""
        tokenizer = _library("transformers").AutoTokenizer.from_pretrained(self.path, **self._tokenizer_kwargs)
        if not tokenizer.chat_template:
            raise ConfigError(f"{self.path} has no chat template. Use a chat or instruct model.")
        return tokenizer

    @cached_property
    def model(self) -> Any:
        """The `transformers` model, loaded on first use."""
        device = _library("torch").accelerator.current_accelerator(check_available=True)
        options = {"dtype": "auto" if device else "float32", **self._model_kwargs}  # most CPUs are slow at 16 bits
        model = _library("transformers").AutoModelForCausalLM.from_pretrained(self.path, **options)
        return model.to(device) if device and "device_map" not in options else model

    def _answer(self, messages: list[MessageDict], **gen_params: Any) -> Any:
        call = current_request.get()
        assert call is not None
        tools, stops = gen_params.pop("tools", None), gen_params.pop("stop_words", [])
        with holding(lambda: self._busy.acquire(timeout=POLL_SECONDS), self._busy.release):
            turns = [each | {"content": content_text(each["content"])} for each in messages]
            prompt = self.tokenizer.apply_chat_template(
                turns, tools=tools, add_generation_prompt=True, return_dict=True, return_tensors="pt"
            )
            size = prompt["input_ids"].shape[1]
            room = self._max_new_tokens(size, gen_params.pop("max_new_tokens", _DEFAULT_MAX_NEW_TOKENS))
            decoder = _TokenDecoder(self.tokenizer, [stops] if isinstance(stops, str) else stops, call.write)
            self.model.generate(
                **prompt.to(self.model.device),
                **_with_sampling(gen_params),
                max_new_tokens=room,
                stopping_criteria=[decoder.is_done],
            )
        decoder.finish()
        call.usage = {"prompt_tokens": size, "completion_tokens": len(decoder.token_ids)}
        call.message["finish_reason"] = "length" if len(decoder.token_ids) == room else "stop"
        return decoder.text

    def _max_new_tokens(self, prompt_tokens: int, wanted: int) -> int:
        window = getattr(self.model.config, "max_position_embeddings", None) or prompt_tokens + wanted
        if prompt_tokens >= window:
            raise PromptTooLong(f"The maximum context length is {window} tokens, and this takes {prompt_tokens}.")
        return min(wanted, window - prompt_tokens)


class _TokenDecoder:
    """Decodes tokens as they come, holding back any text that may be the start of a stop word."""

    def __init__(self, tokenizer: Any, stops: list[str], write: Callable[[str], None]) -> None:
        self.token_ids: list[int] = []
        self.text = ""
        self._tokenizer = tokenizer
        self._stops = [stop for stop in stops if stop]
        self._write = write
        self._written = 0

    def is_done(self, input_ids: Any, scores: Any, **_: Any) -> bool:
        raise_if_cancelled()
        self.token_ids.append(int(input_ids[0, -1]))
        whole = self._tokenizer.decode(self.token_ids, skip_special_tokens=True)
        self.text = whole[: min((whole.index(stop) for stop in self._stops if stop in whole), default=None)]
        # A character may be split over tokens, and decodes as U+FFFD until it is whole.
        self._write_up_to(len(self.text.rstrip("\ufffd")) - max(map(len, self._stops), default=0))
        return self.text != whole or self._tokenizer.decode(self.token_ids[-1:]) in self._stops

    def finish(self) -> None:
        self._write_up_to(len(self.text))

    def _write_up_to(self, end: int) -> None:
        if end > self._written:
            self._write(self.text[self._written : end])
            self._written = end


def _with_sampling(gen_params: dict[str, Any]) -> dict[str, Any]:
    """As with a server, a temperature turns sampling on, and one of 0 turns it off."""
    if gen_params.get("temperature") == 0:
        rest = {name: value for name, value in gen_params.items() if name not in ("temperature", "top_p", "top_k")}
        return rest | {"do_sample": False}
    return {"do_sample": True, **gen_params} if "temperature" in gen_params else gen_params


def _library(name: str) -> Any:
    return require(name, extra="transformers", purpose="HFTransformer")
