"""A prompt with fields to fill in."""

from typing import Any

from convo.layers._lagent_names import LagentLeftOutError
from convo.runtime._errors import ConfigError


class PromptTemplate:
    """A prompt with `{name}` fields. As the template of a `ReAct`, it may use `{action_info}` and `{output_format}`.

    Args:
        template: The text, in the syntax of `str.format`.
        format_type: Only "json", which is Lagent's name for that syntax.
    """

    def __init__(self, template: str, format_type: str = "json") -> None:
        if format_type != "json":
            raise LagentLeftOutError(
                f"{format_type} templates", "{name} fields, or the text that your template renders"
            )
        self.template = template
        self.format_type = format_type

    def __str__(self) -> str:
        return self.template

    def format(self, **fields: Any) -> str:
        """Return the text with its `fields` filled in.

        Raises:
            ConfigError: If the template has another field.
        """
        try:
            return self.template.format(**fields)
        except (KeyError, IndexError) as error:
            raise ConfigError(f"The template has no value for {error}. Give one, or double its braces.") from None
