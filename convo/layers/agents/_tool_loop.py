"""Agents that use tools in a loop: `FuncCall` through the model's own tool calling, and `ReAct` through text."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pydantic

from convo.coding._fences import scan_fences
from convo.layers._messages import ACTION, OBSERVATION
from convo.layers.actions._executor import ActionExecutor
from convo.layers.actions._python import PythonInterpreter
from convo.layers.actions._running import ActionCall
from convo.layers.agents._agent import Agent, AsyncAgent, checked_parser
from convo.layers.agents.aggregator import with_instruction
from convo.layers.prompts._template import PromptTemplate
from convo.layers.prompts.parsers import ActionParser, ParseError, StrParser, _text_for
from convo.layers.schema import ActionReturn, AgentMessage, AgentReturn, ToolStatusCode
from convo.runtime._budget import ends_this_chat
from convo.runtime._chat import StopReason, cost_report, current_chat, note_stop
from convo.runtime._errors import BudgetExceeded, ConfigError
from convo.runtime._messages import PROVIDER_FIELDS, MessageDict, content_text

Step = dict[str, Any]

_DEFAULT_MAX_TURN = 10

_DEFAULT_TEMPLATE = "You solve the user's task step by step, with tools where they help."
_OBSERVATION_LABEL = "Observation: "
_ARGUMENT_KEYS = ("args", "arguments", "parameters", "action_input")
_FINISH_ACTIONS = ("finish", "final answer", "final_answer")


class ToolLoop(Agent):
    """The base of `FuncCall` and `ReAct`: asks the model and runs its actions, in turns, until it answers.

    Args:
        llm: The model, as for `Agent`.
        tools: A list of actions, tools and functions, or an `ActionExecutor`.
        system_prompt: As for `Agent`.
        max_turn: The most times to ask the model in one call.
        actions, action_executor: Lagent's other names for `tools`.
        **options: Passed to `Agent`. Its `hooks` also run around each action, after those of the executor.

    Raises:
        ConfigError: If `max_turn` is not a whole number above 0.
    """

    def __init__(
        self,
        llm: Any,
        tools: Any = (),
        system_prompt: Any = None,
        max_turn: int = _DEFAULT_MAX_TURN,
        *,
        actions: Any = (),
        action_executor: Any = (),
        **options: Any,
    ) -> None:
        super().__init__(llm, system_prompt, **options)
        self.max_turn = checked_max_turn(max_turn)
        given = [each for each in (tools, actions, action_executor) if each]
        is_executor = len(given) == 1 and isinstance(given[0], ActionExecutor)  # which may get more actions later
        self.actions: ActionExecutor = given[0] if is_executor else ActionExecutor(given)

    def chat(self, message: Any, session_id: Any = 0, **kwargs: Any) -> AgentReturn:
        """Answer `message` in the session `session_id`, and return the answer with its steps, cost and stop reason."""
        return _agent_return(self(message, session_id=session_id, **kwargs))

    async def achat(self, message: Any, session_id: Any = 0, **kwargs: Any) -> AgentReturn:
        """The async form of `chat`, with the same `message` and `session_id`."""
        return _agent_return(await self.acall(message, session_id=session_id, **kwargs))

    async def _take_turn(self, session_id: Any, steps: list[Step], options: dict[str, Any]) -> AgentMessage | None:
        """Ask the model once. Return its answer, or run the action that it asks for and return None."""
        raise NotImplementedError

    def _report_parse_error(self, said: str, problem: str, session_id: Any, steps: list[Step]) -> None:
        steps.append({"type": "error", "content": problem})
        self._observe(said, "parser", problem, session_id)

    def _observe(self, said: str, source: str, observation: str, session_id: Any) -> None:
        action = AgentMessage(sender=self.name, content=said, type=ACTION)
        self.memory.add([action, AgentMessage(sender=source, content=observation, type=OBSERVATION)], session_id)

    async def _forward(
        self, incoming: Sequence[AgentMessage], session_id: Any, options: dict[str, Any]
    ) -> AgentMessage:
        steps: list[Step] = []
        try:
            for _ in range(self.max_turn):
                if answer := await self._take_turn(session_id, steps, options):
                    return _with_outcome(answer, steps, "terminated")
        except BudgetExceeded as error:
            if not ends_this_chat(error):
                raise
            return _with_outcome(
                AgentMessage(sender=self.name, content=f"No answer was reached. {error}"), steps, "budget"
            )
        text = f"No answer was reached within max_turn ({self.max_turn})."
        return _with_outcome(AgentMessage(sender=self.name, content=text), steps, "max_turns")


def checked_max_turn(max_turn: Any) -> int:
    if isinstance(max_turn, bool) or not isinstance(max_turn, int) or max_turn < 1:
        raise ConfigError(f"max_turn must be a whole number of at least 1, not {max_turn!r}.")
    return max_turn


def _tool_step(returned: ActionReturn) -> Step:
    outcome = {"result": returned.result, "errmsg": returned.errmsg, "state": returned.state}
    return {"type": "tool", "content": {"name": returned.type, "args": returned.args, **outcome}}


def _with_outcome(reply: AgentMessage, steps: list[Step], stop_reason: StopReason) -> AgentMessage:
    note_stop(stop_reason)
    cost = cost_report([chat.ledger] if (chat := current_chat()) else [])
    reply.extra_info = {**(reply.extra_info or {}), "inner_steps": steps, "stop_reason": stop_reason, "cost": cost}
    return reply


def _agent_return(reply: AgentMessage) -> AgentReturn:
    extra = reply.extra_info if isinstance(reply.extra_info, dict) else {}  # a hook may have replaced the reply
    return AgentReturn(
        reply.content, **{key: extra[key] for key in ("inner_steps", "stop_reason", "cost") if key in extra}
    )


class FuncCall(ToolLoop):
    """An agent that offers its tools through the model's own tool calling.

    Args:
        llm: The model, as for `Agent`.
        tools: A list of actions, tools and functions, or an `ActionExecutor`.
        system_prompt: As for `Agent`.
        max_turn: The most times to ask the model in one call.
        **options: Passed to `Agent`.

    Example:
        ```python
        def add(a: int, b: int) -> int:
            return a + b

        print(FuncCall(llm_config, [add]).chat("What is 17 + 25?").response)
        ```
    """

    async def _take_turn(self, session_id: Any, steps: list[Step], options: dict[str, Any]) -> AgentMessage | None:
        offered = [tool.schema for tool in self.actions._tools().values()]
        message = await self._ask(session_id, self.output_format, self.template, {"tools": offered or None, **options})
        text = content_text(message.get("content"))
        if text:
            steps.append({"type": "model", "content": text, "raw": text})
        reply = AgentMessage(sender=self.name, content=text)
        if not message.get("tool_calls"):
            try:
                parser = self.output_format
                reply.formatted = parser and parser.parse_response(_text_for(parser, message))
            except ParseError as error:
                self._report_parse_error(text, f"{error} Correct it.", session_id, steps)
                return None
            return reply
        reply.type = ACTION
        reply.extra_info = {key: message[key] for key in ("tool_calls", PROVIDER_FIELDS) if key in message}
        returns = await self.actions._run_for(self, list(map(self._action_call, message["tool_calls"])), session_id)
        steps += map(_tool_step, returns)
        results = [
            AgentMessage(
                sender=call["function"]["name"],
                content=returned.format_result(),
                type=OBSERVATION,
                extra_info={"tool_call_id": call["id"]},
            )
            for call, returned in zip(message["tool_calls"], returns, strict=True)
        ]
        self.memory.add([reply, *results], session_id)
        return None

    def _action_call(self, call: MessageDict) -> ActionCall:
        name = call["function"]["name"]
        return ActionCall(name, call["function"].get("arguments"), self.actions._tool_named(name), call.get("id"))


class _Decision(NamedTuple):
    thought: str
    action: str | None
    value: Any  # the action's arguments, or else the answer


class ReAct(ToolLoop):
    """An agent for models without tool calling: the model writes each action as text, and is sent the result.

    The model writes an action as `{"action": "name", "args": {...}}`. With the embedded model, or `"compact_prompt":
    True` in a config entry, an agent whose only tool is `PythonInterpreter` asks for fenced Python instead, and shows
    two worked examples.

    It also takes Lagent's forms: a `PromptTemplate` with `{action_info}` and `{output_format}`, and a `JSONParser` with
    a `finish_format`.

    Args:
        llm: The model, as for `Agent`.
        tools: A list of actions, tools and functions, or an `ActionExecutor`.
        system_prompt: As for `Agent`. The tools are described after it.
        max_turn: The most times to ask the model in one call.
        action_parser: Its `parse_response(text)` returns a dict with an `action` and its `args`, or else with the
            `answer`. If it raises `ValueError`, the model is told why. The default is an `ActionParser`. Any of convo's
            parsers will do, and its `template` then replaces the instruction on how to write.
        finish_condition: Says whether a parsed reply is the answer, which is then returned whole.
        **options: Passed to `Agent`.

    Example:
        ```python
        result = ReAct(llm_config, [PythonInterpreter()]).chat("What is 2 ** 100?")
        print(result.response, result.inner_steps)
        ```
    """

    def __init__(
        self,
        llm: Any,
        tools: Any = (),
        system_prompt: Any = None,
        max_turn: int = _DEFAULT_MAX_TURN,
        *,
        action_parser: Any = None,
        finish_condition: Callable[[AgentMessage], bool] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(llm, tools, system_prompt, max_turn, **options)
        self.output_format = checked_parser(action_parser) or self.output_format
        self._finish_condition = finish_condition or self._has_finish_format

    async def _take_turn(self, session_id: Any, steps: list[Step], options: dict[str, Any]) -> AgentMessage | None:
        parser, opening = self._parser_and_prompt()
        message = await self._ask(session_id, None, opening, options)
        text = content_text(message.get("content"))
        steps.append(step := {"type": "model", "content": text, "raw": text})
        try:
            parsed = parser.parse_response(_text_for(parser, message))
            if self._finish_condition(whole := AgentMessage(sender=self.name, content=text, formatted=parsed)):
                return whole
            decision = self._decision(parsed)
        except ValueError as error:
            self._report_parse_error(
                text, f"{error} Nothing was run.\n{_instruction_of(parser)}".strip(), session_id, steps
            )
            return None
        if decision.action is None:
            return AgentMessage(sender=self.name, content=decision.value, formatted=parsed)
        step["content"] = decision.thought or text
        [returned] = await self.actions._run_for(
            self, [self.actions._call_of(decision.action, decision.value)], session_id
        )
        steps.append(_tool_step(returned))
        said = text.partition(f"\n{_OBSERVATION_LABEL}")[0]  # a model may go on to imagine the result
        self._observe(said, decision.action, _OBSERVATION_LABEL + returned.format_result(), session_id)
        return None

    def _has_finish_format(self, reply: AgentMessage) -> bool:
        """Lagent's rule, for a parser that has been given a `finish_format`."""
        is_asked_for = "finish_format" in getattr(self.output_format, "format_field", ())
        return is_asked_for and isinstance(reply.formatted, Mapping) and "conclusion" in reply.formatted

    def _parser_and_prompt(self) -> tuple[Any, list[MessageDict]]:
        """The parser, and the messages that teach the model to write for it."""
        tools = list(self.actions.actions.values())
        only_python = len(tools) == 1 and isinstance(tools[0], PythonInterpreter)
        entry = self._model()._wrapper._entries[0]
        is_compact = entry.api_type == "local" if entry.compact_prompt is None else entry.compact_prompt
        if is_compact and only_python and self.output_format is None:
            parser: Any = _CodeParser()
            return parser, [*with_instruction(self.template, parser._action_instruction), *_WORKED_EXAMPLES]
        parser = self.output_format or ActionParser()
        listed = "\n".join(json.dumps(each, ensure_ascii=False) for each in self.actions.description())
        if isinstance(self.template, PromptTemplate) and "{action_info}" in str(self.template):
            filled = self.template.format(action_info=listed, output_format=_instruction_of(parser))
            return parser, with_instruction(filled, "")
        offer = f"Your tools:\n{listed}" if listed else "You have no tools this time."
        return parser, with_instruction(
            self.template or _DEFAULT_TEMPLATE, f"{offer}\n\n{_instruction_of(parser)}".strip()
        )

    def _decision(self, parsed: Any) -> _Decision:
        fields = dict(parsed) if isinstance(parsed, pydantic.BaseModel) else parsed
        if not isinstance(fields, Mapping):
            raise ParseError("The reply holds neither an action nor an answer.")
        if fields.get("status") is ToolStatusCode.PARSING_ERROR:
            raise ParseError("The action is cut off, or is not valid.")
        thought, action = str(fields.get("thought") or "").strip(), fields.get("action") or fields.get("name")
        if isinstance(action, Mapping) and ("action" in action or "name" in action):
            return self._decision({"thought": thought, **action})
        if action and "tool_type" in fields:  # from ToolParser: the action is the input, not a name
            names = list(self.actions._tools())
            return _Decision(thought, names[0] if len(names) == 1 else fields["tool_type"], action)
        value = next((fields[key] for key in _ARGUMENT_KEYS if key in fields), None)
        if action and (str(action) in self.actions or str(action).lower() not in _FINISH_ACTIONS):
            return _Decision(thought, str(action).strip(), value)
        if isinstance(value, Mapping) and len(value) == 1:
            [value] = value.values()
        answer = next((each for each in (fields.get("answer"), value, thought) if each not in (None, "", {})), None)
        if answer is None:
            raise ParseError("The reply holds neither an action nor an answer.")
        return _Decision(thought, None, answer)


class AsyncReAct(AsyncAgent, ReAct):
    """A `ReAct` whose call is awaited."""

    def chat(self, message: Any, session_id: Any = 0, **kwargs: Any) -> Any:
        """As `achat`, with the same `message` and `session_id`. Await it."""
        return self.achat(message, session_id, **kwargs)


def _instruction_of(parser: Any) -> str:
    default = getattr(parser, "_action_instruction", "")
    template = getattr(parser, "template", "")
    return str(
        parser.format_instruction() if hasattr(parser, "format_instruction") and (template or not default) else default
    )


class _CodeParser(StrParser):
    """Reads fenced Python as the action. Very small models can copy that from examples, but cannot keep to JSON."""

    _action_instruction = (
        "You answer by writing Python code that prints the result. After you see the result, state it."
    )

    def parse_response(self, data: str) -> dict[str, Any]:
        scan = scan_fences(data)
        if scan.closed:
            return {"tool_type": "python", "thought": data.partition("```")[0], "action": scan.closed[0].code}
        if scan.unclosed:
            raise ParseError("The code is cut off.")
        return {"answer": data.strip()}


def _worked_example(task: str, code: str, result: str) -> tuple[MessageDict, ...]:
    return (
        {"role": "user", "content": task},
        {"role": "assistant", "content": f"```python\n{code}\n```"},
        {"role": "user", "content": f"Observation: {result}"},
        {"role": "assistant", "content": f"The answer is {result}."},
    )


_WORKED_EXAMPLES = (
    *_worked_example(
        "What is the natural logarithm of 40, to three decimal places?",
        "import math\n\nresult = math.log(40)\nprint(round(result, 3))",
        "3.689",
    ),
    *_worked_example("求1到50的整数之和。", "result = sum(range(1, 51))\nprint(result)", "1275"),
)
