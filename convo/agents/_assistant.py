"""`AssistantAgent`."""

import re
import warnings
from collections.abc import Callable
from typing import Any

from convo.agents._compact_prompt import COMPACT_SYSTEM_MESSAGE, WORKED_EXAMPLE
from convo.agents._conversable import ConversableAgent, HumanInputMode
from convo.agents._model_user import LLMConfig
from convo.agents._protocols import Agent
from convo.models._config_lists import DEFAULT_LIST, config_list_from_json, has_default_list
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

_SMALL_MODEL_BILLIONS = 2
_SIZE_IN_NAME = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)([bm])(?![a-z0-9])")


class AssistantAgent(ConversableAgent):
    """Solves tasks with its model, by writing code for another agent to run.

    Its default prompt is a compact one, with a worked example, for small models: see `compact_prompt` in a config.
    """

    DEFAULT_SYSTEM_MESSAGE = _SYSTEM_MESSAGE
    DEFAULT_DESCRIPTION = "A general assistant, good at explaining, and at writing Python and shell code for a task."

    def __init__(
        self,
        name: str,
        system_message: Any = DEFAULT_SYSTEM_MESSAGE,
        llm_config: LLMConfig = None,
        is_termination_msg: Callable[[MessageDict], Any] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: HumanInputMode = "NEVER",
        description: str | None = None,
        **kwargs: Any,
    ) -> None:
        self._should_warn = llm_config is None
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

    def _opening(self) -> list[MessageDict]:
        entries = getattr(self.client, "_entries", None)
        if entries and self.system_message == _SYSTEM_MESSAGE and _wants_compact_prompt(entries[0]):
            return [{"role": "system", "content": COMPACT_SYSTEM_MESSAGE}, *WORKED_EXAMPLE]
        return super()._opening()

    def _last_resort(self, sender: Agent | None) -> Reply:
        if self._should_warn and self.client is None:
            self._should_warn = False
            warnings.warn(
                f"{self.name} has no model, so it has nothing to say. "
                f"Pass llm_config=convo.default_config(), or create {DEFAULT_LIST}.",
                stacklevel=2,
            )
        return super()._last_resort(sender)


def _wants_compact_prompt(entry: Any) -> bool:
    if entry.compact_prompt is not None:
        return bool(entry.compact_prompt)
    if entry.tools or entry.functions:  # the example would talk the model out of calling them
        return False
    sizes = _SIZE_IN_NAME.findall(entry.model.lower().replace("_", "-"))
    # "-1M" in a name is the length of the context, and no chat model has under 100 million parameters.
    billions = [float(n) / (1000 if unit == "m" else 1) for n, unit in sizes if unit == "b" or float(n) >= 100]
    return entry.api_type == "local" or 0 < max(billions, default=0) <= _SMALL_MODEL_BILLIONS
