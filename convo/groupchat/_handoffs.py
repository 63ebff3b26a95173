"""`Handoffs`: an agent's rules for where a pattern group's chat goes from it."""

from collections.abc import Iterable
from typing import Any, Self, TypeVar

from convo.agents._protocols import Agent
from convo.groupchat._conditions import (
    AvailableCondition,
    ContextCondition,
    ExpressionAvailableCondition,
    ExpressionContextCondition,
    LLMCondition,
    StringAvailableCondition,
    StringLLMCondition,
)
from convo.groupchat._expressions import ContextExpression
from convo.groupchat._targets import TransitionTarget, as_target
from convo.runtime._context import context_of
from convo.runtime._messages import MessageDict
from convo.tools._tool import check_name

T = TypeVar("T")

_Availability = AvailableCondition | ContextExpression | str | None


class OnCondition:
    """A handoff that the agent's model may choose. It is offered as a tool with no parameters.

    Args:
        target: Where the chat goes.
        condition: When the model should choose it: an `LLMCondition`, or text.
        available: When it is offered at all. By default always. It is tested before each reply.
        llm_function_name: The tool's name. By default it is made from the target's.
    """

    def __init__(
        self,
        *,
        target: TransitionTarget | Agent,
        condition: LLMCondition | str,
        available: _Availability = None,
        llm_function_name: str | None = None,
    ) -> None:
        self.target, self.available = as_target(target), _availability(available)
        self.condition = _checked(
            StringLLMCondition(condition) if isinstance(condition, str) else condition, LLMCondition
        )
        self.llm_function_name = None if llm_function_name is None else check_name(llm_function_name)


class OnContextCondition:
    """A handoff that the context variables decide, with no model call.

    A circle of these handoffs is an error as soon as it comes round with the context unchanged.

    Args:
        target: Where the chat goes.
        condition: When: a `ContextCondition` or a `ContextExpression`. By default always.
        available: When it is tested at all. By default always.
    """

    def __init__(
        self,
        *,
        target: TransitionTarget | Agent,
        condition: ContextCondition | ContextExpression | None = None,
        available: _Availability = None,
    ) -> None:
        self.target, self.available = as_target(target), _availability(available)
        given = ExpressionContextCondition(condition) if isinstance(condition, ContextExpression) else condition
        self.condition = None if given is None else _checked(given, ContextCondition)


class Handoffs:
    """An agent's rules for where a pattern group's chat goes from it. Each method returns this object, to chain.

    Args:
        context_conditions: Tested in order when the agent's turn begins. The first that holds takes the turn away.
        llm_conditions: Offered to its model.
        after_works: Tested in order when it has replied with no tool call.
    """

    def __init__(
        self,
        context_conditions: Iterable[OnContextCondition] = (),
        llm_conditions: Iterable[OnCondition] = (),
        after_works: Iterable[OnContextCondition] = (),
    ) -> None:
        self.context_conditions: list[OnContextCondition] = []
        self.llm_conditions: list[OnCondition] = []
        self.after_works: list[OnContextCondition] = []
        self.add_context_conditions(context_conditions).add_llm_conditions(llm_conditions).add_after_works(after_works)

    def add_context_condition(self, condition: OnContextCondition) -> Self:
        """Test `condition` whenever the agent's turn begins."""
        return self.add_context_conditions([condition])

    def add_context_conditions(self, conditions: Iterable[OnContextCondition]) -> Self:
        """Test these `conditions`, in order, whenever the agent's turn begins."""
        self.context_conditions += [_checked(each, OnContextCondition) for each in conditions]
        return self

    def add_llm_condition(self, condition: OnCondition) -> Self:
        """Offer `condition` to the agent's model."""
        return self.add_llm_conditions([condition])

    def add_llm_conditions(self, conditions: Iterable[OnCondition]) -> Self:
        """Offer these `conditions` to the agent's model."""
        self.llm_conditions += [_checked(each, OnCondition) for each in conditions]
        return self

    def add(self, condition: OnCondition | OnContextCondition) -> Self:
        """Add a `condition` of either kind."""
        if isinstance(condition, OnContextCondition):
            return self.add_context_condition(condition)
        return self.add_llm_condition(condition)

    def add_many(self, conditions: Iterable[OnCondition | OnContextCondition]) -> Self:
        """Add `conditions` of either kind."""
        for each in conditions:
            self.add(each)
        return self

    def set_after_work(self, target: TransitionTarget) -> Self:
        """Go to `target` whenever the agent has replied with no tool call. This replaces all other after-work."""
        self.after_works = [OnContextCondition(target=target)]
        return self

    def add_after_work(self, condition: OnContextCondition) -> Self:
        """Test `condition` when the agent has replied with no tool call."""
        return self.add_after_works([condition])

    def add_after_works(self, conditions: Iterable[OnContextCondition]) -> Self:
        """Test these `conditions` when the agent has replied with no tool call. The latest plain one comes last."""
        every = [*self.after_works, *(_checked(each, OnContextCondition) for each in conditions)]
        plain = list(filter(always_holds, every))
        self.after_works = [each for each in every if not always_holds(each)] + plain[-1:]
        return self

    def clear(self) -> Self:
        """Remove every rule."""
        self.context_conditions, self.llm_conditions, self.after_works = [], [], []
        return self

    def _targets(self) -> list[TransitionTarget]:
        rules: list[Any] = [*self.context_conditions, *self.llm_conditions, *self.after_works]
        return [rule.target for rule in rules]


def handoffs_of(agent: object) -> Handoffs:
    """An agent has none if a subclass uses that name for something of its own."""
    handoffs = getattr(agent, "handoffs", None)
    return handoffs if isinstance(handoffs, Handoffs) else Handoffs()


def always_holds(rule: OnContextCondition) -> bool:
    return rule.condition is None and rule.available is None


def is_available(rule: OnCondition | OnContextCondition, agent: Any, messages: list[MessageDict]) -> bool:
    return rule.available is None or rule.available.is_available(agent, messages)


def first_target(rules: list[OnContextCondition], agent: Any, messages: list[MessageDict]) -> TransitionTarget | None:
    """That of the first rule which holds."""
    available = (rule for rule in rules if is_available(rule, agent, messages))
    holding = (rule for rule in available if rule.condition is None or rule.condition.evaluate(context_of(agent)))
    return next((rule.target for rule in holding), None)


def _availability(given: Any) -> AvailableCondition | None:
    if isinstance(given, str):
        return StringAvailableCondition(given)
    if isinstance(given, ContextExpression):
        return ExpressionAvailableCondition(given)
    return None if given is None else _checked(given, AvailableCondition)


def _checked(given: Any, kind: type[T]) -> T:
    if not isinstance(given, kind):
        raise _WrongKind(f"Pass a kind of {kind.__name__} here, not a {type(given).__name__}.")
    return given


class _WrongKind(TypeError, ValueError):
    """AG2 raises one or the other, by where the mistake is."""
