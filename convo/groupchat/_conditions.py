"""The conditions under which an agent hands a chat on.

They are pydantic models, since programs written for AG2 subclass them and declare fields.
"""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from convo.groupchat._expressions import ContextExpression
from convo.runtime._context import ContextVariables, check_template, context_of, fill_template
from convo.runtime._messages import MessageDict

_Expression = Annotated[
    ContextExpression, BeforeValidator(lambda given: ContextExpression(given) if isinstance(given, str) else given)
]


class _Model(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid", defer_build=True)


class ContextStr(_Model):
    """Text that is filled from the context. `template` has `{name}` for each variable.

    A value goes in as plain text, even if it has braces.
    """

    template: Annotated[str, AfterValidator(check_template)]

    def __init__(self, template: str, **fields: Any) -> None:
        super().__init__(**fields | {"template": template})

    def format(self, context_variables: ContextVariables) -> str:
        """The text, with the values in `context_variables`. Raises `KeyError` if one is missing."""
        return fill_template(self.template, context_variables)


class LLMCondition(_Model):
    """The base of the conditions that a model judges."""

    def get_prompt(self, agent: Any, messages: list[MessageDict]) -> str:
        """When the model of `agent`, about to reply to `messages`, should hand over."""
        raise NotImplementedError(f"{type(self).__name__} needs a get_prompt(agent, messages) method.")


class StringLLMCondition(LLMCondition):
    """`prompt` says when the model should hand over."""

    prompt: str

    def __init__(self, prompt: str, **fields: Any) -> None:
        super().__init__(**fields | {"prompt": prompt})

    def get_prompt(self, agent: Any, messages: list[MessageDict]) -> str:
        return self.prompt


class ContextStrLLMCondition(LLMCondition):
    """`context_str`, filled before each reply, says when the model should hand over."""

    context_str: ContextStr

    def __init__(self, context_str: ContextStr | str, **fields: Any) -> None:
        filled = ContextStr(context_str) if isinstance(context_str, str) else context_str
        super().__init__(**fields | {"context_str": filled})

    def get_prompt(self, agent: Any, messages: list[MessageDict]) -> str:
        return self.context_str.format(context_of(agent))


class ContextCondition(_Model):
    """The base of the conditions that the context variables decide."""

    def evaluate(self, context_variables: ContextVariables) -> bool:
        """Whether it holds for `context_variables`."""
        raise NotImplementedError(f"{type(self).__name__} needs an evaluate(context_variables) method.")


class StringContextCondition(ContextCondition):
    """Holds if the variable called `variable_name` is set and true."""

    variable_name: str

    def __init__(self, variable_name: str, **fields: Any) -> None:
        super().__init__(**fields | {"variable_name": variable_name})

    def evaluate(self, context_variables: ContextVariables) -> bool:
        return bool(context_variables.get(self.variable_name))


class ExpressionContextCondition(ContextCondition):
    """Holds if `expression` does."""

    expression: _Expression

    def __init__(self, expression: ContextExpression | str, **fields: Any) -> None:
        super().__init__(**fields | {"expression": expression})

    def evaluate(self, context_variables: ContextVariables) -> bool:
        return self.expression.evaluate(context_variables)


class AvailableCondition(_Model):
    """The base of the conditions that say whether a handoff is considered at all."""

    def is_available(self, agent: Any, messages: list[MessageDict]) -> bool:
        """Whether it is, when `agent` is about to reply to `messages`."""
        raise NotImplementedError(f"{type(self).__name__} needs an is_available(agent, messages) method.")


class StringAvailableCondition(AvailableCondition):
    """Holds if the variable called `context_variable` is set and true."""

    context_variable: str

    def __init__(self, context_variable: str, **fields: Any) -> None:
        super().__init__(**fields | {"context_variable": context_variable})

    def is_available(self, agent: Any, messages: list[MessageDict]) -> bool:
        return bool(context_of(agent).get(self.context_variable))


class ExpressionAvailableCondition(AvailableCondition):
    """Holds if `expression` does."""

    expression: _Expression

    def __init__(self, expression: ContextExpression | str, **fields: Any) -> None:
        super().__init__(**fields | {"expression": expression})

    def is_available(self, agent: Any, messages: list[MessageDict]) -> bool:
        return self.expression.evaluate(context_of(agent))
