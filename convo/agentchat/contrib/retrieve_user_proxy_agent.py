"""AutoGen's import path for these names."""

from convo.knowledge._prompts import template_for as _template_for
from convo.knowledge._retrieve_proxy import RetrieveUserProxyAgent

__all__ = ["PROMPT_CODE", "PROMPT_DEFAULT", "PROMPT_QA", "RetrieveUserProxyAgent"]

PROMPT_CODE = _template_for("code")
PROMPT_DEFAULT = _template_for("default")
PROMPT_QA = _template_for("qa")
