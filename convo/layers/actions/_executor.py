"""The executor, which finds actions by name and runs hooks around their calls."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from convo.layers._calls import call_override, in_session
from convo.layers._hook_list import HookList, RemovableHandle, methods_named
from convo.layers._messages import text_of
from convo.layers.actions._action import BaseAction, action_call
from convo.layers.actions._description import DescriptionOptions, describe
from convo.layers.actions._running import ActionCall, parse_if_json, run_calls
from convo.layers.schema import ActionReturn, AgentMessage, FunctionCall, ToolStatusCode
from convo.layers.utils import create_object
from convo.runtime._drive import await_if_needed, is_replaced, run_async, run_sync
from convo.runtime._errors import MisuseError
from convo.tools._tool import Tool, as_tool


class ActionExecutor:
    """Holds actions by name, and runs them. An action's error is returned as a result, not raised.

    What it returns is rebuilt from what a journal would hold: `result` is what the action returned, after a round trip
    through JSON, and `url` is not kept.

    Args:
        actions: An action, a toolkit, a tool, a function or a `dict(type=...)`; or several, in a list or another
            executor.
        hooks: `Hook` objects, whose `before_action` and `after_action` run in this order around each message.

    Example:
        ```python
        def add(a: int, b: int) -> int:
            return a + b

        ActionExecutor([add]).forward("add", {"a": 1, "b": 2}).result  # 3
        ```
    """

    def __init__(self, actions: Any = (), *, hooks: Any = None) -> None:
        self.actions: dict[str, Tool] = {}
        self._hooks = HookList(hooks)
        self.add_action(actions)

    def __contains__(self, name: str) -> bool:
        return self._key_of(name) is not None or self._tool_named(name) is not None

    def __setitem__(self, name: str, action: Any) -> None:
        """Add `action` under its own name, in place of any that is called `name` or has that name."""
        added = ActionExecutor(action).actions
        self.actions.pop(self._key_of(name) or name, None)
        self.actions |= added

    def __delitem__(self, name: str) -> None:
        del self.actions[self._key_of(name) or name]

    def __call__(self, message: AgentMessage, session_id: Any = 0, **kwargs: Any) -> AgentMessage:
        """Run the hooks and the action that a message asks for.

        Args:
            message: Once the `before_action` hooks have run, its content is {"name": ..., "parameters": ...} or a
                `FunctionCall`.
            session_id: Given to the hooks. An IPython action has a kernel for each.
            **kwargs: Passed to a subclass's `forward`.

        Returns:
            A message whose content is an `ActionReturn`, or whatever the `after_action` hooks made of it.
        """
        return run_sync(self._respond(message, session_id, kwargs))

    def add_action(self, action: Any) -> None:
        """Add `action`, which is anything that the constructor takes. Another executor brings its hooks along.

        Raises:
            MisuseError: If it is a class and not an instance, or another action has its name.
        """
        action = create_object(action)
        if isinstance(action, ActionExecutor):
            for hook in [each for each in action._hooks if each not in self._hooks]:  # one may be a guard
                self._hooks.add(hook)
            action = action.actions.values()
        if isinstance(action, Iterable) and not isinstance(action, str):
            for each in list(action):
                self.add_action(each)
            return
        if isinstance(action, type):
            raise MisuseError(f"An action is an object, not a class. Write {action.__name__}().")
        if isinstance(action, Tool) and not hasattr(action, "function"):
            raise MisuseError(f"{type(action).__name__}.__init__ must call super().__init__().")
        tool = action if isinstance(action, Tool) else as_tool(action)
        if self.actions.setdefault(tool.name, tool) is not tool:
            raise MisuseError(f"Two actions are named {tool.name!r}. Give one of them another name.")

    def register_hook(self, hook: Any) -> RemovableHandle:
        """Add `hook`, a `Hook` that runs around each action, and return a handle whose `remove()` takes it off."""
        return self._hooks.add(hook)

    def keys(self) -> list[str]:
        """Return the name that Lagent gives each action, which by default is that of its class."""
        return [_lagent_name(each) for each in self.actions.values()]

    def description(self) -> list[dict[str, Any]]:
        """Return the name, description and parameter schema of each action, and of each method of a toolkit."""
        return [tool.schema["function"] | {"name": name} for name, tool in self._tools().items()]

    def forward(self, name: str, parameters: Any = None) -> ActionReturn:
        """Run one action, without the hooks.

        Args:
            name: The action's name, or "Toolkit.method".
            parameters: A dict or JSON text. For an action that needs just one argument, the bare value will do.

        Returns:
            The result, or the error in `errmsg`. An unknown name and bad arguments are reported there too.
        """
        return run_sync(self._forward(name, parameters))

    async def aforward(self, name: str, parameters: Any = None) -> ActionReturn:
        """The async form of `forward`: run the action called `name` with `parameters`."""
        return await run_async(self._forward(name, parameters))

    def _tools(self) -> dict[str, Tool]:
        """What can be called, by the names that a model is told in a prompt."""
        tools: dict[str, Tool] = {}
        for name, action in self.actions.items():
            if isinstance(action, BaseAction) and action.is_toolkit:
                tools |= {f"{name}.{method}": each for method, each in action._method_actions.items()}
            else:
                tools[name] = action
        return tools

    def _api_descriptions(self) -> list[tuple[str | None, dict[str, Any]]]:
        """Lagent's description of all that can be called, each after the name of its toolkit, if it has one."""
        found: list[tuple[str | None, dict[str, Any]]] = []
        for action in self.actions.values():
            if not isinstance(action, BaseAction):
                own = {"name": action.name, "description": action.description}
                found.append((None, describe(action.function, DescriptionOptions()) | own))
            elif action.is_toolkit:
                found += [(action._lagent_name, each) for each in action.api_description["api_list"]]
            else:
                found.append((None, action.api_description))
        return found

    def _key_of(self, name: str) -> str | None:
        if name in self.actions:
            return name
        return next((key for key, action in self.actions.items() if _lagent_name(action) == name), None)

    def _tool_named(self, name: str) -> Tool | None:
        own, _, method = name.partition(".")
        action = self.actions.get(self._key_of(own) or own)
        if isinstance(action, BaseAction):
            return action._action_for_method(method or "run")
        if action is not None:
            return None if method else action
        return next((each for each in self._tools().values() if each.name == name), None)

    def _call_of(self, name: Any, parameters: Any) -> ActionCall:
        return action_call(str(name), self._tool_named(str(name)), parameters)

    async def _forward(self, name: str, parameters: Any) -> ActionReturn:
        return (await run_calls([self._call_of(name, parameters)], self._tools(), self))[0]

    async def _respond(self, message: AgentMessage, session_id: Any, options: Mapping[str, Any]) -> AgentMessage:
        if not isinstance(message, AgentMessage):
            raise MisuseError(_HOW_TO_CALL)
        with in_session(session_id):
            asked = _asked_for(await self._through_hooks("before_action", self._hooks, message, session_id))
            if isinstance(asked, ActionReturn):
                returned: Any = asked
            elif is_replaced(self, ActionExecutor, "forward"):
                returned = await call_override(partial(self.forward, asked.name, asked.parameters, **options))
            else:
                returned = await self._forward(asked.name, asked.parameters)
            return await self._through_hooks("after_action", self._hooks, self._as_reply(returned), session_id)

    async def _run_for(self, agent: Any, calls: Sequence[ActionCall], session_id: Any) -> list[ActionReturn]:
        """Run the calls of one of a model's replies, between the hooks of this executor and those of the agent."""
        hooks = [*self._hooks, *(each for each in agent._call_hooks if each not in self._hooks)]
        checked = [await self._before_call(agent.name, call, hooks, session_id) for call in calls]
        results = iter(await run_calls([each for each in checked if isinstance(each, ActionCall)], self._tools(), self))
        returns = [next(results) if isinstance(each, ActionCall) else each for each in checked]
        return [await self._after_call(each, hooks, session_id) for each in returns]

    async def _before_call(
        self, sender: str, call: ActionCall, hooks: list[Any], session_id: Any
    ) -> ActionCall | ActionReturn:
        if not hooks:
            return call
        original = FunctionCall(call.name, parse_if_json(call.arguments))
        action = {"name": original.name, "parameters": original.parameters}
        parsed = {"tool_type": "plugin", "thought": "", "action": action, "status": ToolStatusCode.VALID_TOOL}
        message = AgentMessage(sender=sender, content=action, formatted=parsed)
        asked = _asked_for(await self._through_hooks("before_action", hooks, message, session_id))
        if isinstance(asked, ActionReturn):
            return replace(asked, args=asked.args or original.parameters, type=asked.type or call.name)
        if asked == original:
            return call
        return ActionCall(asked.name, asked.parameters, self._tool_named(asked.name), call.call_id)

    async def _after_call(self, returned: ActionReturn, hooks: list[Any], session_id: Any) -> ActionReturn:
        if not hooks:
            return returned
        reply = await self._through_hooks("after_action", hooks, self._as_reply(returned), session_id)
        if isinstance(reply.content, ActionReturn):
            return reply.content
        return (
            replace(returned, errmsg=text_of(reply)) if returned._problem else replace(returned, result=reply.content)
        )

    async def _through_hooks(
        self, method: str, hooks: Iterable[Any], message: AgentMessage, session_id: Any
    ) -> AgentMessage:
        """Hooks get a copy, since they edit it and the original may be in an agent's memory."""
        functions = methods_named(method, hooks)
        message = copy.deepcopy(message) if functions else message
        for function in functions:
            if (changed := await await_if_needed(function(self, message, session_id))) is not None:
                is_whole = isinstance(changed, AgentMessage)
                message = changed if is_whole else message.model_copy(update={"content": changed})
        return message

    def _as_reply(self, returned: Any) -> AgentMessage:
        if isinstance(returned, AgentMessage):
            return returned
        return AgentMessage(sender=type(self).__name__, content=returned)


class AsyncActionExecutor(ActionExecutor):
    """An `ActionExecutor` whose call and `forward` are awaited. It takes sync and async actions alike."""

    async def __call__(self, message: AgentMessage, session_id: Any = 0, **kwargs: Any) -> AgentMessage:  # type: ignore[override]
        """The async form of calling an `ActionExecutor` with `message` in the session `session_id`."""
        return await run_async(self._respond(message, session_id, kwargs))

    async def forward(self, name: str, parameters: Any = None) -> ActionReturn:  # type: ignore[override]
        """The async form of `ActionExecutor.forward`: run the action called `name` with `parameters`."""
        return await self.aforward(name, parameters)


_HOW_TO_CALL = (
    'Pass AgentMessage(content={"name": ..., "parameters": ...}), or use forward(name, ...). '
    "To pass a parsed reply, give the executor hooks=[InternLMActionProcessor()]."
)


def _asked_for(message: AgentMessage) -> FunctionCall | ActionReturn:
    """The call in a message, or the result that a hook gave in its place."""
    content = message.content
    if isinstance(content, FunctionCall | ActionReturn):
        return content
    if not isinstance(content, Mapping) or "name" not in content:
        raise MisuseError(_HOW_TO_CALL)
    return FunctionCall(content["name"], content.get("parameters"))


def _lagent_name(action: Tool) -> str:
    return action._lagent_name if isinstance(action, BaseAction) else action.name
