"""A team file's handoffs: their fields, the mistakes that show at load, and the pattern group that they make."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from string import Formatter
from typing import Annotated, Any, Protocol, Self

from pydantic import AfterValidator, Field, model_validator

from convo.agents._conversable import ConversableAgent
from convo.groupchat._conditions import ExpressionAvailableCondition, ExpressionContextCondition, StringLLMCondition
from convo.groupchat._expressions import _GRAMMAR, ContextExpression
from convo.groupchat._handoffs import OnCondition, OnContextCondition
from convo.groupchat._manager import GroupChatManager
from convo.groupchat._patterns import DefaultPattern
from convo.groupchat._targets import AgentNameTarget, RevertToUserTarget, TerminateTarget, TransitionTarget
from convo.runtime._context import ContextVariables, check_template
from convo.teams._document import safe_name
from convo.teams._source import Mistake, Name, Section, suggestion

_USER, _END = "user", "end"


def _is_an_expression(text: str) -> str:
    try:
        ContextExpression(text)
    except ValueError:  # whose own text quotes the line
        raise Mistake(f"this is not a context expression. {_GRAMMAR}") from None
    return text


def _is_a_template(text: str) -> str:
    try:
        return check_template(text)
    except ValueError:
        raise Mistake("this is not a template. Write {name} for a context variable, and {{ or }} for a brace") from None


_Expression = Annotated[Name, AfterValidator(_is_an_expression)]
Template = Annotated[str, AfterValidator(_is_a_template)]


class RuleSection(Section):
    """An item of `after_work`."""

    _field_for_word = "to"

    to: Name
    test: _Expression | None = Field(default=None, alias="if")
    available: _Expression | None = None

    @property
    def expressions(self) -> dict[str, str]:
        return {field: text for field, text in (("available", self.available), ("if", self.test)) if text}


class HandoffSection(RuleSection):
    when: Name | None = None

    @model_validator(mode="after")
    def _has_one_condition(self) -> Self:
        if (self.when is None) == (self.test is None):
            raise Mistake(
                "give either `when`, in words for the model, or `if`, a context expression. "
                "For both, use `when` with `available`; for neither, use after_work"
            )
        if self.when and self.when.startswith("${"):
            raise Mistake("`when` is words for the model. A context expression goes under `if`", "when")
        return self


class _Assistant(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def handoffs(self) -> Sequence[HandoffSection]: ...
    @property
    def after_work(self) -> Sequence[RuleSection]: ...


def check_variables(template: str, context: Collection[str], *path: str | int) -> None:
    names = (name for _, name, _, _ in Formatter().parse(template) if name)
    _require_variables([name.replace("[", ".").partition(".")[0] for name in names], context, *path)


def check_handoffs(assistants: Mapping[int, _Assistant], user: str, context: Mapping[str, Any]) -> None:
    """`assistants` are by their positions among the file's agents, and `user` is the user proxy's name."""
    names = [agent.name for agent in assistants.values()]
    targets = list(dict.fromkeys([*names, user, _USER, _END]))
    for index, agent in assistants.items():
        for rule, path in _rules_of(agent, "agents", index):
            if rule.to not in targets:
                raise Mistake(f"there is no such agent. {suggestion(rule.to, targets)}", *path, "to")
            if rule.to in {_USER, _END}.intersection(names) or rule.to == user == _END:
                raise Mistake("this word has a meaning of its own here. Rename the agent that has it", *path, "to")
            if rule.to == agent.name:
                raise Mistake("this agent would hand over to itself, in a circle. Name another", *path, "to")
            for field, text in rule.expressions.items():
                _require_variables(ContextExpression(text)._variables.values(), context, *path, field)
        for position, rule in enumerate(agent.after_work[:-1]):
            if not rule.expressions:
                problem = "this always holds, so the items after it never would. Give it an `if`, or put it last"
                raise Mistake(problem, "agents", index, "after_work", position)
    _refuse_circles(assistants, partial(_first_that_holds, ContextVariables(context)))
    for shared in (rule.expressions for agent in assistants.values() for rule in agent.handoffs if rule.test):
        _refuse_circles(assistants, partial(_first_if_it_tests, shared))


def pattern_manager(
    assistants: Collection[_Assistant],
    agents: Mapping[str, ConversableAgent],
    user: ConversableAgent,
    context: ContextVariables,
    max_rounds: int,
) -> GroupChatManager:
    def target(name: str) -> TransitionTarget:
        if name == _END:
            return TerminateTarget()
        return RevertToUserTarget() if name in (_USER, user.name) else AgentNameTarget(name)

    def built(rule: RuleSection) -> Any:
        available = ExpressionAvailableCondition(rule.available) if rule.available else None
        if isinstance(rule, HandoffSection) and rule.when:
            return OnCondition(target=target(rule.to), condition=StringLLMCondition(rule.when), available=available)
        condition = ExpressionContextCondition(rule.test) if rule.test else None
        return OnContextCondition(target=target(rule.to), condition=condition, available=available)

    for each in assistants:
        agents[each.name].handoffs.add_many(map(built, each.handoffs)).add_after_works(map(built, each.after_work))
    members = [agents[each.name] for each in assistants]
    return DefaultPattern(members[0], members, user, context_variables=context).manager(max_rounds)


def _rules_of(agent: _Assistant, *path: str | int) -> Iterator[tuple[RuleSection, tuple[str | int, ...]]]:
    for field, rules in (("handoffs", agent.handoffs), ("after_work", agent.after_work)):
        yield from ((rule, (*path, field, position)) for position, rule in enumerate(rules))


def _require_variables(names: Collection[str], context: Collection[str], *path: str | int) -> None:
    for name in names:
        if name not in context:
            advice = f"Give it a first value under `context`. {suggestion(name, context)}"
            raise Mistake(f"there is no context variable '{safe_name(name)}'. {advice}", *path)


def _refuse_circles(assistants: Mapping[int, _Assistant], taken: Callable[[_Assistant], int | None]) -> None:
    """`taken` gives the position of the handoff that would take an agent's turn away."""
    indexes = {agent.name: index for index, agent in assistants.items()}
    for name in indexes:
        path: list[str] = []
        while name in indexes and (position := taken(agent := assistants[indexes[name]])) is not None:
            path.append(name)
            if (name := agent.handoffs[position].to) in path:
                circle = " -> ".join(map(safe_name, [*path[path.index(name) :], name]))
                problem = f"these `if` handoffs go in a circle in which nobody replies: {circle}. Change one of them"
                raise Mistake(problem, "agents", indexes[agent.name], "handoffs", position)


def _first_that_holds(context: ContextVariables, agent: _Assistant) -> int | None:
    with suppress(ValueError):  # a first value, such as null, may not suit a test that is made only later
        for position, rule in enumerate(agent.handoffs):
            if rule.test and all(ContextExpression(text).evaluate(context) for text in rule.expressions.values()):
                return position
    return None


def _first_if_it_tests(expressions: Mapping[str, str], agent: _Assistant) -> int | None:
    """Handoffs with the same test all hold at once, whatever the context has become."""
    position = next((position for position, rule in enumerate(agent.handoffs) if rule.test), None)
    return position if position is not None and agent.handoffs[position].expressions == expressions else None
