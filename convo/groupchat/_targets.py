"""Where a chat can be handed to, and the results with which tools and functions hand it there.

A target only says where. `_routing` follows it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from convo.runtime._annotations import signature_of
from convo.runtime._context import ContextVariables, check_template
from convo.runtime._effects import STORED_TARGET, ToolOutcome
from convo.runtime._errors import HandoffError
from convo.runtime._wording import handoff_note, handoff_target

_NESTED_KEYS = ("chat_queue", "reply_func_from_nested_chats", "config", "use_async")


class TransitionTarget:
    """The base of the places that a chat can be handed to.

    A tool cannot return a `NestedChatTarget`, a `GroupChatTarget` or a `FunctionTarget`.
    """

    def display_name(self) -> str:
        """What it is called in messages."""
        return _NAMES.get(type(self), type(self).__name__)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self.display_name())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, vars(self).values()))})"


class AgentNameTarget(TransitionTarget):
    """The member whose name is `agent_name`."""

    def __init__(self, agent_name: str) -> None:
        if not isinstance(agent_name, str):
            raise TypeError(f"AgentNameTarget takes a name, not {agent_name!r}. For an agent, use AgentTarget.")
        self.agent_name = agent_name

    def display_name(self) -> str:
        return self.agent_name


class AgentTarget(AgentNameTarget):
    """The member `agent`."""

    def __init__(self, agent: Any) -> None:
        if not hasattr(agent, "receive"):
            raise TypeError(f"AgentTarget takes an agent, not {agent!r}. For a name, use AgentNameTarget.")
        super().__init__(agent.name)


class RandomAgentTarget(TransitionTarget):
    """One of `agents`, or of those names, at random."""

    def __init__(self, agents: Sequence[Any]) -> None:
        self.agent_names: list[str] = [each if isinstance(each, str) else each.name for each in agents]
        if not self.agent_names:
            raise ValueError("RandomAgentTarget needs at least one agent.")


class RevertToUserTarget(TransitionTarget):
    """The pattern's `user_agent`. If it has none, whoever runs its `manager()`."""


class TerminateTarget(TransitionTarget):
    """Nobody: the chat ends."""


class StayTarget(TransitionTarget):
    """The same agent again."""


class AskUserTarget(TransitionTarget):
    """Whichever member a person picks."""


@dataclass
class GroupManagerSelectionMessageString:
    """`message` is what the manager's model is asked. `{agentlist}` in it stands for the members' names."""

    message: str


@dataclass
class GroupManagerSelectionMessageContextStr:
    """`context_str_template` is what the manager's model is asked, with `{agentlist}` and any context variables."""

    context_str_template: str

    def __post_init__(self) -> None:
        check_template(self.context_str_template)


class GroupManagerTarget(TransitionTarget):
    """Whichever member the manager's model picks from their descriptions.

    Args:
        selection_message: What that model is asked after the conversation, in place of the usual question.
    """

    def __init__(
        self,
        selection_message: GroupManagerSelectionMessageString | GroupManagerSelectionMessageContextStr | None = None,
    ) -> None:
        is_text = isinstance(given := selection_message, str)
        self.selection_message = GroupManagerSelectionMessageString(str(given)) if is_text else given


class NestedChatTarget(TransitionTarget):
    """Chats outside the group. Their summary joins the conversation, and then the agent that chose them speaks again.

    Args:
        nested_chat_config: `chat_queue`, and perhaps `reply_func_from_nested_chats`, `config` and `use_async`, as for
            `register_nested_chats`.
    """

    def __init__(self, nested_chat_config: Mapping[str, Any]) -> None:
        if not isinstance(nested_chat_config, Mapping) or not nested_chat_config.get("chat_queue"):
            raise ValueError('nested_chat_config needs a list of chats, as in {"chat_queue": [{"recipient": agent}]}.')
        if unknown := nested_chat_config.keys() - {*_NESTED_KEYS, "trigger", "position"}:
            raise ValueError(f"nested_chat_config has no key {min(unknown)!r}. Its keys are {', '.join(_NESTED_KEYS)}.")
        own_reply = callable(nested_chat_config.get("reply_func_from_nested_chats"))
        for number, chat in enumerate(() if own_reply else nested_chat_config["chat_queue"], 1):
            if not (isinstance(chat, Mapping) and hasattr(chat.get("recipient"), "receive")):
                raise ValueError(f"Chat {number} in the chat_queue must be a dict with an agent as its recipient.")
        self.nested_chat_config = dict(nested_chat_config)


@dataclass(kw_only=True)
class GroupChatConfig:
    """A chat of the group in `pattern`, of up to `max_rounds`. `messages` opens it; by default, the last one does."""

    pattern: Any
    messages: str | list[dict[str, Any]] | None = None
    max_rounds: int = 20


class GroupChatTarget(TransitionTarget):
    """Another group's chat, as `group_chat_config` says. It is treated as a `NestedChatTarget` is."""

    def __init__(self, group_chat_config: GroupChatConfig) -> None:
        self.group_chat_config = group_chat_config


class FunctionTarget(TransitionTarget):
    """Wherever a function says. A resumed durable run calls it again, so put any side effect in a `convo.step`.

    Args:
        incoming_fn: `f(last_text, context_variables)`, sync or async, giving a `FunctionTargetResult` or a target.
        extra_args: More keywords for it.
    """

    def __init__(self, incoming_fn: Callable[..., Any], extra_args: Mapping[str, Any] | None = None) -> None:
        self.fn, self.extra_args = incoming_fn, dict(extra_args or {})
        try:
            signature_of(incoming_fn).bind("", None, **self.extra_args)
        except TypeError as error:
            raise ValueError(
                f"A FunctionTarget's function takes (last_text, context_variables) and its extra_args: {error}."
            ) from None

    def display_name(self) -> str:
        return str(getattr(self.fn, "__name__", "function"))


@dataclass(kw_only=True)
class FunctionTargetMessage:
    """`content`, for the member `msg_target` alone to read."""

    content: str
    msg_target: Any


@dataclass(kw_only=True)
class FunctionTargetResult:
    """What the function of a `FunctionTarget` gives.

    Args:
        target: Where the chat goes.
        messages: Text for the next speaker alone, or a list of `FunctionTargetMessage`.
        context_variables: Values to set in the shared context.
    """

    target: TransitionTarget
    messages: str | list[FunctionTargetMessage] | None = None
    context_variables: ContextVariables | None = None

    def __post_init__(self) -> None:
        self.target = as_target(self.target)


@dataclass(kw_only=True)
class ReplyResult:
    """What a tool returns in order to hand the chat on, as well as answer.

    Args:
        message: The result, which is all that the model sees.
        target: Who speaks next. By default the agent that called the tool.
        context_variables: Values to set in the shared context. Changes to the live object count without this.
    """

    message: Any
    target: TransitionTarget | None = None
    context_variables: ContextVariables | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.target = None if self.target is None else as_target(self.target)

    def __str__(self) -> str:
        return str(self.message)

    def model_dump(self) -> dict[str, Any]:
        """Its fields, by name."""
        return dict(vars(self))


class ConditionTarget(TransitionTarget):
    """The target of the caller's `OnCondition` at this `position`, which may hold what no journal can store."""

    def __init__(self, position: int) -> None:
        self.position = position


_NAMES: dict[type, str] = {
    RevertToUserTarget: "the user",
    TerminateTarget: "the end of the chat",
    StayTarget: "the same agent",
    AskUserTarget: "a person's choice",
    GroupManagerTarget: "the manager",
    RandomAgentTarget: "a random agent",
    NestedChatTarget: "a nested chat",
    GroupChatTarget: "another group",
}

# Journals hold these words.
_PLAIN = {"user": RevertToUserTarget, "terminate": TerminateTarget, "stay": StayTarget, "ask": AskUserTarget}


def as_target(given: Any) -> TransitionTarget:
    """An agent stands for its `AgentTarget`."""
    if isinstance(given, TransitionTarget):
        return given
    if hasattr(given, "receive"):
        return AgentTarget(given)
    is_class = isinstance(given, type) and issubclass(given, TransitionTarget)
    advice = f"Call it, as in {given.__name__}()." if is_class else "Use one such as AgentTarget(agent)."
    raise HandoffError(f"{given!r} is not a target. {advice}")


def handing_over(target: TransitionTarget) -> str:
    """What the conversation shows of a handoff. Stored runs have this wording in their requests."""
    return handoff_note(target.display_name())


def is_handing_over(content: object) -> bool:
    return isinstance(content, str) and handoff_target(content) is not None


def unpack_result(value: Any, context: ContextVariables, *, is_agent: bool) -> tuple[Any, dict[str, Any]]:
    """What a tool's value says to the model, and its handoff as fields for its result. Sets its variables."""
    if is_agent or isinstance(value, TransitionTarget):
        value = ReplyResult(message=handing_over(as_target(value)), target=value)
    if not isinstance(value, ReplyResult):
        return value, {}
    context.update(value.context_variables or {})
    if isinstance(value.target, AgentNameTarget):
        return value.message, {"next_speaker": value.target.agent_name}
    return value.message, {} if value.target is None else {STORED_TARGET: _stored_form(value.target)}


def target_in(outcome: ToolOutcome) -> TransitionTarget:
    match outcome.get("target", []):
        case []:
            return AgentNameTarget(outcome["next_speaker"] or "")
        case ["condition", position]:
            return ConditionTarget(position)
        case ["random", names]:
            return RandomAgentTarget(names)
        case ["manager", {"context_str_template": template}]:
            return GroupManagerTarget(GroupManagerSelectionMessageContextStr(template))
        case ["manager", message]:
            return GroupManagerTarget(message and GroupManagerSelectionMessageString(**message))
    return _PLAIN[outcome["target"][0]]()


def _stored_form(target: TransitionTarget) -> list[Any]:
    match target:
        case ConditionTarget():
            return ["condition", target.position]
        case RandomAgentTarget():
            return ["random", target.agent_names]
        case GroupManagerTarget(selection_message=message):
            return ["manager", None if message is None else vars(message)]
    for word, kind in _PLAIN.items():
        if isinstance(target, kind):
            return [word]
    raise HandoffError(
        f"A tool cannot return a {type(target).__name__}. Make it the target of a condition, or the agent's after-work."
    )
