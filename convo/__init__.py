"""Agents that solve tasks by talking and running code. Each name is imported when it is first used."""

import os as _os
from typing import TYPE_CHECKING

from convo.runtime._imports import lazy_exports
from convo.runtime._left_out import explain_left_out_modules as _explain_left_out_modules
from convo.version import __version__ as __version__

if TYPE_CHECKING:
    from convo._alias import alias_autogen
    from convo.agents._assistant import AssistantAgent
    from convo.agents._chat import ChatResult
    from convo.agents._chat_lists import a_initiate_chats, initiate_chats
    from convo.agents._conversable import ConversableAgent, register_function
    from convo.agents._model import gather_usage_summary
    from convo.agents._protocols import Agent
    from convo.agents._system_message import UpdateSystemMessage
    from convo.agents._tool_calls import ToolUse
    from convo.agents._user_proxy import UserProxyAgent
    from convo.cache import Cache
    from convo.code_utils import DEFAULT_MODEL, FAST_MODEL
    from convo.evaluation import a_evaluate, evaluate
    from convo.exception_utils import (
        AgentNameConflict,
        AgentNameConflictError,
        InvalidCarryOverType,
        InvalidCarryOverTypeError,
        NoEligibleSpeaker,
        NoEligibleSpeakerError,
        SenderRequired,
        SenderRequiredError,
        UndefinedNextAgent,
        UndefinedNextAgentError,
    )
    from convo.groupchat._expressions import ContextExpression
    from convo.groupchat._group import GroupChat
    from convo.groupchat._manager import GroupChatManager
    from convo.journal import durable, step
    from convo.models._choice import default_config
    from convo.models._config_lists import config_list_from_json, filter_config
    from convo.models._custom import ModelClient
    from convo.models._key_files import (
        config_list_from_dotenv,
        config_list_from_models,
        config_list_gpt4_gpt35,
        config_list_openai_aoai,
        get_config_list,
    )
    from convo.models._llm_config import LLMConfig
    from convo.models._wrapper import OpenAIWrapper
    from convo.runtime._budget import budget
    from convo.runtime._context import ContextVariables
    from convo.runtime._errors import (
        BudgetExceeded,
        ConfigError,
        ConvoError,
        ExecutorError,
        LimitError,
        MissingExtraError,
        ModelError,
        RefuseCall,
        StopRun,
    )
    from convo.runtime._events import register_event_callback
    from convo.runtime._limits import limits
    from convo.tools import Tool

__all__ = [
    "DEFAULT_MODEL",
    "FAST_MODEL",
    "Agent",
    "AgentNameConflict",
    "AgentNameConflictError",
    "AssistantAgent",
    "BudgetExceeded",
    "Cache",
    "ChatResult",
    "ConfigError",
    "ContextExpression",
    "ContextVariables",
    "ConversableAgent",
    "ConvoError",
    "ExecutorError",
    "GroupChat",
    "GroupChatManager",
    "InvalidCarryOverType",
    "InvalidCarryOverTypeError",
    "LLMConfig",
    "LimitError",
    "MissingExtraError",
    "ModelClient",
    "ModelError",
    "NoEligibleSpeaker",
    "NoEligibleSpeakerError",
    "OpenAIWrapper",
    "RefuseCall",
    "SenderRequired",
    "SenderRequiredError",
    "StopRun",
    "Tool",
    "ToolUse",
    "UndefinedNextAgent",
    "UndefinedNextAgentError",
    "UpdateSystemMessage",
    "UserProxyAgent",
    "a_evaluate",
    "a_initiate_chats",
    "alias_autogen",
    "budget",
    "config_list_from_dotenv",
    "config_list_from_json",
    "config_list_from_models",
    "config_list_gpt4_gpt35",
    "config_list_openai_aoai",
    "default_config",
    "durable",
    "evaluate",
    "filter_config",
    "gather_usage_summary",
    "get_config_list",
    "initiate_chats",
    "limits",
    "register_event_callback",
    "register_function",
    "step",
]


def load_ipython_extension(shell: object) -> None:
    """Give IPython's `shell` the `%%convo` magic. `%load_ext convo` calls this."""
    from convo.notebook._magics import register

    register(shell)


_explain_left_out_modules()

if _os.environ.get("CONVO_RUN"):  # its run opens at the first step, and by then the program may have started jobs
    from convo.runtime import _exits, _job_starts

    _job_starts.follow_job_starts()
    _exits.watch_exits()

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(
        __name__,
        {
            "alias_autogen": "convo._alias",
            "AssistantAgent": "convo.agents._assistant",
            "initiate_chats": "convo.agents._chat_lists",
            "a_initiate_chats": "convo.agents._chat_lists",
            "ConversableAgent": "convo.agents._conversable",
            "gather_usage_summary": "convo.agents._model",
            "durable": "convo.journal",
            "step": "convo.journal",
            "evaluate": "convo.evaluation",
            "a_evaluate": "convo.evaluation",
            "budget": "convo.runtime._budget",
            "BudgetExceeded": "convo.runtime._errors",
            "Agent": "convo.agents._protocols",
            "ChatResult": "convo.agents._chat",
            "register_function": "convo.agents._conversable",
            "UserProxyAgent": "convo.agents._user_proxy",
            "Cache": "convo.cache",
            "DEFAULT_MODEL": "convo.code_utils",
            "FAST_MODEL": "convo.code_utils",
            "AgentNameConflict": "convo.exception_utils",
            "InvalidCarryOverType": "convo.exception_utils",
            "NoEligibleSpeaker": "convo.exception_utils",
            "SenderRequired": "convo.exception_utils",
            "UndefinedNextAgent": "convo.exception_utils",
            "GroupChat": "convo.groupchat._group",
            "GroupChatManager": "convo.groupchat._manager",
            "config_list_from_json": "convo.models._config_lists",
            "default_config": "convo.models._choice",
            "filter_config": "convo.models._config_lists",
            "ModelClient": "convo.models._custom",
            "config_list_from_dotenv": "convo.models._key_files",
            "config_list_from_models": "convo.models._key_files",
            "config_list_gpt4_gpt35": "convo.models._key_files",
            "config_list_openai_aoai": "convo.models._key_files",
            "get_config_list": "convo.models._key_files",
            "LLMConfig": "convo.models._llm_config",
            "OpenAIWrapper": "convo.models._wrapper",
            "ConfigError": "convo.runtime._errors",
            "ConvoError": "convo.runtime._errors",
            "ExecutorError": "convo.runtime._errors",
            "LimitError": "convo.runtime._errors",
            "MissingExtraError": "convo.runtime._errors",
            "ModelError": "convo.runtime._errors",
            "register_event_callback": "convo.runtime._events",
            "limits": "convo.runtime._limits",
            "Tool": "convo.tools",
            "UpdateSystemMessage": "convo.agents._system_message",
            "ContextVariables": "convo.runtime._context",
            "ContextExpression": "convo.groupchat._expressions",
            "RefuseCall": "convo.runtime._errors",
            "StopRun": "convo.runtime._errors",
            "ToolUse": "convo.agents._tool_calls",
            "AgentNameConflictError": "convo.exception_utils",
            "InvalidCarryOverTypeError": "convo.exception_utils",
            "NoEligibleSpeakerError": "convo.exception_utils",
            "SenderRequiredError": "convo.exception_utils",
            "UndefinedNextAgentError": "convo.exception_utils",
        },
    )
