"""Which models are shown the charts that code drew, and which charts those are.

They are the last four images that the newest run of code made, changed or displayed in the work folder, as PNG, JPEG,
GIF or WebP of up to 3 MB each. A figure that was both saved and displayed is sent once. They go with the model's next
two replies, and not with the choice of a speaker or a summary.

Each entry of a config list is judged by itself. A server that refuses the request gets the text alone, with a warning.
If it says that it takes no images, that is remembered for the process.

A message's content stays text: in each history, its `_charts` key has each file's path and digest. So no image is in a
history or a journal. A file that has since changed or gone is not sent, and the run still replays.
"""

import base64
import logging
import re

from convo.models._config_text import expand_variables
from convo.models._faults import Failure, FailureKind
from convo.models._lessons import learned_about
from convo.models._provider import Provider
from convo.models._wire import concatenated
from convo.runtime._charts import MOST_CHARTS, image_of
from convo.runtime._image_formats import image_format
from convo.runtime._messages import CHARTS, MessageDict

_SHOWN_FOR_REPLIES = 2  # the reply to the code's result, and the one to a follow-up

# The price list does not say what a model reads, so its name has to.
_TAKES_IMAGES = re.compile(
    r"""(?!.*(?:audio|realtime|search|transcribe|tts|embed)).*?(?:
      gpt-4o | gpt-4\.\d | gpt-4-turbo(?!-preview) | gpt-[5-9] | (?:^|/)o(?:[13](?!-mini|-preview)|4)\b
    | claude-(?!2|instant|v\d) | gemini | gemma-?(?:3(?!n|[:-](?:1b|270m))|4) | grok-[4-9] | llama-?4
    | pixtral | mistral-(?:medium|small)-(?:latest|3) | llava | vision | \dvl\b | -vl\b
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_ABOUT_IMAGES = r"(?:image|vision|multi.?modal)"
# As against a fault in one image, which says nothing of the next.
_TAKES_NONE = re.compile(
    rf"(?:not|n't|that) support .{{0,12}}{_ABOUT_IMAGES}|not a multi.?modal|unknown variant .image_url"
    rf"|{_ABOUT_IMAGES}\S* (?:inputs? )?(?:is|are) (?:not|only) support|content must be a string",
    re.IGNORECASE,
)


def takes_images(provider: Provider) -> bool:
    """Whether the model is known to take images: by its entry, or else by its name. A server's refusal overrules."""
    entry = provider.entry
    if entry.api_type == "local" or entry.send_images is False or _learned(provider).get("refuses"):
        return False
    return entry.send_images or (not entry.is_custom and _TAKES_IMAGES.match(expand_variables(entry.model)) is not None)


def place_of_charts(messages: list[MessageDict]) -> int | None:
    """The index of the newest message with charts, unless the model has seen those often enough."""
    replies = 0
    for index in range(len(messages) - 1, -1, -1):
        if messages[index].get("role") == "assistant":
            if (replies := replies + 1) == _SHOWN_FOR_REPLIES:
                break
        elif isinstance(messages[index].get(CHARTS), list):
            return index
    return None


def with_charts(messages: list[MessageDict]) -> list[MessageDict] | None:
    """`messages` with the newest charts as images, or None if there is none to show."""
    if (index := place_of_charts(messages)) is None:
        return None
    message = messages[index]
    if not (images := list(filter(None, map(image_of, message[CHARTS][:MOST_CHARTS])))):
        return None
    urls = (f"data:image/{image_format(image)};base64,{base64.b64encode(image).decode()}" for image in images)
    content = concatenated(message.get("content"), [{"type": "image_url", "image_url": {"url": url}} for url in urls])
    return [*messages[:index], message | {"content": content}, *messages[index + 1 :]]


def may_be_due_to_images(failure: Failure) -> bool:
    """Whether the same request is worth sending as text alone."""
    is_endpoints_fault = failure.kind in (FailureKind.TRANSIENT, FailureKind.UNAVAILABLE)
    return not is_endpoints_fault or re.search(_ABOUT_IMAGES, failure.words, re.IGNORECASE) is not None


def note_refusal(provider: Provider, failure: Failure) -> None:
    """Warn that text alone got the answer which images did not, and remember if the model takes none at all."""
    if _TAKES_NONE.search(failure.words):
        _learned(provider)["refuses"] = True
    logging.getLogger("convo").warning(
        '%s refused a request with charts, and got the text alone. To send it none, put "send_images": false in its '
        "entry. It said: %s.",
        failure.label,
        failure.cause,
    )


def _learned(provider: Provider) -> dict[str, bool]:
    return learned_about((provider.identity, "images"))
