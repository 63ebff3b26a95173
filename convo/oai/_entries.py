"""AG2's entry classes. Each only fills in `api_type`."""

from convo.models._llm_config import LLMConfigEntry


class AnthropicLLMConfigEntry(LLMConfigEntry):
    """An entry for Anthropic."""

    _api_type = "anthropic"


class AzureOpenAILLMConfigEntry(LLMConfigEntry):
    """An entry for Azure OpenAI."""

    _api_type = "azure"


class BedrockLLMConfigEntry(LLMConfigEntry):
    """An entry for Amazon Bedrock."""

    _api_type = "bedrock"


class CerebrasLLMConfigEntry(LLMConfigEntry):
    """An entry for Cerebras."""

    _api_type = "cerebras"


class CohereLLMConfigEntry(LLMConfigEntry):
    """An entry for Cohere."""

    _api_type = "cohere"


class DeepSeekLLMConfigEntry(LLMConfigEntry):
    """An entry for DeepSeek."""

    _api_type = "deepseek"


class GeminiLLMConfigEntry(LLMConfigEntry):
    """An entry for Google's Gemini."""

    _api_type = "google"


class GroqLLMConfigEntry(LLMConfigEntry):
    """An entry for Groq."""

    _api_type = "groq"


class MistralLLMConfigEntry(LLMConfigEntry):
    """An entry for Mistral."""

    _api_type = "mistral"


class OllamaLLMConfigEntry(LLMConfigEntry):
    """An entry for Ollama."""

    _api_type = "ollama"


class OpenAILLMConfigEntry(LLMConfigEntry):
    """An entry for OpenAI, or a server that speaks its protocol."""

    _api_type = "openai"


class OpenAIResponsesLLMConfigEntry(LLMConfigEntry):
    """An entry for OpenAI's Responses API."""

    _api_type = "responses"


class TogetherLLMConfigEntry(LLMConfigEntry):
    """An entry for Together."""

    _api_type = "together"
