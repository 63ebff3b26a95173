"""The parts of AutoGen 0.2 that convo does not have, and what to use instead of each."""

import sys

from convo.runtime._errors import ConvoError

_CONTRIB = "convo.agentchat.contrib"
_VENDORS = ("anthropic", "bedrock", "cerebras", "cohere", "groq", "mistral", "ollama", "together")

_ADVICE_AND_NAMES = {
    "an AssistantAgent with tools, and a UserProxyAgent to run its code": [f"{_CONTRIB}.gpt_assistant_agent"],
    "Cache.redis or Cache.disk": ["convo.cache.cosmos_db_cache", "convo.cache.cache_factory"],
    "MessageTokenLimiter, or TextMessageCompressor(text_compressor=...) with a compressor of your own": [
        f"{_CONTRIB}.capabilities.text_compressors.LLMLingua",
        f"{_CONTRIB}.capabilities.transforms.LLMLingua",
    ],
    "IOStream.set_default, with an object whose print and input methods use your socket": [
        "convo.io.IOWebsockets",
        "convo.io.websockets",
    ],
    "an AssistantAgent, and a UserProxyAgent to run its code, for instance with sympy": [
        f"{_CONTRIB}.math_user_proxy_agent",
        "convo.math_utils",
    ],
    "search_tool and fetch_tool from convo.tools.builtin, or the tools of a browser's MCP server": [
        f"{_CONTRIB}.web_surfer",
        "convo.browser_utils",
    ],
    "OpenAIWrapper(config_list=...).create(...), in a loop of your own if you tune its settings": [
        "convo.Completion",
        "convo.ChatCompletion",
        "convo.oai.Completion",
        "convo.oai.ChatCompletion",
        "convo.oai.completion",
    ],
    "a GroupChat of agents that you define": [f"{_CONTRIB}.agent_builder"],
    "a critic agent with response_format set to a pydantic model of your criteria": [f"{_CONTRIB}.agent_eval"],
    "register_function and update_tool_signature to revise an agent's tools": [f"{_CONTRIB}.agent_optimizer"],
    "an AssistantAgent whose system message says what to analyse": [f"{_CONTRIB}.text_analyzer_agent"],
    "a function that calls your image model, given to register_function": [f"{_CONTRIB}.capabilities.generate_images"],
    "MultimodalConversableAgent, on any OpenAI-compatible server with a vision model": [
        f"{_CONTRIB}.llava_agent",
        f"{_CONTRIB}.img_utils.llava_formatter",
        f"{_CONTRIB}.capabilities.vision_capability",
    ],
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
    "a config entry, or a class of your own that follows convo.ModelClient": ["convo.oai.client_utils"],
    'a config entry with "api_type": "google"': ["convo.oai.gemini"],
    **{f'a config entry with "api_type": "{vendor}"': [f"convo.oai.{vendor}"] for vendor in _VENDORS},
}

LEFT_OUT = {name: advice for advice, names in _ADVICE_AND_NAMES.items() for name in names}


class LeftOutError(ConvoError, ImportError):
    def __str__(self) -> str:
        name = self.args[0]
        return f"convo leaves out AutoGen's {name.removeprefix('convo.')}. Instead, use {LEFT_OUT[name]}."


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name in LEFT_OUT:
            raise LeftOutError(name)


def explain_left_out_modules() -> None:
    """The finder goes last, so it is asked only about modules that do not exist."""
    if _Finder not in sys.meta_path:
        sys.meta_path.append(_Finder)
