"""AutoGen's import path for these names."""

from convo.knowledge._retrieve import RetrieveUserProxyAgent
from convo.knowledge._retrieve import template_for as _template_for

__all__ = ["PROMPT_CODE", "PROMPT_DEFAULT", "PROMPT_QA", "RetrieveUserProxyAgent"]

PROMPT_CODE = _template_for("code")
PROMPT_DEFAULT = _template_for("default")
PROMPT_QA = _template_for("qa")
