"""Models for agents. Making one needs no server and loads no weights."""

from convo.layers.llms._base import INTERNLM2_META, BaseAPIModel, BaseModel
from convo.layers.llms._hosted import GPTAPI, VllmModel
from convo.layers.llms._transformers import HFTransformer

__all__ = ["GPTAPI", "INTERNLM2_META", "BaseAPIModel", "BaseModel", "HFTransformer", "VllmModel"]
