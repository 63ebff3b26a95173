"""`UserProxyAgent`."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from convo.agents._conversable import CodeConfig, ConversableAgent, HumanInputMode
from convo.agents._model import ConfigArgument
from convo.runtime._messages import MessageDict, Reply


class UserProxyAgent(ConversableAgent):
    """An agent that stands in for a person, and runs the code and the tool calls that it is sent.

    Args:
        name: How other agents and their models know it.
        is_termination_msg: `f(message)`, true for a message that ends the chat. It replaces the default rule, by which
            a model ends the chat with TERMINATE.
        max_consecutive_auto_reply: How often in a row it replies to one sender with no person. By default 100.
        human_input_mode: When the person is asked: "ALWAYS", before every reply; "TERMINATE", when the chat would end;
            or "NEVER". By default it asks before every reply, for as long as there is someone to ask.
        function_map: The functions that it runs when a model calls them, by name.
        code_execution_config: Where it runs code, as in `{"work_dir": "coding"}` or `{"executor": executor}`. By
            default, in the first of a sandbox, Docker and this machine that works. False runs none.
        default_auto_reply: What it says when there is no code to run and the person has nothing to add.
        llm_config: A model to reply with when nothing else has a reply. By default it has none.
        system_message: What that model is told first.
        description: What it is for, as told to whoever picks speakers in a group.
        **kwargs: Any other argument of `ConversableAgent`.

    Example:
        ```python
        user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config={"work_dir": "coding"})
        result = user.initiate_chat(assistant, message="Plot the sales in sales.csv.")
        ```
    """

    DEFAULT_USER_PROXY_AGENT_DESCRIPTIONS: Mapping[str, str] = MappingProxyType(
        {
            "ALWAYS": "A person, who can answer questions, and can run Python or shell code and report the outcome.",
            "TERMINATE": "A user, who runs Python or shell code and reports the outcome.",
            "NEVER": "A computer, which does nothing but run the Python and shell code blocks that it is given.",
        }
    )

    def __init__(
        self,
        name: str,
        is_termination_msg: Callable[[MessageDict], Any] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: HumanInputMode | None = None,
        function_map: Mapping[str, Callable[..., Any]] | None = None,
        code_execution_config: CodeConfig = None,
        default_auto_reply: Reply = "",
        llm_config: ConfigArgument = False,
        system_message: Any = "",
        description: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            name,
            system_message,
            is_termination_msg,
            max_consecutive_auto_reply,
            human_input_mode or "ALWAYS",
            function_map,
            code_execution_config,
            llm_config,
            default_auto_reply,
            description,
            **kwargs,
        )
        self._person.set_mode(self.human_input_mode, is_default=human_input_mode is None)
        if description is None:
            self.description = self.DEFAULT_USER_PROXY_AGENT_DESCRIPTIONS[self.human_input_mode]
