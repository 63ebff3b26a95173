"""The agent for models that call tools themselves."""

from typing import Any

from convo.layers._messages import ACTION, OBSERVATION
from convo.layers.agents._tool_loop import Step, ToolLoop, tool_step
from convo.layers.prompts.parsers import ParseError
from convo.layers.schema import AgentMessage
from convo.runtime._messages import PROVIDER_FIELDS, content_text


class FuncCall(ToolLoop):
    """Offers `tools` through the model's own tool calling, and asks it at most `max_turn` times for each message.

    `tools` holds actions, tools and functions, or is an `ActionExecutor`. Other keywords are those of `Agent`.
    """

    async def _take_turn(self, session_id: Any, steps: list[Step], options: dict[str, Any]) -> AgentMessage | None:
        offered = [tool.schema for tool in self.actions.actions.values()]
        message = await self._ask(session_id, self.output_format, self.template, {"tools": offered or None, **options})
        text = content_text(message.get("content"))
        if text:
            steps.append({"type": "model", "content": text, "raw": text})
        reply = AgentMessage(sender=self.name, content=text)
        if not message.get("tool_calls"):
            try:
                reply.formatted = self.output_format and self.output_format.parse_response(text)
            except ParseError as error:
                self._send_back(text, f"{error} Correct it.", session_id, steps)
                return None
            return reply
        reply.type = ACTION
        reply.extra_info = {key: message[key] for key in ("tool_calls", PROVIDER_FIELDS) if key in message}
        returns = await self.actions._run([call["function"] for call in message["tool_calls"]])
        steps += map(tool_step, returns)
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
