"""The first reply function: end the chat, take a person's reply, or let the agent answer by itself."""

from typing import TYPE_CHECKING, Any

from convo.agents import _code_reply as code
from convo.agents._protocols import Agent
from convo.agents._reply_functions import PASS, Verdict
from convo.agents._stop_word import is_stop_word, satisfies, signs_off
from convo.io._transcript import inert, notice, say
from convo.runtime._chat import StopReason, note_stop
from convo.runtime._drive import call_method
from convo.runtime._effects import Question
from convo.runtime._errors import MisuseError
from convo.runtime._gate import perform
from convo.runtime._messages import MessageDict, called_functions, content_text

if TYPE_CHECKING:
    from convo.agents._conversable import ConversableAgent

EXIT = "exit"
_NOT_RUN = "USER INTERRUPTED"


async def check(agent: "ConversableAgent", messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
    if isinstance(messages, str | dict) and messages:
        raise MisuseError('messages is a list of dicts, such as [{"role": "user", "content": "Hello"}].')
    mode = agent.human_input_mode
    # A resumed run may only have been told by its journal that there is nobody, and there may be someone by now.
    if mode == "ALWAYS" and not (agent._input_is_closed and agent._found_nobody):
        answer = await _ask_about(agent, messages, sender, ending=False)
        agent._input_is_closed = agent._went_on_alone and answer is None
        if answer:
            return _persons_reply(agent, messages, sender, answer)
        if answer is not None:
            return _stop(agent, sender, "terminated") if ends_chat(agent, messages, sender) else _go_on(agent, sender)
        if not agent._input_is_closed and not _carries_on_alone(agent):
            return _stop(agent, sender, "terminated" if ends_chat(agent, messages, sender) else "no_human")
    finished = ends_chat(agent, messages, sender)
    if finished or agent._consecutive_auto_reply_counter[sender] >= agent.max_consecutive_auto_reply(sender):
        may_ask = mode != "NEVER" and not agent._input_is_closed
        answer = await _ask_about(agent, messages, sender, ending=finished) if may_ask else None
        if answer:
            return _persons_reply(agent, messages, sender, answer)
        if finished or answer is None:
            return _stop(agent, sender, "terminated" if finished else "max_auto_replies")
    if agent._input_is_closed and code.needs_approval(agent, messages):
        say(
            "Not running this code: nobody can approve it, and it would run with no isolation. "
            'To allow that, pass --yes, or put "use_docker": False in code_execution_config.',
            "red",
        )
        return _stop(agent, sender, "no_human")
    return _go_on(agent, sender)


async def ask(agent: Any, prompt: str, *, about: str = "", waits: bool = False, optional: bool = False) -> str | None:
    """The answer of whoever is behind `agent`, or None if there is nobody."""

    async def read() -> str | None:
        try:
            return str(await call_method(agent, "get_human_input", prompt) or "")
        except EOFError:
            agent._found_nobody = True
            return None

    answer = await perform(Question(agent, prompt, about, waits, optional), read)
    if answer is not None:
        agent._human_input.append(answer)
    if answer == "":
        notice("NO HUMAN INPUT RECEIVED.", agent)
    return answer


async def _ask_about(
    agent: "ConversableAgent", messages: list[MessageDict], sender: Agent | None, *, ending: bool
) -> str | None:
    about = content_text(messages[-1].get("content")) if messages else ""
    return await ask(agent, _prompt(agent, messages, sender, ending=ending), about=about, optional=agent._went_on_alone)


def ends_chat(agent: "ConversableAgent", messages: list[MessageDict], sender: Agent | None) -> bool:
    if not messages:
        return False
    if agent._is_termination_msg is not is_stop_word:
        with agent._histories.showing(messages[-1], sender):
            return satisfies(agent._is_termination_msg, messages[-1])
    if is_stop_word(messages[-1]):
        return True
    signed_off = signs_off(messages[-1], agent._histories.origin_of(messages[-1], sender))
    return signed_off and not code.can_run(agent, messages[-1])


def _carries_on_alone(agent: "ConversableAgent") -> bool:
    """With nobody to ask, only an agent whose mode was left to the default goes on."""
    if agent._mode_is_default:
        agent._input_is_closed = agent._went_on_alone = True
        say(f"\nInput is closed, so {agent.name} goes on without asking.", "yellow")
    else:
        say(f'\nInput is closed, so {agent.name} stops. To go on unattended, set human_input_mode="NEVER".', "red")
    return agent._mode_is_default


def _stop(agent: "ConversableAgent", sender: Agent | None, reason: StopReason) -> Verdict:
    agent._consecutive_auto_reply_counter[sender] = 0
    note_stop(reason)
    return True, None


def _go_on(agent: "ConversableAgent", sender: Agent | None) -> Verdict:
    if agent.max_consecutive_auto_reply(sender) == 0:
        return True, {"role": "user", "content": ""}
    agent._consecutive_auto_reply_counter[sender] += 1
    if agent.human_input_mode != "NEVER":
        notice("USING AUTO REPLY...", agent)
    return PASS


def _persons_reply(
    agent: "ConversableAgent", messages: list[MessageDict], sender: Agent | None, answer: str
) -> Verdict:
    if answer.strip() == EXIT:
        return _stop(agent, sender, "human_exit")
    agent._consecutive_auto_reply_counter[sender] = 0
    reply: MessageDict = {"role": "user", "content": answer}
    if calls := messages[-1].get("tool_calls") if messages else None:
        reply["tool_responses"] = [
            {"role": "tool", "tool_call_id": call.get("id"), "content": _NOT_RUN} for call in calls
        ]
    return True, reply


def _prompt(agent: "ConversableAgent", messages: list[MessageDict], sender: Agent | None, *, ending: bool) -> str:
    whom = f"Reply to {sender.name if sender else 'the sender'} as {agent.name}"
    if ending:
        return inert(f"{whom}, or press Enter to end the chat: ")
    calls = called_functions(messages[-1]) if messages else []
    pending = [f"{call.get('name')}({call.get('arguments')})" for call in calls] or [
        f"```{block.language}\n{block.code}\n```" for block in code.pending_blocks(agent, messages)
    ]
    if not pending:
        return inert(f"{whom}, press Enter for the automatic reply, or type '{EXIT}': ")
    shown = "\n".join(pending)
    return inert(f"{agent.name} is about to run:\n{shown}\n{whom} instead, press Enter to run it, or type '{EXIT}': ")
