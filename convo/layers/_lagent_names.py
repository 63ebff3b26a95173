"""Lagent's names that convo does not define: the files behind its packages, and the parts that are left out."""

import sys
from collections.abc import Callable
from functools import partial
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from convo.runtime._imports import lazy_exports
from convo.runtime._left_out import LeftOutError, stand_in

_ROOT = "convo.layers"

# Programs also import from these. Each offers whatever its package does.
_FILES = {
    "actions": "action_executor arxiv_search base_action bing_map builtin_actions google_scholar_search google_search "
    "ipython_interactive ipython_interpreter ipython_manager ppt python_interpreter web_browser",
    "agents": "agent react",
    "agents.aggregator": "default_aggregator tool_aggregator",
    "hooks": "action_preprocessor hook logger",
    "llms": "anthropic_llm base_api base_llm huggingface lmdeploy_wrapper meta_template openai sensenova vllm_wrapper",
    "memory": "base_memory manager",
    "prompts": "prompt_template",
    "prompts.parsers": "custom_parser json_parser str_parser tool_parser",
    "utils": "package util",
}

# Programs import these beside what they need, so only using one raises.
_ADVICE_AND_NAMES = {
    "search_tool and fetch_tool from convo.tools.builtin, or a function that calls the service": (
        "actions",
        "ArxivSearch AsyncArxivSearch BINGMap AsyncBINGMap GoogleScholar AsyncGoogleScholar GoogleSearch "
        "AsyncGoogleSearch",
    ),
    "IPythonInterpreter, with python-pptx installed": ("actions", "PPT AsyncPPT"),
    "an agent's as_tool()": ("actions", "LLMQA"),
    "the errmsg that ActionExecutor returns for a bad call, and a finish_condition to end a loop": (
        "actions",
        "FinishAction InvalidAction NoAction",
    ),
    "ReAct, FuncCall or AgentForInternLM": ("agents", "AutoGPT BaseAgent Internlm2Agent ReWOO"),
    "StreamingAgent or AsyncStreamingAgent as the base class": (
        "agents",
        "StreamingAgentMixin AsyncStreamingAgentMixin",
    ),
    "AsyncAgent as the base class": ("agents", "AsyncAgentMixin"),
    'an llm_config with "api_type": "anthropic" as the llm': ("llms", "ClaudeAPI AsyncClaudeAPI"),
    "GPTAPI(model, api_base=...), with the address of `lmdeploy serve api_server`": (
        "llms",
        "LMDeployClient AsyncLMDeployClient LMDeployPipeline AsyncLMDeployPipeline LMDeployServer AsyncLMDeployServer",
    ),
    "GPTAPI(model, api_base=...), with the vendor's OpenAI-compatible address": ("llms", "SensenovaAPI"),
    "HFTransformer": ("llms", "HFTransformerCasualLM HFTransformerChat"),
    "a chat(messages) of your own, which is given the messages as dicts": (
        "llms",
        "APITemplateParser LMTemplateParser",
    ),
    "agent.memory, which has a Memory for each session": ("memory", "MemoryManager"),
    "RegexParser, or JSONParser(schema=...)": ("prompts.parsers", "CustomFormatParser"),
    "RegexParser or JSONParser, from convo.layers.prompts.parsers": ("prompts", "CustomFormatParser"),
    "logging.getLogger": ("utils", "get_logger"),
    "importlib.util.find_spec": ("utils", "is_module_exist"),
    "asyncio.as_completed": ("utils", "async_as_completed"),
    "`yield from`, which gives a generator's return value": ("utils", "GeneratorWithReturn"),
}
_ADVICE_FOR_MODULES = {f"{_ROOT}.distributed": "`convo serve`, or agent.acall in a web app of your own"}

LEFT_OUT_NAMES = {
    f"{_ROOT}.{package}.{name}": advice
    for advice, (package, names) in _ADVICE_AND_NAMES.items()
    for name in names.split()
}


class LagentLeftOutError(LeftOutError):
    """Its arguments are what is left out, and what to use instead."""

    def _part_and_advice(self) -> tuple[str, str]:
        return f"Lagent's {self.args[0].removeprefix(f'{_ROOT}.')}", self.args[1]


def other_names(package: str) -> Callable[[str], Any]:
    """A module `__getattr__` that gives a stand-in for each left-out name, and any other name as a submodule."""
    submodule = lazy_exports(package, {})

    def load(name: str) -> Any:
        if (full_name := f"{package}.{name}") not in LEFT_OUT_NAMES:
            return submodule(name)
        error = LagentLeftOutError(full_name, LEFT_OUT_NAMES[full_name])
        return vars(sys.modules[package]).setdefault(name, stand_in(full_name, error))

    return load


class _Importer(Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in _ADVICE_FOR_MODULES:
            raise LagentLeftOutError(name, _ADVICE_FOR_MODULES[name])
        package, _, file = name.rpartition(".")
        is_known = name.startswith(f"{_ROOT}.") and file in _FILES.get(package.removeprefix(f"{_ROOT}."), "").split()
        return ModuleSpec(name, self) if is_known else None

    def exec_module(self, module: ModuleType) -> None:
        package = sys.modules[module.__name__.rpartition(".")[0]]
        vars(module).update(__all__=package.__all__, __getattr__=partial(_public_name, package))


def _public_name(package: ModuleType, name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(package, name)


def find_lagent_modules() -> None:
    """The finder goes last, so it is asked only about modules that do not exist."""
    sys.meta_path.append(_Importer())
