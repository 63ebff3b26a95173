"""Agents whose model writes each call of a plugin, or its code, between markers, as InternLM's models do."""

import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from convo.layers.actions import (
    ActionExecutor,
    AsyncActionExecutor,
    AsyncIPythonInterpreter,
    IPythonInteractive,
)
from convo.layers.agents._agent import Agent, AsyncAgent
from convo.layers.agents._tool_loop import checked_max_turn
from convo.layers.agents.aggregator import InternLMToolAggregator
from convo.layers.hooks import InternLMActionProcessor
from convo.layers.prompts.parsers import InterpreterParser, MixedToolParser, PluginParser
from convo.layers.schema import AgentMessage
from convo.runtime._chat import note_stop
from convo.runtime._errors import ConfigError, ExecutorError

__all__ = [
    "API_PREFIX",
    "INTERPRETER_CN",
    "META_CN",
    "PLUGIN_CN",
    "AgentForInternLM",
    "AsyncAgentForInternLM",
    "AsyncMathCoder",
    "MathCoder",
    "get_plugin_prompt",
]

API_PREFIX = "Part of the toolkit {tool_name}. {description}"
"""An `api_desc_template` that names the toolkit."""

META_CN = "遇到需要查询或计算的问题，请借助下面提供的工具或代码来解决。"
"""A system prompt in Chinese, for an agent with plugins and an interpreter."""

PLUGIN_CN = (
    '可用工具的清单：\n{prompt}\n调用格式：\n{begin}{"name": "工具名", "parameters": {"参数名": "取值"}}{end}'
    "只能调用清单里的工具。能够回答时，不再调用，写出答案即可。"
)
"""A template in Chinese for `PluginParser`. Give `prompt=get_plugin_prompt(plugins)` with it."""

INTERPRETER_CN = (
    "需要运行 Python 时，按此格式写出代码：\n{begin}代码{end}随后你会收到它的输出。变量在多次运行之间保留。"
)
"""A template in Chinese for `InterpreterParser`."""

_PLUGIN_TEMPLATE = (
    "Your tools:\n{prompt}\nTo use one, write this and stop:\n"
    '{begin}{"name": "its name", "parameters": {"an argument": "its value"}}{end}'
    "You are then sent the result. Once you can answer, do so with no call."
)
_INTERPRETER_TEMPLATE = (
    "To run Python, write this and stop:\n{begin}your code{end}"
    "You are then sent its output. Once you can answer, do so with no code."
)
_MATH_TEMPLATE = (
    f"Work through the problem in steps, and let Python do the calculating.\n{_INTERPRETER_TEMPLATE} "
    r"Put the bare final value in \boxed{}."
)


def get_plugin_prompt(actions: Any, api_desc_template: str = "{description}") -> str:
    """Describe actions for a prompt, as a JSON list in the form of `api_description`.

    Args:
        actions: Anything that `ActionExecutor` takes. Each method of a toolkit is listed as "Toolkit.method".
        api_desc_template: Rewords the description of such a method. It may use `{tool_name}` and `{description}`.
    """
    listed = []
    for toolkit, api in ActionExecutor(actions)._api_descriptions():
        if toolkit is not None:
            text = api_desc_template.format(tool_name=toolkit, description=api["description"])
            api = api | {"name": f"{toolkit}.{api['name']}", "description": text}
        listed.append(api)
    return json.dumps(listed, ensure_ascii=False, indent=4)


class AgentForInternLM(Agent):
    """Asks the model, and runs the plugin or the code that it writes, in turns until it answers.

    The conversation is in the memory of the nested `agent`. After `max_turn` turns, the reply is the last result.

    Any model will do, because the default prompt lists the plugins and shows the markers. For other markers, give a
    parser as `output_format`, whose `template` then has to teach the model.

    If the end marker is one of the model's `stop_words`, the reply lacks it, and the call still counts as whole. A
    reply that reached the token limit has the status PARSING_ERROR, and is not run.

    Args:
        llm: The model, as for `Agent`.
        plugins: Actions that the model calls by name: anything that `ActionExecutor` takes.
        interpreter: The action that runs its code, such as `IPythonInteractive()`.
        template: The system prompt.
        memory: As for `Agent`.
        output_format: A `ToolParser` or a `MixedToolParser`, whose tool types are "plugin" and "interpreter". The
            default reads InternLM's markers, and tells the model of those and of the plugins.
        aggregator: The default is an `InternLMToolAggregator`.
        action_hooks: The hooks of both executors. The default is an `InternLMActionProcessor`.
        finish_condition: Says whether a reply is the answer. By default, one that uses no tool is.
        max_turn: The most times to ask the model in one call.
        hooks: These run around each reply of the model.
        **options: Passed to `Agent`.

    Raises:
        ConfigError: If `max_turn` is not a whole number above 0.

    Example:
        ```python
        agent = AgentForInternLM(llm_config, interpreter=IPythonInteractive())
        print(agent("What is 2 ** 100?").content, agent.get_steps())
        ```
    """

    _agent_class: ClassVar[type[Agent]] = Agent
    _executor_class: ClassVar[type[ActionExecutor]] = ActionExecutor

    def __init__(
        self,
        llm: Any,
        plugins: Any = None,
        interpreter: Any = None,
        template: Any = None,
        memory: Any = None,
        output_format: Any = None,
        aggregator: Any = None,
        action_hooks: Any = None,
        finish_condition: Callable[[AgentMessage], bool] | None = None,
        max_turn: int = 4,
        *,
        hooks: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not (plugins or interpreter):
            warnings.warn(f"{self.name} has no tool to run. Give it plugins=[...] or interpreter=....", stacklevel=2)
        self.max_turn = checked_max_turn(max_turn)
        self.finish_condition = finish_condition or _uses_no_tool
        action_hooks = [InternLMActionProcessor()] if action_hooks is None else action_hooks
        self.plugin_executor = self._executor_class(plugins, hooks=action_hooks) if plugins else None
        self.interpreter_executor = self._executor_class(interpreter, hooks=action_hooks) if interpreter else None
        parser, aggregator = output_format or self._default_parser(), aggregator or InternLMToolAggregator()
        self.agent = self._agent_class(llm, template, memory, parser, aggregator, hooks=hooks)
        self.agent._marks_actions = True

    def get_steps(self, session_id: Any = 0) -> list[dict[str, Any]]:
        """Return the steps of the session `session_id`: dicts with a "role" and a "content".

        The role is "thought", "tool" or "environment". The last two have the tool type as their "name".
        """
        steps: list[dict[str, Any]] = []
        for message in self.agent.memory.get_memory(session_id):
            if message.sender == self.agent.name:
                parsed = message.formatted or {}
                steps.append({"role": "thought", "content": parsed.get("thought", message.content)})
                if parsed.get("tool_type"):
                    steps.append({"role": "tool", "content": parsed["action"], "name": parsed["tool_type"]})
            elif steps and steps[-1]["role"] == "tool":
                steps.append({"role": "environment", "content": message.content, "name": steps[-1]["name"]})
        return steps

    def _default_parser(self) -> MixedToolParser:
        plugins = self.plugin_executor and get_plugin_prompt(self.plugin_executor)
        return MixedToolParser(
            parsers=[
                PluginParser(template=_PLUGIN_TEMPLATE if plugins else "", prompt=plugins),
                InterpreterParser(template=_INTERPRETER_TEMPLATE if self.interpreter_executor else ""),
            ]
        )

    async def _forward(
        self, incoming: Sequence[AgentMessage], session_id: Any, options: dict[str, Any]
    ) -> AgentMessage:
        for _ in range(self.max_turn):
            reply = await self.agent._call(incoming, session_id, options)
            if not (isinstance(reply.formatted, dict) and "tool_type" in reply.formatted):
                raise ConfigError(f"The output_format of {self.name} must be a ToolParser or a MixedToolParser.")
            if self.finish_condition(reply):
                return reply
            incoming = []
            if tool_type := reply.formatted["tool_type"]:
                reply = await self._executor_for(tool_type)._respond(reply, session_id, {})
                incoming = [reply]
        self.agent.memory.add(incoming, session_id)  # so that the last call is not left without its result
        note_stop("max_turns")
        return reply

    def _executor_for(self, tool_type: str) -> ActionExecutor:
        executor = getattr(self, f"{tool_type}_executor", None)
        if not isinstance(executor, ActionExecutor):
            raise ExecutorError(
                f"The model asked for the tool type {tool_type!r}, and {self.name} has no {tool_type}_executor. "
                "Give it plugins=[...] or interpreter=..., and a parser of the type 'plugin' or 'interpreter'."
            )
        return executor


class AsyncAgentForInternLM(AsyncAgent, AgentForInternLM):
    """An `AgentForInternLM` whose call is awaited, as are those of its `agent` and its executors."""

    _agent_class = AsyncAgent
    _executor_class = AsyncActionExecutor


class MathCoder(AgentForInternLM):
    """An `AgentForInternLM` that solves mathematical problems with Python, and boxes its answer.

    Args:
        llm, template, memory, output_format, aggregator, action_hooks, finish_condition, max_turn: As for
            `AgentForInternLM`.
        interpreter: The default is an `IPythonInteractive`.
        **options: Passed to `AgentForInternLM`.
    """

    _interpreter_class: ClassVar[type] = IPythonInteractive

    def __init__(
        self,
        llm: Any,
        interpreter: Any = None,
        template: Any = None,
        memory: Any = None,
        output_format: Any = None,
        aggregator: Any = None,
        action_hooks: Any = None,
        finish_condition: Callable[[AgentMessage], bool] | None = None,
        max_turn: int = 6,
        **options: Any,
    ) -> None:
        interpreter = interpreter or self._interpreter_class()
        parser = output_format or InterpreterParser(template=_MATH_TEMPLATE)
        plugins = options.pop("plugins", None)
        super().__init__(
            llm, plugins, interpreter, template, memory, parser, aggregator, action_hooks, finish_condition, max_turn,
            **options,
        )  # fmt: skip


class AsyncMathCoder(AsyncAgentForInternLM, MathCoder):
    """A `MathCoder` whose call is awaited. Its default interpreter is an `AsyncIPythonInterpreter`."""

    _interpreter_class = AsyncIPythonInterpreter


def _uses_no_tool(reply: AgentMessage) -> bool:
    return not reply.formatted["tool_type"]
