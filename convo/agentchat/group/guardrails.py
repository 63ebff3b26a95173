"""AG2's import path for these names."""

from convo.agents._guardrails import Guardrail, GuardrailResult, LLMGuardrail, RegexGuardrail

__all__ = ["Guardrail", "GuardrailResult", "LLMGuardrail", "RegexGuardrail"]
