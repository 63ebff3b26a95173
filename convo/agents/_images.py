"""Images as parts of a message. A URL is passed on as it is: nothing here opens a connection."""

import base64
import io
import os
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convo.runtime._errors import MissingExtraError, MisuseError
from convo.runtime._image_formats import image_format
from convo.runtime._imports import require
from convo.runtime._messages import MessageDict

if TYPE_CHECKING:
    from PIL.Image import Image

Part = dict[str, Any]

_TAG = re.compile(r"<img\s([^<>]+)>")
_SRC = re.compile(r"""(?:^|\s)src\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")
_URL = re.compile(r"(?i)https?://|data:image/")
_BASE64 = re.compile(r"(?:data:image/[\w.+-]+;base64,)?([A-Za-z0-9+/]{32,}={0,2})")
_IMAGE_NAME = re.compile(r"""(?i)(?<![^\s<>"'(])[^\s<>"'(]+\.(?:jpe?g|png|gif|bmp|webp)\b""")


def split_at_tags(text: str, load: Callable[[str], Any]) -> list[Part]:
    """Text and images in turn. `load` gives the URL for what a tag names, or None to leave that tag as text."""
    parts: list[Part] = []
    start = 0
    for tag in _TAG.finditer(text):
        named = _SRC.search(tag[1])
        source = "".join(named.groups("")) if named else tag[1].removesuffix(" /").strip().strip("\"'")
        if (url := load(source)) is not None:
            parts += [{"type": "text", "text": text[start : tag.start()]}, _image_part(url)]
            start = tag.end()
    return [*parts, {"type": "text", "text": text[start:]}]


def is_url(source: str) -> bool:
    return _URL.match(source) is not None


def url_for(source: str) -> str | None:
    """A URL as it is, or a file as a data URI. Gives None, with a warning, for a file that is no readable image."""
    url: str | None = _loaded(source, _file_as_uri)
    return url


def with_images_encoded(content: Any) -> Any:
    """`content` with a data URI for each PIL image, whether that is a part or a part's URL."""
    return [_encoded_part(part) for part in content] if isinstance(content, list) else content


def gpt4v_formatter(prompt: str, img_format: str = "uri") -> list[Part]:
    """Split a prompt into text and images. It reads any file that a tag names, so give it only text that you trust.

    Args:
        prompt: Text with `<img path-or-URL>` tags.
        img_format: What a file becomes: a data URI ("uri"), a PIL image ("pil"), or its path ("url").

    Returns:
        The parts, for the `content` of a message.
    """
    loaders: dict[str, Callable[[str], Any]] = {
        "uri": url_for,
        "url": str,
        "pil": lambda source: _loaded(source, get_pil_image),
    }
    if img_format not in loaders:
        raise MisuseError(f"img_format is 'uri', 'url' or 'pil', not {img_format!r}.")
    return split_at_tags(prompt, loaders[img_format])


def message_formatter_pil_to_b64(messages: list[MessageDict]) -> list[MessageDict]:
    """A copy of `messages` with a data URI in place of each PIL image."""
    return [
        each | {"content": with_images_encoded(each["content"])} if "content" in each else each for each in messages
    ]


def get_pil_image(image_file: "str | os.PathLike[str] | Image") -> "Image":
    """An RGB image from `image_file`: a path, a data URI or base64 text. A PIL image is returned as it is."""
    if not isinstance(image_file, str | os.PathLike):
        return image_file
    pillow = require("PIL.Image", extra="images", purpose="Decoding this image")
    image: Image = pillow.open(io.BytesIO(_bytes_of(os.fspath(image_file)))).convert("RGB")
    return image


def get_image_data(image_file: "str | os.PathLike[str] | Image", use_b64: bool = True) -> Any:
    """`image_file`, which is as for `get_pil_image`, as a PNG: base64 text if `use_b64`, or else bytes."""
    image, png = get_pil_image(image_file), io.BytesIO()
    (image.convert("RGB") if image.mode in ("CMYK", "YCbCr", "HSV", "F") else image).save(png, format="PNG")
    return base64.b64encode(png.getvalue()).decode() if use_b64 else png.getvalue()


def pil_to_data_uri(image: "Image") -> str:
    """A data URI that holds `image` as a PNG."""
    return convert_base64_to_data_uri(get_image_data(image))


def convert_base64_to_data_uri(base64_image: str) -> str:
    """A data URI for `base64_image`. Its first bytes give the type, and an unknown type is called JPEG."""
    return f"data:image/{image_format(base64.b64decode(base64_image)) or 'jpeg'};base64,{base64_image}"


def extract_img_paths(paragraph: str) -> list[str]:
    """The paths and URLs in `paragraph` that end like the name of an image."""
    return _IMAGE_NAME.findall(paragraph)


def _loaded(source: str, read: Callable[[str], Any]) -> Any:
    try:
        return source if is_url(source) else read(source)
    except (OSError, ValueError, MissingExtraError) as error:
        warnings.warn(f"<img {source:.200}> stays text, as it cannot be read as an image: {error}", stacklevel=2)
        return None


def _file_as_uri(source: str) -> str:
    data = _bytes_of(source)
    return convert_base64_to_data_uri(base64.b64encode(data).decode() if image_format(data) else get_image_data(source))


def _bytes_of(source: str) -> bytes:
    source = source.strip("\"'")
    encoded = _BASE64.fullmatch(source)
    if encoded and not os.path.exists(source):  # noqa: PTH110 - Path.exists raises for a name this long
        return base64.b64decode(encoded[1])
    if is_url(source):
        raise MisuseError(f"convo does not fetch images. Download {source:.200}, or put its URL in an <img> tag.")
    return Path(source).expanduser().read_bytes()


def _image_part(url: Any) -> Part:
    return {"type": "image_url", "image_url": {"url": url}}


def _encoded_part(part: Any) -> Any:
    if _is_pil(part):
        return _image_part(pil_to_data_uri(part))
    image = part.get("image_url") if isinstance(part, dict) else None
    if isinstance(image, dict) and _is_pil(image.get("url")):
        return part | {"image_url": image | {"url": pil_to_data_uri(image["url"])}}
    return part


def _is_pil(value: object) -> bool:
    pillow = sys.modules.get("PIL.Image")  # whoever made an image has imported it
    return pillow is not None and isinstance(value, pillow.Image)
