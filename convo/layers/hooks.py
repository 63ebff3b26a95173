"""Code that runs around each call of an agent, and around each action."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from convo.layers._hook_list import RemovableHandle
from convo.layers._messages import text_of
from convo.layers.actions import ActionExecutor
from convo.layers.schema import ActionReturn, ActionStatusCode, AgentMessage, FunctionCall, ToolStatusCode
from convo.runtime._errors import MisuseError
from convo.runtime._secrets import redact

if TYPE_CHECKING:
    from convo.layers.agents._agent import Agent

__all__ = ["ActionPreprocessor", "Hook", "InternLMActionProcessor", "MessageLogger", "RemovableHandle"]

_CUT_OFF = "The call is cut off or is not valid, so nothing was run. Write it again, whole."
_NOT_A_CALL = 'Nothing was run. Write the call as {"name": "the tool", "parameters": {"an argument": "its value"}}.'


class Hook:
    """Code to run before and after each call of an agent, and each action. Override any method, which may be async.

    The action hooks run when an executor is called with a message, and around each call that a `ReAct` or a `FuncCall`
    makes, whether they were given to the executor or to the agent. `executor.forward` skips them. Hooks run again when
    a durable run is resumed.

    Example:
        ```python
        class Shout(Hook):
            def after_agent(self, agent, message, session_id):
                return message.content.upper()

        agent = Agent(llm_config, hooks=[Shout()])
        ```
    """

    def before_agent(self, agent: "Agent", message: list[AgentMessage], session_id: Any) -> Any:
        """Called before the incoming messages are stored.

        Args:
            agent: The agent that is being called.
            message: The list of incoming messages.
            session_id: The session of the call.

        Returns:
            A message or a list of them to use instead, or None to keep these.
        """

    def after_agent(self, agent: "Agent", message: AgentMessage, session_id: Any) -> Any:
        """Called after the reply is stored.

        Args:
            agent: The agent that was called.
            message: Its reply.
            session_id: The session of the call.

        Returns:
            A message or its content for the caller to get instead, or None. The memory keeps the original.
        """

    def before_action(self, executor: ActionExecutor, message: AgentMessage, session_id: Any) -> Any:
        """Called before an executor reads the call in a message.

        Args:
            executor: The executor that is being called.
            message: A copy of the message, which may be edited.
            session_id: The session of the call.

        Returns:
            A message or its content to use instead, or None. If the content is an `ActionReturn`, nothing is run, and
            that is the result.
        """

    def after_action(self, executor: ActionExecutor, message: AgentMessage, session_id: Any) -> Any:
        """Called with an action's result.

        Args:
            executor: The executor that was called.
            message: Its reply. For the first hook, the content is an `ActionReturn`.
            session_id: The session of the call.

        Returns:
            A message or its content for the caller to get instead, or None.
        """


class ActionPreprocessor(Hook):
    """Has an executor take the call from a reply's `formatted`, and answer with text.

    The call is a `FunctionCall`, or a dict with a "name" and "parameters", itself or under "action". One that is cut
    off or has another form is not run, and the answer says why.
    """

    def before_action(self, executor: ActionExecutor, message: AgentMessage, session_id: Any) -> Any:
        parsed = message.formatted
        if parsed is None and isinstance(message.content, Mapping | FunctionCall):
            return message
        if isinstance(parsed, Mapping) and parsed.get("status") == ToolStatusCode.PARSING_ERROR:
            content: Any = _refusal(_CUT_OFF)
        else:
            action = parsed.get("action", parsed) if isinstance(parsed, Mapping) else parsed
            content = self._call_in(action, executor) or _refusal(_NOT_A_CALL)
        return message.model_copy(update={"content": content})

    def after_action(self, executor: ActionExecutor, message: AgentMessage, session_id: Any) -> Any:
        if not isinstance(returned := message.content, ActionReturn):
            return message
        return message.model_copy(update={"content": returned._problem or returned.format_result()})

    def _call_in(self, action: Any, executor: ActionExecutor) -> dict[str, Any] | None:
        fields = vars(action) if isinstance(action, FunctionCall) else action
        if not (isinstance(fields, Mapping) and "name" in fields):
            return None
        return {"name": fields["name"], "parameters": fields.get("parameters", fields.get("arguments", {}))}


class InternLMActionProcessor(ActionPreprocessor):
    """An `ActionPreprocessor` for the replies that a `ToolParser` has read. Code goes to the executor's first action.

    Args:
        code_parameter: The argument of that action which takes the code.
    """

    def __init__(self, code_parameter: str = "command") -> None:
        self.code_parameter = code_parameter

    def _call_in(self, action: Any, executor: ActionExecutor) -> dict[str, Any] | None:
        if not isinstance(action, str):
            return super()._call_in(action, executor)
        if not executor.actions:
            raise MisuseError(
                "This executor has no action to run code with. Give it one, such as IPythonInteractive()."
            )
        return {"name": executor.keys()[0], "parameters": {self.code_parameter: action}}


class MessageLogger(Hook):
    """Logs each message that passes an agent or an executor, at the level INFO, with known secrets removed.

    Args:
        name: The logger's name. If logging has not been set up, it writes to standard error.
        add_file_handler: Whether to write to the file `<name>.log` as well.
    """

    def __init__(self, name: str = "lagent", add_file_handler: bool = False) -> None:
        self.logger = logging.getLogger(name)
        self.logger.setLevel(self.logger.level or logging.INFO)
        if not self.logger.hasHandlers():
            self.logger.addHandler(logging.StreamHandler())
        if add_file_handler and not any(isinstance(each, logging.FileHandler) for each in self.logger.handlers):
            self.logger.addHandler(logging.FileHandler(f"{name}.log", encoding="utf-8", delay=True))

    def before_agent(self, agent: "Agent", message: list[AgentMessage], session_id: Any) -> None:
        for each in message:
            self._log(each, session_id)

    def after_agent(self, agent: "Agent", message: AgentMessage, session_id: Any) -> None:
        self._log(message, session_id)

    def before_action(self, executor: ActionExecutor, message: AgentMessage, session_id: Any) -> None:
        self._log(message, session_id)

    def after_action(self, executor: ActionExecutor, message: AgentMessage, session_id: Any) -> None:
        self._log(message, session_id)

    def _log(self, message: AgentMessage, session_id: Any) -> None:
        self.logger.info("[session %s] %s: %s", session_id, message.sender, redact(text_of(message)))


def _refusal(problem: str) -> ActionReturn:
    return ActionReturn(errmsg=problem, state=ActionStatusCode.ARGS_ERROR)


if not TYPE_CHECKING:
    __path__ = []  # in Lagent this is a package
