"""Data files spell some characters as escapes, such as `\\u8336` for 茶. A search must see the characters."""

import html
import json
import re
from collections.abc import Callable

import yaml

# The closing quote is optional, so that a quote which is never closed is passed over once.
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"?', re.DOTALL)
_XML_REFERENCE = re.compile(r"&#?\w{1,8};")


def unescaped(text: str, kind: str) -> str:
    """The file is never parsed whole, so this also serves JSON with comments, JSON lines and a file cut short."""
    if kind in ("json", "jsonl", "ndjson", "jsonc", "geojson", "toml"):
        return _in_strings(text, json.loads)
    if kind in ("yaml", "yml"):
        return _in_strings(text, yaml.safe_load)
    if kind == "xml":
        return _XML_REFERENCE.sub(lambda found: html.unescape(found[0]), text)
    return text


def _in_strings(text: str, parse: Callable[[str], str]) -> str:
    def replace(found: re.Match[str]) -> str:
        if "\\" not in found[0]:
            return found[0]
        try:
            value = parse(found[0])
        except (ValueError, yaml.YAMLError):
            return found[0]
        if value.startswith(("{", "[")):  # JSON that was stored as a string
            value = unescaped(value, "json")
        return f'"{value}"'

    return _STRING.sub(replace, text)
