"""`MultimodalConversableAgent`, and the rule by which it reads only the files that the program or a person names."""

from collections.abc import Callable
from typing import Any

from convo.agents._chat import CARRYOVER_HEADING
from convo.agents._conversable import BUILT_IN_REPLIES, ConversableAgent
from convo.agents._images import is_url, split_at_tags, url_for, with_images_encoded
from convo.agents._mailbox import origin_in_delivery
from convo.agents._protocols import Agent
from convo.agents._replies import Verdict
from convo.io._transcript import notice
from convo.runtime import _code_report
from convo.runtime._chat import current_chat
from convo.runtime._messages import MessageDict, as_dict, has_calls, is_call_result

DEFAULT_LMM_SYS_MSG = "You are a capable assistant, and can see the images in this conversation."


def _users_own_text(message: MessageDict, sender: Any, recipient: Agent) -> str:
    """The start of the text being delivered, as far as the program or a person wrote it.

    `Origin` marks a model's own reply, but that mark is lost once the text is summarised, carried over, delegated or
    resumed. So a message counts as the user's only where none of that can have happened.
    """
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
    overrides_replying = agent._overrides("generate_reply") or agent._overrides("a_generate_reply")
    return not (has_own_replies or overrides_replying or agent._changes_what_it_sends())


class MultimodalConversableAgent(ConversableAgent):
    """An agent that shows its model the images in a chat: `<img path-or-URL>` tags, and PIL images in a list of parts.

    A file is read when its tag arrives, and only if the program or a person wrote that tag. A URL is passed on.

    A tag may also be written `<img src="URL">`. One whose file is missing or is no image stays text, with a warning.
    PNG, JPEG, GIF and WebP files need nothing installed, and other formats need the `images` extra. A PIL image may be
    a part, or the `url` of an `image_url` part, and is sent as a PNG. Any agent passes on `image_url` parts that hold a
    URL or a data URI.

    Tags are trusted in a chat's opening message, a `send`, a default reply and typed input. A tag stays text, with a
    notice, if it comes from a model, a tool or code, or by a route that can carry their words:

    - carryover, a nested chat, a delegated task, an inner group or a resumed group;
    - after the opening message, an agent that has reply functions, send hooks or a `generate_reply` of your own.

    `generate_reply(messages=...)` reads no files either. To send a file by one of these routes, read it yourself, as in
    `{"content": img_utils.gpt4v_formatter("See <img plot.png>")}`.

    Args:
        name: How other agents and their models know it.
        system_message: What its model is told first. It may have tags too.
        is_termination_msg: `f(message)`, true for a message that ends the chat.
        *args: The later arguments of `ConversableAgent`.
        **kwargs: The same, by name. `llm_config` must name a model that can see.

    Example:
        ```python
        user.initiate_chat(viewer, message="What is in this picture? <img photo.jpg>", max_turns=1)
        ```
    """

    def __init__(
        self,
        name: str,
        system_message: Any = DEFAULT_LMM_SYS_MSG,
        is_termination_msg: Callable[[MessageDict], Any] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, system_message, is_termination_msg, *args, **kwargs)
        self.update_system_message(system_message)

    def update_system_message(self, system_message: Any) -> None:
        super().update_system_message(_with_images(system_message, url_for))

    def _process_received_message(self, message: MessageDict | str, sender: Agent, silent: bool | None) -> None:
        given = as_dict(message)
        content = given.get("content")
        if isinstance(content, list):
            if origin_in_delivery(sender).relayed:
                # The whole group shares this list, and neither the selector nor other members can send a PIL image.
                content[:] = with_images_encoded(content)
            message = given | {"content": with_images_encoded(content)}
        elif isinstance(content, str) and "<img" in content:
            message = given | {"content": self._with_files(content, _users_own_text(given, sender, self))}
        super()._process_received_message(message, sender, silent)

    def _with_files(self, text: str, own: str) -> Any:
        """`text` with the files that are named in `own`, which is its start. URLs wait until there is a request."""
        rest = text[len(own) :]
        if any(not is_url(part["image_url"]["url"]) for part in split_at_tags(rest, str)[1::2]):
            notice(
                f"{self.name} reads no file for an <img> tag that a model, a tool or code may have written. "
                "To send one from your program, use img_utils.gpt4v_formatter.",
                self,
                "yellow",
            )
        content = _with_images(own, lambda source: None if is_url(source) else url_for(source))
        if isinstance(content, str):
            return text
        return [*content, {"type": "text", "text": rest}] if rest else content

    async def _model_reply(self, messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
        request = [
            each | {"content": _with_images(each["content"], _url_only)}
            if each.get("role", "user") == "user" and each.get("content")  # servers take images from users only
            else each
            for each in messages
        ]
        return await super()._model_reply(request, sender, config)


def _with_images(content: Any, load: Callable[[str], str | None]) -> Any:
    """Content with no image stays a string, which every server and every predicate takes."""
    if isinstance(content, str):
        parts = split_at_tags(content, load)
        # Some servers refuse a blank part.
        return content if len(parts) == 1 else [part for part in parts if "text" not in part or part["text"].strip()]
    if not isinstance(content, list):
        return content
    parts = []
    for part in with_images_encoded(content):
        split = _with_images(part.get("text") if isinstance(part, dict) else part, load)
        parts += split if isinstance(split, list) else [{"type": "text", "text": part} if split is part else part]
    return parts


def _url_only(source: str) -> str | None:
    return source if is_url(source) else None
