"""Reads config text: comments, trailing commas and `${NAME}` variables. Errors never quote it, as it may hold keys."""

import json
import os
import re
from pathlib import Path
from typing import Any

from convo.runtime._errors import ConfigError
from convo.runtime._limits import limits, past_limit
from convo.runtime._secrets import keep_private
from convo.runtime._text import decode

_STRING = r'"(?>(?:[^"\\\n]|\\.)*)"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|#[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])", re.DOTALL)
_BRACKET = re.compile(rf"{_STRING}|([\[{{])|([\]}}])", re.DOTALL)
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")


def read_text(path: Path) -> str:
    """Read the Unicode file at `path`, and mark it as private. Raises `ConfigError` if it cannot be read or decoded."""
    keep_private(path)
    try:
        with path.open("rb") as file:
            raw = file.read(limits.config_bytes + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if len(raw) > limits.config_bytes:
        raise past_limit(str(path), "config_bytes")
    try:
        # JSON and YAML allow only Unicode. Naming the encoding also avoids importing a detector at start-up.
        return decode(raw, [json.detect_encoding(raw)], errors="strict").text.replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
    raise ConfigError(f"{path}, line {line}: this is not UTF-8 or UTF-16 text. Save the file as UTF-8.")


def plain_json(text: str) -> str:
    """`text` with comments and trailing commas turned to spaces, so that every position stays where it was."""
    for extra in (_COMMENT, _TRAILING_COMMA):
        text = extra.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    return text


def parse_json(text: str, source: str) -> Any:
    """Parse `text` as JSON with comments and trailing commas. A `ConfigError` names `source`, the line and column."""
    if len(text) > limits.config_bytes:
        raise past_limit(source, "config_bytes")
    text = plain_json(text)
    depth = 0
    for found in _BRACKET.finditer(text):
        depth += bool(found[1]) - bool(found[2])
        if depth > limits.config_depth:
            raise past_limit(source, "config_depth")
    if not text.strip():
        raise ConfigError(f"{source}, line 1: there is nothing here yet. Fill it in.")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"{source}, line {error.lineno}, column {error.colno}: {error.msg.removesuffix(' at')}."
        if text[error.pos : error.pos + 1] in ("'", "“", "”"):
            problem += ' JSON takes only plain double quotes (").'
        elif text.startswith("```", error.pos):
            problem += " This is a Markdown fence. Remove it."
    raise ConfigError(problem)  # outside the handler, since the JSON error carries the whole text


def expand_variables(value: Any) -> Any:
    """Return `value` with each `${NAME}` that is set filled in. The rest stay, so that unused entries need no key."""
    if isinstance(value, str):
        return _VARIABLE.sub(lambda found: os.environ.get(found[1]) or found[0], value) if "${" in value else value
    if isinstance(value, dict):
        return {key: expand_variables(item) for key, item in value.items()}
    if isinstance(value, list):
        return [expand_variables(item) for item in value]
    return value


def require_variables(value: Any) -> Any:
    """Return `value`, a string or dict, with each `${NAME}` filled in. Raises `ConfigError` if one is not set."""
    if isinstance(value, dict):
        return {key: require_variables(item) for key, item in value.items()}
    if isinstance(value, str):
        for name in _VARIABLE.findall(value):
            if not os.environ.get(name):
                raise ConfigError(f"the environment variable {name} is not set")
    return expand_variables(value)
