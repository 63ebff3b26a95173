"""AutoGen's underscore members, which programs use as if they were public."""

import warnings
from collections.abc import Mapping
from typing import Any, Generic, TypeVar, cast
from weakref import WeakSet

T = TypeVar("T")

_SUMMARY = "pass a function as summary_method, or override _summarize_chat"
_NESTED = "pass a function as reply_func_from_nested_chats"
_SELECTION = "override _auto_select_speaker, or pass a function as speaker_selection_method"
_SELECTOR_CLIENT = "pass select_speaker_auto_model_client_cls"
_RECALL = "add what you choose of memories() in a process_last_received_message hook"

# Methods that AutoGen calls and convo does not, each with what to do instead. A few exist, for programs to call.
_OF_AGENTS_AND_GROUPS = {
    "_a_execute_tool_call": "override a_execute_function",
    "_a_summary_from_nested_chats": _NESTED,
    "_assert_valid_name": "override register_function",
    "_check_chat_queue_for_sender": "override initiate_chats",
    "_create_internal_agents": _SELECTION,
    "_generate_code_execution_reply_using_executor": "replace generate_code_execution_reply with replace_reply_func",
    "_get_chats_to_run": _NESTED,
    "_is_silent": "set the agent's silent attribute",
    "_last_msg_as_summary": _SUMMARY,
    "_normalize_name": "override _generate_oai_reply_from_client",
    "_process_speaker_selection_result": _SELECTION,
    "_raise_exception_on_async_reply_functions": "register the function with ignore_async_in_sync_chat=True",
    "_reflection_with_llm": _SUMMARY,
    "_reflection_with_llm_as_summary": _SUMMARY,
    "_register_client_from_config": _SELECTOR_CLIENT,
    "_register_custom_model_clients": _SELECTOR_CLIENT,
    "_summary_from_nested_chats": _NESTED,
    "_validate_llm_config": "check the config in __init__",
    "_validate_speaker_name": _SELECTION,
    "_wrap_function": "override execute_function, or register a Tool",
}
_OF_RETRIEVAL = {
    "_check_update_context_before_send": "register a process_message_before_send hook",
    "_generate_message": "set customized_prompt, or pass a function of your own as the chat's message",
    "_get_context": "override retrieve_docs",
    "_init_db": "override retrieve_docs",
    "_is_termination_msg_retrievechat": "pass is_termination_msg",
    "_reset": "pass a function of your own as the chat's message, and have it call message_generator",
}
_OF_TEACHING = {
    "_analyze": "give Teachability an llm_config of its own",
    "_concatenate_memo_texts": _RECALL,
    "_consider_memo_retrieval": _RECALL,
    "_consider_memo_storage": "call remember and forget from a process_last_received_message hook",
    "_retrieve_relevant_memos": "set recall_threshold, max_num_retrievals or embedding_model",
}
# By the name of convo's class, since a subclass of any other may well have a `_reset` or an `_analyze` of its own.
_NOT_CALLED: Mapping[str, Mapping[str, str]] = {
    "ConversableAgent": _OF_AGENTS_AND_GROUPS,
    "GroupChat": _OF_AGENTS_AND_GROUPS,
    "RetrieveUserProxyAgent": _OF_RETRIEVAL,
    "SocietyOfMindAgent": {"_llm_response_preparer": "pass a function as response_preparer"},
    "Teachability": _OF_TEACHING,
}

_checked: WeakSet[type] = WeakSet()


def warn_of_unused_overrides(kind: type) -> None:
    """Once for each class. Such an override may be a guard, so it must not be skipped in silence."""
    if kind in _checked:
        return
    _checked.add(kind)
    tables = (_NOT_CALLED.get(base.__name__, {}) for base in kind.__mro__ if _is_convos(base))
    for name, advice in (row for table in tables for row in table.items()):
        if hasattr(kind, name) and not _is_convos(getattr(kind, name)):
            warnings.warn(
                f"{kind.__name__} overrides AutoGen's {name}, which convo never calls. Instead, {advice}.", stacklevel=3
            )


def _is_convos(member: object) -> bool:
    return str(getattr(member, "__module__", "")).startswith("convo.")


class KeptIn(Generic[T]):
    """An attribute that programs read and assign under AutoGen's name, and that one of the agent's parts owns.

    Until `__init__` has made that part, it is an ordinary attribute.
    """

    def __init__(self, part: str, attribute: str) -> None:
        self._part = part
        self._attribute = attribute

    def __set_name__(self, kind: type, name: str) -> None:
        self._name = name

    def __get__(self, agent: Any, kind: type | None = None) -> T:
        if agent is None:
            return cast(T, self)
        if not hasattr(agent, self._part) and self._name in vars(agent):
            return cast(T, vars(agent)[self._name])
        return cast(T, getattr(getattr(agent, self._part), self._attribute))

    def __set__(self, agent: Any, value: T) -> None:
        if hasattr(agent, self._part):
            setattr(getattr(agent, self._part), self._attribute, value)
        else:
            vars(agent)[self._name] = value
