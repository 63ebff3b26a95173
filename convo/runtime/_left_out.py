"""The parts of AutoGen and AG2 that convo does not have, and what to use instead of each."""

import sys
from typing import Any, NoReturn

from convo.runtime._errors import ConvoError

_CONTRIB = "convo.agentchat.contrib"
_VENDORS = ("anthropic", "bedrock", "cerebras", "cohere", "groq", "mistral", "ollama", "together")

_INSTEAD_OF_ASSISTANTS = "an AssistantAgent with tools, and a UserProxyAgent to run its code"
_INSTEAD_OF_CLIENTS = "a config entry, or a class of your own that follows convo.ModelClient"
_INSTEAD_OF_TUNING = "OpenAIWrapper(config_list=...).create(...), in a loop of your own if you tune its settings"
_INSTEAD_OF_GATEWAYS = "JupyterCodeExecutor, which starts a kernel of its own"
_INSTEAD_OF_LLAVA = "MultimodalConversableAgent, on any OpenAI-compatible server with a vision model"
_INSTEAD_OF_SWARM = "initiate_group_chat with a pattern and handoffs, which replace swarm"

# Importing one of these raises.
_ADVICE_AND_MODULES = {
    _INSTEAD_OF_ASSISTANTS: [f"{_CONTRIB}.gpt_assistant_agent"],
    "Cache.redis or Cache.disk": ["convo.cache.cosmos_db_cache", "convo.cache.cache_factory"],
    "search_tool and fetch_tool from convo.tools.builtin, or the tools of a browser's MCP server": [
        f"{_CONTRIB}.web_surfer",
        "convo.browser_utils",
    ],
    _INSTEAD_OF_TUNING: ["convo.oai.completion"],
    _INSTEAD_OF_GATEWAYS: ["convo.coding.jupyter.jupyter_client"],
    "a GroupChat of agents that you define": [f"{_CONTRIB}.agent_builder"],
    "a critic agent with response_format set to a pydantic model of your criteria": [f"{_CONTRIB}.agent_eval"],
    "register_function and update_tool_signature to revise an agent's tools": [f"{_CONTRIB}.agent_optimizer"],
    "an AssistantAgent whose system message says what to analyse": [f"{_CONTRIB}.text_analyzer_agent"],
    "a function that calls your image model, given to register_function": [f"{_CONTRIB}.capabilities.generate_images"],
    _INSTEAD_OF_LLAVA: [f"{_CONTRIB}.llava_agent", f"{_CONTRIB}.capabilities.vision_capability"],
    "a function that queries your index, given to register_function": [
        f"{_CONTRIB}.graph_rag",
        f"{_CONTRIB}.llamaindex_conversable_agent",
        f"{_CONTRIB}.qdrant_retrieve_user_proxy_agent",
        f"{_CONTRIB}.vectordb",
    ],
    "MessageHistoryLimiter or MessageTokenLimiter, through TransformMessages": [
        f"{_CONTRIB}.capabilities.context_handling",
        f"{_CONTRIB}.compressible_agent",
    ],
    "an executor of your own that follows convo.coding.CodeExecutor": ["convo.coding.kubernetes"],
    '"api_rate_limit" in a config entry': ["convo.oai.rate_limiters"],
    _INSTEAD_OF_CLIENTS: ["convo.oai.client_utils"],
    'a config entry with "api_type": "google"': ["convo.oai.gemini"],
    **{f'a config entry with "api_type": "{vendor}"': [f"convo.oai.{vendor}"] for vendor in _VENDORS},
}

# These belong to modules that exist. Programs import them beside what they need, so only using one raises.
_ADVICE_AND_NAMES = {
    _INSTEAD_OF_ASSISTANTS: [
        "convo.oai.openai_utils.create_gpt_assistant",
        "convo.oai.openai_utils.create_gpt_vector_store",
        "convo.oai.openai_utils.detect_gpt_assistant_api_version",
        "convo.oai.openai_utils.retrieve_assistants_by_name",
        "convo.oai.openai_utils.update_gpt_assistant",
    ],
    _INSTEAD_OF_CLIENTS: ["convo.oai.client.OpenAIClient", "convo.oai.client.PlaceHolderClient"],
    _INSTEAD_OF_TUNING: [
        "convo.Completion",
        "convo.ChatCompletion",
        "convo.oai.Completion",
        "convo.oai.ChatCompletion",
    ],
    _INSTEAD_OF_GATEWAYS: [
        "convo.coding.jupyter.JupyterClient",
        "convo.coding.jupyter.JupyterConnectable",
        "convo.coding.jupyter.base.JupyterConnectable",
    ],
    _INSTEAD_OF_LLAVA: [f"{_CONTRIB}.img_utils.llava_formatter"],
    "MessageTokenLimiter, or TextMessageCompressor(text_compressor=...) with a compressor of your own": [
        f"{_CONTRIB}.capabilities.text_compressors.LLMLingua",
        f"{_CONTRIB}.capabilities.transforms.LLMLingua",
    ],
    "an AssistantAgent's generate_reply, and extract_code on what it says": [
        "convo.code_utils.generate_assertions",
        "convo.code_utils.generate_code",
        "convo.code_utils.implement",
        "convo.code_utils.improve_code",
        "convo.code_utils.improve_function",
    ],
    "execute_code on each candidate followed by its tests": [
        "convo.code_utils.PassAssertionFilter",
        "convo.code_utils.eval_function_completions",
    ],
    "MathUserProxyAgent, or eval_math_responses on a model's replies": ["convo.math_utils.solve_problem"],
    "MathUserProxyAgent.execute_one_wolfram_query": [f"{_CONTRIB}.math_user_proxy_agent.WolframAlphaAPIWrapper"],
    "RetrieveUserProxyAgent and its retrieve_docs, or split_files_to_chunks to fill a database of your own": [
        "convo.retrieve_utils.create_vector_db_from_dir",
        "convo.retrieve_utils.query_vector_db",
    ],
    'the cost on each response, and "price": [input, output] in a config entry to set it': [
        "convo.oai.openai_utils.OAI_PRICE1K",
    ],
}

_AG2_ADVICE_AND_MODULES = {
    _INSTEAD_OF_SWARM: [f"{_CONTRIB}.swarm_agent"],
    'agent.run with "stream": True in its config, between a transcriber and a voice of your own': [
        "convo.agentchat.realtime",
        "convo.agentchat.realtime_agent",
    ],
    "the tools in convo.tools.builtin, those of an MCP server, or a function of your own, given as functions=[...]": [
        "convo.tools.contrib",
        "convo.tools.experimental",
    ],
    "a ConversableAgent with convo.tools.builtin or an MCP server's tools, or RetrieveUserProxyAgent for documents": [
        "convo.agents.contrib",
        "convo.agents.experimental",
    ],
    "`convo serve` to put a team behind HTTP, and a function tool to call a remote one": [
        "convo.a2a",
        "convo.agentchat.remote",
        "convo.remote",
    ],
    "the events of agent.run, each sent to your page as event.model_dump(), or `convo serve`": ["convo.ag_ui"],
    "a function that calls the other framework's tool, given as functions=[...]": ["convo.interop"],
    "instrument_opentelemetry from convo.observability": ["convo.opentelemetry"],
    "RegexGuardrail or LLMGuardrail, given to register_input_guardrail or register_output_guardrail": [
        "convo.agentchat.group.safeguards"
    ],
    "initiate_group_chat with an AutoPattern of agents that you define": [
        f"{_CONTRIB}.captainagent",
        f"{_CONTRIB}.captain_user_proxy_agent",
    ],
    "RetrieveUserProxyAgent, or a function that queries your index, given as functions=[...]": [f"{_CONTRIB}.rag"],
    "an MCP server of your own, with convo.tools.MCPServer or create_toolkit": ["convo.mcp.mcp_proxy"],
    "an executor from convo.coding, or one of your own that follows convo.coding.CodeExecutor": [
        "convo.coding.daytona_code_executor",
        "convo.coding.remyx_code_executor",
        "convo.coding.yepcode_code_executor",
        "convo.environments",
    ],
    _INSTEAD_OF_CLIENTS: ["convo.llm_clients"],
    'a config entry with "api_type": "responses"': ["convo.oai.openai_responses"],
    "ConversableAgent and its run method": ["convo.beta"],
}

_SWARM_NAMES = (
    "AFTER_WORK", "ON_CONDITION", "AfterWork", "AfterWorkOption", "SwarmAgent", "SwarmResult", "a_initiate_swarm_chat",
    "a_run_swarm", "initiate_swarm_chat", "register_hand_off", "run_swarm",
)  # fmt: skip
_SWARM_PACKAGES = ("convo", "convo.agentchat")
_AG2_ADVICE_AND_NAMES = {
    _INSTEAD_OF_SWARM: [f"{package}.{name}" for package in _SWARM_PACKAGES for name in _SWARM_NAMES],
    # At these paths, the names were swarm's own classes, which take other arguments.
    "the class of that name in convo.agentchat.group, and initiate_group_chat with a pattern and handoffs": [
        f"{package}.{name}" for package in _SWARM_PACKAGES for name in ("OnCondition", "OnContextCondition")
    ],
    "convo.tools.MCPServer, which starts or reaches a server itself": [
        f"convo.mcp.mcp_client.{name}" for name in ("MCPClientSessionManager", "MCPConfig", "SseConfig", "StdioConfig")
    ],
    "a FunctionTarget, whose function returns the target": [
        "convo.agentchat.group.SpeakerSelectionResult",
    ],
    "UpdateSystemMessage": [f"{package}.UPDATE_SYSTEM_MESSAGE" for package in _SWARM_PACKAGES],
}

# AutoGen 0.4 and later is a different API, in packages of its own.
_LATER_PACKAGES = {
    "autogen_agentchat": "AssistantAgent and its run method, and initiate_group_chat with a pattern for a team",
    "autogen_core": "ConversableAgent, with plain functions as its tools",
    "autogen_ext": "LLMConfig for a model, convo.coding for executors, and convo.tools.MCPServer for MCP",
}


def _advice_by_name(table: dict[str, list[str]]) -> dict[str, str]:
    return {name: advice for advice, names in table.items() for name in names}


_AG2_MODULES, _AG2_NAMES = _advice_by_name(_AG2_ADVICE_AND_MODULES), _advice_by_name(_AG2_ADVICE_AND_NAMES)
LEFT_OUT_MODULES = _advice_by_name(_ADVICE_AND_MODULES) | _AG2_MODULES
LEFT_OUT_NAMES = _advice_by_name(_ADVICE_AND_NAMES) | _AG2_NAMES
LEFT_OUT = LEFT_OUT_MODULES | LEFT_OUT_NAMES


class LeftOutError(ConvoError, ImportError):
    def __str__(self) -> str:
        return "convo leaves out {}. Instead, use {}.".format(*self._part_and_advice())

    def _part_and_advice(self) -> tuple[str, str]:
        name = self.args[0]
        origin = "AG2" if name in _AG2_MODULES or name in _AG2_NAMES else "AutoGen"
        return f"{origin}'s {name.removeprefix('convo.')}", LEFT_OUT[name]


class _LaterPackageError(ConvoError, ModuleNotFoundError):
    """One of AutoGen 0.4's packages is not installed. A program may catch this as it would without convo."""


class _StandIn(type):
    """The type of a left-out name. It is a class, so that it can also be subclassed and used in annotations."""

    _error: LeftOutError

    def _refuse(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise type(cls._error)(*cls._error.args)  # a new one, with no earlier traceback

    __call__ = __getitem__ = __setitem__ = __contains__ = __iter__ = _refuse

    def __getattr__(cls, name: str) -> NoReturn:
        if name.startswith("_"):  # typing, inspect and notebooks probe for these
            raise AttributeError(name)
        cls._refuse()


def stand_in(full_name: str, error: LeftOutError | None = None) -> type:
    """What importing a left-out name gives. Using it raises `error`, or else the advice in `LEFT_OUT_NAMES`."""
    error = error or LeftOutError(full_name)
    module, _, name = full_name.rpartition(".")
    return _StandIn(name, (), {"__module__": module, "__doc__": str(error), "_error": error})


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name in LEFT_OUT_MODULES:
            raise LeftOutError(name)


class _LaterPackageFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        # A library that asks `importlib.util.find_spec` whether the package is installed must get None, not an error.
        if name in _LATER_PACKAGES and sys._getframe(2).f_globals.get("__name__") != "importlib.util":
            raise _LaterPackageError(
                f"convo leaves out {name}, which belongs to AutoGen 0.4 and later. Instead, use "
                f"{_LATER_PACKAGES[name]}; or install {name.replace('_', '-')} to run this program on AutoGen itself.",
                name=name,
            )


def explain_left_out_modules() -> None:
    """The finder goes last, so it is asked only about modules that do not exist."""
    if _Finder not in sys.meta_path:
        sys.meta_path.append(_Finder)


def explain_later_packages() -> None:
    """The same for AutoGen 0.4's packages, in a process where convo stands in for AutoGen."""
    if _LaterPackageFinder not in sys.meta_path:
        sys.meta_path.append(_LaterPackageFinder)
