"""A model's reply, with the learned functions that it calls on the way. The partner need know nothing of them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from convo.agents._code_runner import code_runner_of
from convo.agents._conversable import ConversableAgent
from convo.agents._person import person_behind
from convo.agents._protocols import Agent
from convo.agents._replies import PASS, Verdict
from convo.coding._config import executor_from_config
from convo.io._transcript import is_silent, notice, show_message
from convo.knowledge._memories import Memory
from convo.knowledge._skills import Runner, schema_of
from convo.runtime._chat import members_of
from convo.runtime._drive import run_blocking
from convo.runtime._messages import MessageDict, as_prose, content_text, has_calls

_MOST_ROUNDS = 10


async def reply_with_skills(
    agent: ConversableAgent,
    messages: list[MessageDict],
    sender: Agent | None,
    functions: Sequence[Memory],
    code_config: Mapping[str, Any] | None,
) -> Verdict:
    if agent.client is None:
        return PASS
    own = (agent.llm_config or {}).get("tools") or next((e.tools for e in agent.client._entries if e.tools), [])
    usual = agent._borrowed_tools(sender) or own
    taken = {tool.get("function", tool).get("name") for tool in usual}
    learned = {each.id: each for each in functions if each.id not in taken}  # a lesson never displaces a real tool
    if not learned:
        return await agent._model_reply(messages, sender, None)
    tools = [*usual, *map(schema_of, learned.values())]
    runner: Runner | None = None
    aside: list[MessageDict] = []
    for _ in range(_MOST_ROUNDS):
        message = await agent._draft_with_model(agent.client, [*messages, *aside], sender, tools)
        if message is None:
            return PASS
        # Any other call beside these is dropped, and the model makes it again once it has their results.
        calls = [call for call in message.get("tool_calls") or () if call["function"]["name"] in learned]
        if not calls:
            return True, _with_results(message, aside) if has_calls(message) else content_text(message.get("content"))
        if runner is None:
            runner = await run_blocking(partial(_runner, agent, sender, code_config))
        aside.append(_shown(agent, message | {"role": "assistant", "tool_calls": calls}))
        for call in calls:
            result = await runner.call(learned[call["function"]["name"]], call["function"].get("arguments"))
            aside.append(_shown(agent, {"role": "tool", "tool_call_id": call.get("id"), "content": result}))
    notice(f"{agent.name} CALLED LEARNED FUNCTIONS {_MOST_ROUNDS} TIMES IN A ROW, AND MUST NOW ANSWER.", agent)
    return await agent._model_reply([*messages, *as_prose(aside)], sender, None)


def _with_results(message: MessageDict, aside: list[MessageDict]) -> MessageDict:
    """This reply waits on the partner's tool. The next one needs what was found so far, which is in no history."""
    if not aside:
        return message
    return message | {"content": "\n".join(content_text(each.get("content")) for each in (*as_prose(aside), message))}


def _runner(agent: ConversableAgent, sender: Any, config: Mapping[str, Any] | None) -> Runner:
    """Whoever runs code in this chat has chosen where, and who approves it. That choice holds for learned code too."""
    runs_code = list(filter(code_runner_of, (agent, *(members_of(sender) or [sender]))))
    theirs = runs_code[0].code_executor if config is None and runs_code else None
    candidates = [each for each in (*runs_code, sender) if isinstance(each, ConversableAgent)]
    return Runner(agent, theirs or executor_from_config(config or {}), person_behind(next(iter(candidates), None)))


def _shown(agent: ConversableAgent, message: MessageDict) -> MessageDict:
    if not is_silent(agent):
        show_message(message, agent.name, agent.name)
    return message
