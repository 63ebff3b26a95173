"""The types of a message's content."""

from typing import Any, Literal, TypedDict

__all__ = ["MessageContentType", "UserMessageImageContentPart", "UserMessageTextContentPart"]

MessageContentType = str | list[dict[str, Any] | str] | None


class UserMessageTextContentPart(TypedDict):
    """A piece of text in a message whose content is a list."""

    type: Literal["text"]
    text: str


class UserMessageImageContentPart(TypedDict):
    """An image, as a URL or a data URI, in a message whose content is a list."""

    type: Literal["image_url"]
    image_url: dict[Literal["url"], str]
