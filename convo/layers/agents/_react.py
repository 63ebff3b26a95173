"""The agent for models without tool calling: they write their actions as text."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import pydantic

from convo.layers.actions._python import PythonInterpreter
from convo.layers.agents._agent import checked_parser
from convo.layers.agents._compact import WORKED_EXAMPLES, CodeParser
from convo.layers.agents._tool_loop import DEFAULT_MAX_TURN, Step, ToolLoop, tool_step
from convo.layers.agents.aggregator import with_instruction
from convo.layers.prompts.parsers import ActionParser, ParseError
from convo.layers.schema import AgentMessage, ToolStatusCode
from convo.runtime._messages import MessageDict, content_text

_ROLE = "You solve the user's task step by step, with tools where they help."
_OBSERVATION = "Observation: "
_ARGUMENT_KEYS = ("args", "arguments", "parameters", "action_input")
_FINISHING = ("finish", "final answer", "final_answer")


class _Decision(NamedTuple):
    thought: str
    action: str | None
    value: Any  # the action's arguments, or else the answer


class ReAct(ToolLoop):
    """Lets the model think and act in turns, and asks it at most `max_turn` times for each message.

    `tools` holds actions, tools and functions, or is an `ActionExecutor`. They are described after `system_prompt`.
    `action_parser.parse_response(text)` gives a dict with an `action` and its `args`, or else with the `answer`; if it
    raises a `ValueError`, the model is told why. Other keywords are those of `Agent`.
    """

    def __init__(
        self,
        llm: Any,
        tools: Any = (),
        system_prompt: Any = None,
        max_turn: int = DEFAULT_MAX_TURN,
        *,
        action_parser: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(llm, tools, system_prompt, max_turn, **options)
        self.output_format = checked_parser(action_parser) or self.output_format

    async def _take_turn(self, session_id: Any, steps: list[Step], options: dict[str, Any]) -> AgentMessage | None:
        parser, opening = self._protocol()
        text = content_text((await self._ask(session_id, None, opening, options)).get("content"))
        steps.append(step := {"type": "model", "content": text, "raw": text})
        try:
            parsed = parser.parse_response(text)
            decision = self._decision(parsed)
        except ValueError as error:
            self._send_back(text, f"{error} Nothing was run.\n{_how_to_act(parser)}".strip(), session_id, steps)
            return None
        if decision.action is None:
            return AgentMessage(sender=self.name, content=decision.value, formatted=parsed)
        step["content"] = decision.thought or text
        [returned] = await self.actions._run([self.actions._call(decision.action, decision.value)])
        steps.append(tool_step(returned))
        said = text.partition(f"\n{_OBSERVATION}")[0]  # a model may go on to imagine the result
        self._observe(said, decision.action, _OBSERVATION + returned.format_result(), session_id)
        return None

    def _protocol(self) -> tuple[Any, list[MessageDict]]:
        """The parser, and the messages that teach the model to write for it."""
        tools = list(self.actions.actions.values())
        only_python = len(tools) == 1 and isinstance(tools[0], PythonInterpreter)
        entry = self._model()._wrapper._entries[0]
        is_tiny = entry.api_type == "local" if entry.compact_prompt is None else entry.compact_prompt
        if is_tiny and only_python and self.output_format is None:
            parser: Any = CodeParser()
            return parser, [*with_instruction(self.template, parser._how_to_act), *WORKED_EXAMPLES]
        parser = self.output_format or ActionParser()
        listed = "\n".join(json.dumps(each, ensure_ascii=False) for each in self.actions.description())
        offer = f"Your tools:\n{listed}" if listed else "You have no tools this time."
        return parser, with_instruction(self.template or _ROLE, f"{offer}\n\n{_how_to_act(parser)}".strip())

    def _decision(self, parsed: Any) -> _Decision:
        fields = dict(parsed) if isinstance(parsed, pydantic.BaseModel) else parsed
        if not isinstance(fields, Mapping):
            raise ParseError("The reply holds neither an action nor an answer.")
        if fields.get("status") is ToolStatusCode.PARSING_ERROR:
            raise ParseError("The action is cut off, or is not valid.")
        thought, action = str(fields.get("thought") or "").strip(), fields.get("action") or fields.get("name")
        if isinstance(action, Mapping) and ("action" in action or "name" in action):
            return self._decision({"thought": thought, **action})
        if action and "tool_type" in fields:  # marks hold just the input, of the only tool or the one they are for
            names = list(self.actions.actions)
            return _Decision(thought, names[0] if len(names) == 1 else fields["tool_type"], action)
        value = next((fields[key] for key in _ARGUMENT_KEYS if key in fields), None)
        if action and (str(action) in self.actions or str(action).lower() not in _FINISHING):
            return _Decision(thought, str(action).strip(), value)
        if isinstance(value, Mapping) and len(value) == 1:
            [value] = value.values()
        answer = next((each for each in (fields.get("answer"), value, thought) if each not in (None, "", {})), None)
        if answer is None:
            raise ParseError("The reply holds neither an action nor an answer.")
        return _Decision(thought, None, answer)


def _how_to_act(parser: Any) -> str:
    usual = getattr(parser, "_how_to_act", "")
    template = getattr(parser, "template", "")
    return str(
        parser.format_instruction() if hasattr(parser, "format_instruction") and (template or not usual) else usual
    )
