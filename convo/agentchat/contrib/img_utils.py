"""AutoGen's import path for these names."""

from convo.agents._images import (
    convert_base64_to_data_uri,
    extract_img_paths,
    get_image_data,
    get_pil_image,
    gpt4v_formatter,
    message_formatter_pil_to_b64,
    pil_to_data_uri,
)
from convo.runtime._imports import lazy_exports

__all__ = [
    "convert_base64_to_data_uri",
    "extract_img_paths",
    "get_image_data",
    "get_pil_image",
    "gpt4v_formatter",
    "message_formatter_pil_to_b64",
    "pil_to_data_uri",
]

_to_pil = get_pil_image  # AutoGen's notebooks import it under this name

__getattr__ = lazy_exports(__name__, {})  # explains what is left out
