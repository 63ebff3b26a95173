"""Where a person is asked: before a reply, when a chat would end, and to approve a call.

The wording of each question is in the digests of stored runs. Changing it needs a new `PROMPT_EDITION`.
"""

import copy
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, Literal, NamedTuple

from convo.agents._code_runner import CodeRunner
from convo.agents._protocols import Agent
from convo.agents._replies import PASS, Verdict
from convo.agents._stopping import EXIT, StopRules
from convo.io._transcript import escape_control_chars, notice, say
from convo.runtime._approval import YES, Approval
from convo.runtime._asking import ask
from convo.runtime._chat import StopReason, note_stop
from convo.runtime._effects import Question
from convo.runtime._errors import ConfigError
from convo.runtime._messages import MessageDict, called_functions, content_text

HumanInputMode = Literal["ALWAYS", "TERMINATE", "NEVER"]

_NOT_RUN = "USER INTERRUPTED"
_HOW_TO_ALLOW = 'put "use_docker": False in code_execution_config'


class Presence(Enum):
    """Whether there is someone to ask. Only an agent whose mode was left to the default ever leaves `EXPECTED`."""

    EXPECTED = auto()
    ABSENT = auto()  # input is closed, so the agent goes on alone and asks no more
    ABSENT_IN_JOURNAL = auto()  # so it was when the run was recorded; there may be someone by now, so it still asks
    RETURNED = auto()  # someone has answered since then


class Person:
    """Whoever is behind an agent's `get_human_input`."""

    def __init__(self, agent: Agent, mode: HumanInputMode) -> None:
        self._agent = agent
        self.answers: list[str] = []
        self.set_mode(mode)

    def copy_for(self, agent: Agent) -> "Person":
        twin = copy.copy(self)
        twin._agent = agent
        return twin

    def set_mode(self, mode: HumanInputMode, *, is_default: bool = False) -> None:
        """With a default mode, the agent goes on alone if input is closed. With a chosen one, it stops."""
        chosen: Any = str(mode).upper()
        if chosen not in ("ALWAYS", "TERMINATE", "NEVER"):
            raise ConfigError(f"human_input_mode is 'ALWAYS', 'TERMINATE' or 'NEVER', not {mode!r}.")
        self.mode: HumanInputMode = chosen
        self.mode_is_default = is_default
        self._presence = Presence.EXPECTED
        self._if_nobody_answers = Presence.ABSENT_IN_JOURNAL  # until this process finds input closed for itself

    @property
    def is_absent(self) -> bool:
        return self._presence in (Presence.ABSENT, Presence.ABSENT_IN_JOURNAL)

    async def ask(self, prompt: str, **options: Any) -> str | None:
        """The answer, or None if there is nobody. The options are those of `Question`."""

        def note_absence() -> None:
            self._if_nobody_answers = Presence.ABSENT

        answer = await ask(Question(self._agent, prompt, **options), note_absence)
        if answer is not None:
            self.answers.append(answer)
        if answer == "":
            notice("NO HUMAN INPUT RECEIVED.", self._agent)
        return answer

    async def take_turn(
        self,
        messages: list[MessageDict],
        sender: Agent | None,
        rules: StopRules,
        code: CodeRunner,
        ends_chat: Callable[[], bool],
    ) -> Verdict:
        """Reply for the agent, end the chat, or pass, so that the agent replies by itself."""
        turn = _Turn(self._agent, self.mode, messages, sender, rules)
        if self.mode == "ALWAYS" and self._presence is not Presence.ABSENT:
            answer = await self._ask_in_turn(turn.usual_question(code), turn)
            if answer:
                return turn.reply_with(answer)
            if answer is not None:
                return turn.stop("terminated") if ends_chat() else turn.go_on()
            if not self._goes_on_alone():
                return turn.stop("terminated" if ends_chat() else "no_human")
        if reason := rules.reason_to_stop(sender, message_ends_chat=ends_chat()):
            answer = None
            if self.mode != "NEVER" and not self.is_absent:
                question = turn.last_question() if reason == "terminated" else turn.usual_question(code)
                answer = await self._ask_in_turn(question, turn)
            if answer:
                return turn.reply_with(answer)
            if reason == "terminated" or answer is None:
                return turn.stop(reason)
        if self.is_absent and code.needs_approval(messages):
            say(
                "Not running this code: nobody can approve it, and it would run with no isolation. "
                f"To allow that, pass --yes, or {_HOW_TO_ALLOW}.",
                "red",
            )
            return turn.stop("no_human")
        return turn.go_on()

    async def refusal_of_call(self, name: str, arguments: Any) -> str | None:
        """Why a tool that requires approval may not run, or None if it may. Only a yes approves."""
        prompt = escape_control_chars(
            f"{self._agent.name} wants to call {name}({arguments}). Type yes, or say why not: "
        )
        answer = await self.ask(prompt, waits=True, approval=Approval("yes", [{"name": name, "arguments": arguments}]))
        if answer is None:
            return f"Error: {name} did not run. It needs a person's approval, and there is nobody to ask."
        if answer.strip().lower() in YES:
            return None
        return f"Error: {name} did not run. The person did not approve it." + (
            f" They said: {answer}" if answer else ""
        )

    async def refusal_of_code(self, description: str, *, may_run_unattended: bool, **shown: Any) -> str | None:
        """Why code that is not in a message may not run, or None if it may. As for any code, Enter approves.

        `shown` has the `tool_calls` and `code_blocks` that the description is of.
        """
        if may_run_unattended and self.mode != "ALWAYS":
            return None
        if self.mode != "NEVER" and not self.is_absent:
            prompt = escape_control_chars(f"{description}\nPress Enter to run it, or say why not: ")
            answer = await self.ask(prompt, approval=Approval("", **shown))
            if answer is not None:
                approves = answer.strip().lower() in ("", *YES)
                return None if approves else f"the person did not approve it, and said: {answer}"
        if not may_run_unattended:
            return f"nobody can approve it, and it would run with no isolation. To allow that, {_HOW_TO_ALLOW}"
        return None if self.mode_is_default else "it needs a person's approval, and there is nobody to ask"

    async def _ask_in_turn(self, question: "_Asked", turn: "_Turn") -> str | None:
        optional = self._presence is not Presence.EXPECTED
        answer = await self.ask(question.prompt, about=turn.last_text, optional=optional, approval=question.approval)
        if answer is not None and self._presence is not Presence.EXPECTED:
            self._presence = Presence.RETURNED
        return answer

    def _goes_on_alone(self) -> bool:
        """Called when nobody has answered."""
        name = self._agent.name
        if not self.mode_is_default:
            say(f'\nInput is closed, so {name} stops. To go on unattended, set human_input_mode="NEVER".', "red")
            return False
        if self._presence is Presence.EXPECTED:
            say(f"\nInput is closed, so {name} goes on without asking.", "yellow")
        self._presence = self._if_nobody_answers
        return True


def person_behind(agent: Any) -> Person:
    """Any object with `get_human_input` can be asked. Anything else, None included, has nobody behind it."""
    person = getattr(agent, "_person", None)
    return person if isinstance(person, Person) else Person(agent, "NEVER")


class _Asked(NamedTuple):
    prompt: str
    approval: Approval | None = None


class _Turn:
    """One chance to reply: the questions that a person may be asked, and the three ways in which it can end."""

    def __init__(
        self, agent: Agent, mode: HumanInputMode, messages: list[MessageDict], sender: Agent | None, rules: StopRules
    ) -> None:
        self._agent = agent
        self._mode = mode
        self._messages = messages
        self._last = messages[-1] if messages else {}
        self._sender = sender
        self._rules = rules

    @property
    def last_text(self) -> str:
        return content_text(self._last.get("content"))

    def usual_question(self, code: CodeRunner) -> _Asked:
        calls = [
            {"name": each.get("name"), "arguments": each.get("arguments")} for each in called_functions(self._last)
        ]
        pending = [] if calls else code.pending_blocks(self._messages)
        blocks = [{"language": block.language, "code": block.code} for block in pending]
        if not (calls or blocks):
            choices = f"{self._reply_to()}, press Enter for the automatic reply, or type '{EXIT}': "
            return _Asked(escape_control_chars(choices))
        shown = "\n".join(
            [f"{call['name']}({call['arguments']})" for call in calls]
            + [f"```{block.language}\n{block.code}\n```" for block in pending]
        )
        choices = f"{self._reply_to()} instead, press Enter to run it, or type '{EXIT}': "
        prompt = escape_control_chars(f"{self._agent.name} is about to run:\n{shown}\n{choices}")
        return _Asked(prompt, Approval("", calls, blocks))

    def last_question(self) -> _Asked:
        return _Asked(escape_control_chars(f"{self._reply_to()}, or press Enter to end the chat: "))

    def stop(self, reason: StopReason) -> Verdict:
        self._rules.reply_counts[self._sender] = 0
        note_stop(reason)
        return True, None

    def go_on(self) -> Verdict:
        if self._rules.limit_for(self._sender) == 0:
            return True, {"role": "user", "content": ""}
        self._rules.reply_counts[self._sender] += 1
        if self._mode != "NEVER":
            notice("USING AUTO REPLY...", self._agent)
        return PASS

    def reply_with(self, answer: str) -> Verdict:
        if answer.strip() == EXIT:
            return self.stop("human_exit")
        self._rules.reply_counts[self._sender] = 0
        reply: MessageDict = {"role": "user", "content": answer}
        if calls := self._last.get("tool_calls"):
            reply["tool_responses"] = [
                {"role": "tool", "tool_call_id": call.get("id"), "content": _NOT_RUN} for call in calls
            ]
        return True, reply

    def _reply_to(self) -> str:
        return f"Reply to {self._sender.name if self._sender else 'the sender'} as {self._agent.name}"
