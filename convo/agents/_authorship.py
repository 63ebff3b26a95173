"""Tells the words of the program or a person from those of a model, a tool or running code.

`Origin` marks a model's own reply, but that mark is lost once the text is summarised, carried over, delegated or
resumed. So a message counts as the user's only where none of that can have happened.
"""

from typing import Any

from convo.agents._chat import CARRYOVER_HEADING
from convo.agents._conversable import BUILT_IN_REPLIES, ConversableAgent
from convo.agents._mailbox import origin_in_delivery
from convo.agents._protocols import Agent
from convo.runtime import _code_report
from convo.runtime._chat import current_chat
from convo.runtime._messages import MessageDict, has_calls, is_call_result


def users_own_text(message: MessageDict, sender: Any, recipient: Agent) -> str:
    """The start of the text being delivered, as far as the program or a person wrote it."""
    origin, text = origin_in_delivery(sender), message["content"]
    author = sender.last_speaker if origin.relayed else sender
    if origin.from_model or not isinstance(author, ConversableAgent):
        return ""
    own: str = text.partition(CARRYOVER_HEADING)[0]
    if own in author._human_input[-1:]:
        return own
    if has_calls(message) or is_call_result(message) or _code_report.START in own:
        return ""
    is_nested = (chat := current_chat()) is not None and chat.depth > 0
    if is_nested or author._mailbox.has_drafted_part_of(text):
        return ""
    if not origin.relayed:
        opens_chat = len(author._mailbox.history(recipient)) == 1
        return own if opens_chat or _marks_its_models_words(author) else ""
    if not any(message is said for said in sender._mailbox.history(author)[-2:]):  # introductions may follow it
        return ""  # replayed from a saved chat, or from an outer group
    opens_chat = len(sender.groupchat.messages) == 1
    # The message that resumes a group is sent as if it were new, so a member with a model is not believed.
    return own if opens_chat or (author.client is None and _marks_its_models_words(author)) else ""


def _marks_its_models_words(agent: ConversableAgent) -> bool:
    """False if the program has changed how the agent speaks, since it may then pass on anyone's text."""
    has_own_replies = any(function not in BUILT_IN_REPLIES for function in agent._reply_order.functions())
    return not (
        has_own_replies or agent._overrides("generate_reply", "a_generate_reply") or agent._changes_what_it_sends()
    )
