"""Builds objects from their descriptions, such as `dict(type=GPTAPI, model="gpt-4o")`."""

import pkgutil
import re
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from convo.layers._lagent_names import other_names
from convo.runtime._errors import ConfigError

__all__ = ["create_object", "filter_suffix", "load_class_from_string"]


def create_object(config: Any = None) -> Any:
    """Build what a dict describes. Its "type" is a class or a dotted path to one, and its other keys are arguments.

    Args:
        config: The dict, which is not changed. Anything else is returned as it is.

    Returns:
        An instance of the class. If the type is a function, that function with the arguments bound.

    Raises:
        ConfigError: If there is no "type", or it names nothing that can be called.

    Example:
        ```python
        llm = create_object({"type": "convo.layers.llms.GPTAPI", "model": "gpt-4o"})
        ```
    """
    if not isinstance(config, Mapping):
        return config
    arguments = dict(config)
    if "type" not in arguments:
        raise ConfigError(f'This dict needs a "type", which is the class to build. Its keys are {list(config)}.')
    kind = arguments.pop("type")
    if isinstance(kind, str):
        kind = load_class_from_string(kind)
    if not callable(kind):
        raise ConfigError(f'"type" must be a class or a dotted path to one, not this {type(kind).__name__}.')
    return kind(**arguments) if isinstance(kind, type) else partial(kind, **arguments)


def load_class_from_string(class_path: str, path: str | None = None) -> Any:
    """Import a class or a function by name.

    Args:
        class_path: Such as "shop.tools.Till". One that begins with "lagent." is looked up in `convo.layers`.
        path: A folder to search first.

    Raises:
        ConfigError: If there is nothing of that name.
    """
    if path:
        sys.path.insert(0, path)
    try:
        module, _, name = re.sub(r"^lagent\.", "convo.layers.", class_path).rpartition(".")
        return pkgutil.resolve_name(f"{module}:{name}")
    except (ModuleNotFoundError, AttributeError, ValueError) as error:
        raise ConfigError(
            f"{class_path!r} cannot be imported ({error}). Give a full path, such as 'convo.layers.llms.GPTAPI'."
        ) from error
    finally:
        if path:
            sys.path.remove(path)


def filter_suffix(response: str | Sequence[str], suffixes: Sequence[str] | None = None) -> Any:
    """Return `response`, a text or a list of texts, with each text cut where the first of `suffixes` begins."""
    if not isinstance(response, str):
        return [filter_suffix(each, suffixes) for each in response]
    return response[: min((response.index(each) for each in suffixes or () if each in response), default=None)]


def _built(given: Any) -> Any:
    """As `create_object`, for a place that also takes dicts of other kinds, such as an `llm_config`."""
    kind = given.get("type") if isinstance(given, Mapping) else None
    return create_object(given) if callable(kind) or (isinstance(kind, str) and "." in kind) else given


if not TYPE_CHECKING:
    __path__ = []  # in Lagent this is a package
    __getattr__ = other_names(__name__)
