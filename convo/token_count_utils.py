"""Token counts: exact if tiktoken and its data are on this machine, and otherwise estimated."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from convo.models._prices import context_window
from convo.models._tokens import DEFAULT_MODEL, USUAL_IMAGE_TOKENS, count_text, download_tokenizer
from convo.runtime._messages import content_text

__all__ = [
    "count_token",
    "download_tokenizer",
    "get_max_token_limit",
    "num_tokens_from_functions",
    "percentile_used",
    "token_left",
]

_Countable = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]

# What OpenAI's chat format adds to the text.
_PER_MESSAGE, _PER_NAME, _PER_REQUEST = 3, 1, 3
_PER_FUNCTION_LIST, _PER_FUNCTION, _PER_PARAMETER_LIST, _PER_FIELD, _PER_CHOICE = 12, -2, 11, 2, 3

# Retired models that programs still name, and for which the price list has another window or none.
_OLD_WINDOWS = {
    "gpt-3.5-turbo-0301": 4096,
    "gpt-3.5-turbo-0613": 4096,
    "gpt-3.5-turbo-instruct": 4096,
    "gpt-4-32k": 32768,
    "gpt-4-32k-0314": 32768,
    "gpt-4-32k-0613": 32768,
}


def count_token(input: _Countable, model: str = DEFAULT_MODEL) -> int:
    """Count the tokens of a text or of a request.

    The count is exact if `tiktoken` (the `tokens` extra) is installed and has the model's tokenizer in its cache. Only
    `download_tokenizer` downloads one. A model that tiktoken does not know is counted with `cl100k_base`.

    Otherwise the count is an estimate: one token for up to 8 letters of a word, for up to 3 digits or punctuation
    marks, or for one Chinese, Japanese or Korean character. An image counts as 765 tokens.

    Args:
        input: A text, a message or a list of messages. Messages include the overhead of OpenAI's chat format.
        model: The model whose tokenizer to use.

    Raises:
        ValueError: `input` is none of those.
    """
    if isinstance(input, str):
        return count_text(input, model)
    messages = [input] if isinstance(input, Mapping) else input
    if not isinstance(messages, Sequence) or not all(isinstance(message, Mapping) for message in messages):
        raise ValueError(f"count_token takes a string, a message or a list of messages, not {input!r:.80}.")
    return _PER_REQUEST + sum(_message_tokens(message, model) for message in messages)


def get_max_token_limit(model: str = DEFAULT_MODEL) -> int:
    """The context window of `model`, in tokens, from `genai-prices`. Raises `KeyError` if it is not known."""
    name = re.sub(r"^gpt-?(3\.?5|4)", lambda found: "gpt-4" if found[1] == "4" else "gpt-3.5", model)
    if name in _OLD_WINDOWS:
        return _OLD_WINDOWS[name]
    if not (window := context_window(name)):
        raise KeyError(f"The context window of {model} is not known. Compare count_token with a limit of your own.")
    return window


def token_left(input: _Countable, model: str = DEFAULT_MODEL) -> int:
    """The tokens left in the context window of `model` after `input`, a text or messages. Negative if it overflows.

    Raises:
        KeyError: The model's context window is not known.
    """
    return get_max_token_limit(model) - count_token(input, model)


def percentile_used(input: _Countable, model: str = DEFAULT_MODEL) -> float:
    """The share of the context window of `model` that `input`, a text or messages, fills. 1 is all of it.

    Raises:
        KeyError: The model's context window is not known.
    """
    return count_token(input, model) / get_max_token_limit(model)


def num_tokens_from_functions(functions: Iterable[Mapping[str, Any]], model: str = DEFAULT_MODEL) -> int:
    """Estimate the tokens that `functions`, a list of function or tool schemas, add to a request to `model`."""
    return _PER_FUNCTION_LIST + sum(_function_tokens(each.get("function", each), model) for each in functions)


# Programs import AutoGen's two halves of `count_token`.
_num_token_from_text = _num_token_from_messages = count_token


def _message_tokens(message: Mapping[str, Any], model: str) -> int:
    total = _PER_MESSAGE + (_PER_NAME if message.get("name") else 0)
    for key, value in message.items():
        if key == "content" and isinstance(value, list):
            total += sum(_part_tokens(part, model) for part in value)
        elif value is not None:
            total += _value_tokens(value, model)
    return total


def _part_tokens(part: Any, model: str) -> int:
    is_image = isinstance(part, Mapping) and part.get("type") == "image_url"
    return USUAL_IMAGE_TOKENS if is_image else count_text(content_text([part]), model)


def _function_tokens(function: Mapping[str, Any], model: str) -> int:
    total = _PER_FUNCTION + count_text(function["name"], model) + count_text(function.get("description") or "", model)
    parameters = (function.get("parameters") or {}).get("properties")
    if parameters is None:
        return total
    for name, schema in parameters.items():
        total += count_text(name, model)
        for field, value in schema.items():
            if field == "enum":
                total += sum(_PER_CHOICE + _value_tokens(choice, model) for choice in value) - _PER_CHOICE
            else:
                total += _PER_FIELD + _value_tokens(value, model)
    return total + _PER_PARAMETER_LIST - (0 if parameters else _PER_FIELD)


def _value_tokens(value: Any, model: str) -> int:
    return count_text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str), model)
