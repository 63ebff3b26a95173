"""`AssistantAgent`."""

import warnings
from collections.abc import Callable
from typing import Any

from convo.agents._code_runner import team_keeps_variables
from convo.agents._conversable import ConversableAgent, HumanInputMode
from convo.agents._model import ConfigArgument
from convo.agents._protocols import Agent
from convo.agents._small_model import compact_request, wants_compact_prompt
from convo.models._config_lists import DEFAULT_LIST, config_list_from_json, has_default_list
from convo.models._llm_config import LLMConfig
from convo.runtime._chat import members_of
from convo.runtime._gate import prompt_edition
from convo.runtime._messages import MessageDict, Reply

_SYSTEM_MESSAGE = """\
You solve tasks, and you have a partner who runs your code and sends back the exit code and output.

When a task calls for calculating, reading files or acting on the system, write code rather than guess:
- Put it in a fenced block tagged python or sh. It runs exactly as written, so make it complete, with no gaps for \
anyone to fill and no reading from the keyboard.
- Print what you need to see. Do not count on variables from an earlier block; files in the work folder do stay.
- To keep the code in a file, make its first line: # filename: name.py
- Every python or sh block in a reply is run, so tag mere illustrations as text.
- After the code, stop and wait for its result. Never make up output.

If the code fails, work out why and send the whole corrected program. If an approach keeps failing, try another.
When no code is needed, simply answer.

Once the task is done and the output bears that out, state the answer in full and end your message with TERMINATE."""

_WITHOUT_A_KERNEL = "Do not count on variables from an earlier block; files in the work folder do stay."
_WITH_A_KERNEL = (
    "Python runs in a Jupyter kernel, so variables and imports from earlier blocks stay unless you are told otherwise, "
    "and so do files in the work folder."
)


class AssistantAgent(ConversableAgent):
    """An agent that solves tasks with its model, by writing code for another agent to run.

    A very small model gets a compact prompt in place of the default one: see `compact_prompt` in a config entry.

    Args:
        name: How other agents and their models know it.
        system_message: What its model is told first. The default asks for code, and for TERMINATE at the end.
        llm_config: Its model, as in `{"config_list": [{"model": "gpt-4o"}]}`. By default, that of the enclosing
            `with LLMConfig(...)` block, or else those in OAI_CONFIG_LIST.
        is_termination_msg: `f(message)`, true for a message that ends the chat.
        max_consecutive_auto_reply: How often in a row it replies to one sender with no person. By default 100.
        human_input_mode: When a person is asked: "NEVER", "TERMINATE" or "ALWAYS".
        description: What it is for, as told to whoever picks speakers in a group.
        **kwargs: Any other argument of `ConversableAgent`.

    Example:
        ```python
        assistant = AssistantAgent("assistant", llm_config=convo.default_config())
        user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config={"work_dir": "coding"})
        user.initiate_chat(assistant, message="How many primes are there below 1000?")
        ```
    """

    DEFAULT_SYSTEM_MESSAGE = _SYSTEM_MESSAGE
    DEFAULT_DESCRIPTION = "A general assistant, good at explaining, and at writing Python and shell code for a task."

    def __init__(
        self,
        name: str,
        system_message: Any = DEFAULT_SYSTEM_MESSAGE,
        llm_config: ConfigArgument = None,
        is_termination_msg: Callable[[MessageDict], Any] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: HumanInputMode = "NEVER",
        description: str | None = None,
        **kwargs: Any,
    ) -> None:
        self._should_warn = llm_config is None
        if llm_config is None:
            llm_config = LLMConfig.get_current_llm_config()
        if llm_config is None and not self.DEFAULT_CONFIG and has_default_list():
            llm_config = {"config_list": config_list_from_json(DEFAULT_LIST)}
        if description is None and system_message == _SYSTEM_MESSAGE:
            description = self.DEFAULT_DESCRIPTION
        super().__init__(
            name,
            system_message,
            is_termination_msg,
            max_consecutive_auto_reply,
            human_input_mode,
            llm_config=llm_config,
            description=description,
            **kwargs,
        )

    async def _prompt_for(self, messages: list[MessageDict], sender: Agent | None) -> list[MessageDict]:
        entries = getattr(self.client, "_entries", None)
        if (
            entries
            and self.system_message == _SYSTEM_MESSAGE
            and wants_compact_prompt(entries[0])
            and not self._borrowed_tools(sender)
        ):
            return await compact_request(messages, sender)
        prompt = await super()._prompt_for(messages, sender)
        if self.system_message == _SYSTEM_MESSAGE and _has_kernel(sender):
            prompt[0] = prompt[0] | {"content": prompt[0]["content"].replace(_WITHOUT_A_KERNEL, _WITH_A_KERNEL)}
        return prompt

    def _default_reply(self, sender: Agent | None) -> Reply:
        if self._should_warn and self.client is None:
            self._should_warn = False
            warnings.warn(
                f"{self.name} has no model, so it has nothing to say. "
                f"Pass llm_config=convo.default_config(), or create {DEFAULT_LIST}.",
                stacklevel=2,
            )
        return super()._default_reply(sender)


def _has_kernel(partner: Agent | None) -> bool:
    return team_keeps_variables([partner, *members_of(partner)]) and prompt_edition() >= 4
