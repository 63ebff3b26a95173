"""Embedders: all-MiniLM-L6-v2 on this machine, or a model behind an OpenAI-compatible endpoint."""

import sys
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from convo.knowledge._store import Embedder
from convo.runtime._chat import Usage, charge
from convo.runtime._copying import SharedByCopies
from convo.runtime._drive import run_sync
from convo.runtime._effects import Completion, ModelCall
from convo.runtime._errors import ConfigError, ModelError
from convo.runtime._gate import within_budget
from convo.runtime._imports import require

LOCAL_MODEL = "all-MiniLM-L6-v2"

EmbedderChoice = str | Mapping[str, Any] | Embedder | None

_REPOSITORY = f"Xenova/{LOCAL_MODEL}"
_LOCAL_NAMES = (LOCAL_MODEL, _REPOSITORY, f"sentence-transformers/{LOCAL_MODEL}")
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_FILES = ("tokenizer.json", "onnx/model.onnx")
_MAX_TOKENS = 256  # as sentence-transformers runs this model
_RETRIES = 2
_TIMEOUT_SECONDS = 120


def embedder_for(choice: EmbedderChoice) -> Embedder | None:
    """Make an embedder from the local model's name, a config entry or a function. None means keywords only."""
    if choice is None or callable(choice):
        return choice
    if isinstance(choice, Mapping):
        return EndpointEmbedder(choice)
    if not is_local_model(choice):
        raise ConfigError(
            f"embedding_model is {LOCAL_MODEL!r}, a function from texts to vectors, or a config entry such as "
            f'{{"model": "text-embedding-3-small"}}; not {choice if isinstance(choice, str) else type(choice)!r}.'
        )
    return LocalEmbedder()


def is_local_model(choice: object) -> bool:
    return choice in _LOCAL_NAMES


class LocalEmbedder(SharedByCopies):
    name = LOCAL_MODEL

    def __init__(self) -> None:
        for module in ("numpy", "onnxruntime", "tokenizers", "huggingface_hub"):
            require(module, extra="rag", purpose=LOCAL_MODEL)

    def __call__(self, texts: list[str]) -> list[Any]:
        import numpy as np

        tokenizer, session = _local_model()
        vectors = []
        for text in texts:  # one at a time, since on a CPU a batch only adds padding
            ids = np.array([tokenizer.encode(text, encode_special_tokens=True).ids], np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            vectors.append(session.run(None, inputs)[0][0].mean(axis=0))
        return vectors


class EndpointEmbedder:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        from convo.models._config_text import expand_variables
        from convo.models._endpoint import resolve
        from convo.models._entry import parse_entry

        self._entry = parse_entry(settings, "embedding_model")
        self._model: str = expand_variables(self._entry.azure_deployment or self._entry.model)
        if not self._model:
            raise ConfigError('embedding_model names no model. Add one, as in {"model": "text-embedding-3-small"}.')
        self._endpoint = resolve(self._entry)
        self.name = f"{self._model} at {self._endpoint.host}"

    def __call__(self, texts: list[str]) -> list[list[float]]:
        vectors: list[list[float]] = []

        async def call() -> Completion:
            found, tokens = self._request(texts)
            vectors.extend(found)
            cost = self._price(tokens) or 0
            usage = Usage(
                model=self._model,
                prompt_tokens=tokens,
                completion_tokens=0,
                total_tokens=tokens,
                cost=cost,
                cached=False,
            )
            charge(usage)
            return Completion(response={"model": self._model, "choices": []}, provider=vendor, entry=0, usage=usage)

        vendor, messages = self._endpoint.vendor.name, [{"role": "user", "content": text} for text in texts]
        # Not journalled: a durable run records the passages that were found, and so needs no vectors.
        run_sync(within_budget(ModelCall(None, self._model, vendor, messages, dict, self._quote), call))
        return vectors

    def _request(self, texts: list[str]) -> tuple[list[list[float]], int]:
        from convo.models._config_text import require_variables
        from convo.models._endpoint import secrets_of
        from convo.models._faults import Failure
        from convo.models._sdk import sync_client

        entry = self._entry
        client = sync_client(self._endpoint).with_options(
            max_retries=_RETRIES if entry.max_retries is None else entry.max_retries,
            timeout=entry.timeout or _TIMEOUT_SECONDS,
            default_headers=require_variables(entry.headers),
            default_query=require_variables(entry.query),
        )
        try:
            reply = client.embeddings.create(model=self._model, input=texts, extra_body=entry.request_options())
            rows = sorted(reply.data, key=lambda row: row.index or 0)
            return [row.embedding for row in rows], getattr(reply.usage, "prompt_tokens", None) or 0
        except Exception as error:  # the SDK does not check a reply's shape, so any kind may come
            cause = Failure(self.name, error, secrets_of(entry)).cause
        # Raised outside the handler, so that the SDK's error, which may hold a key, is not chained to it.
        raise ModelError(f"No embeddings came from {self.name}: {cause}.")

    def _price(self, tokens: int) -> float | None:
        from convo.models._prices import list_price, own_price

        price = self._entry.price
        pricing = partial(own_price, price) if price else partial(list_price, [self._model], self._endpoint.base_url)
        return pricing({"prompt_tokens": tokens, "total_tokens": tokens})

    def _quote(self, prompt_tokens: int, completion_tokens: int) -> float:
        if (price := self._price(prompt_tokens)) is None:
            raise ConfigError(f'A budget in dollars needs the price of {self.name}. Add "price", per 1,000 tokens.')
        return price


@cache
def _local_model() -> tuple[Any, Any]:
    from tokenizers import Tokenizer, Truncation

    runtime = require("onnxruntime", extra="rag", purpose=LOCAL_MODEL)
    vocabulary, weights = _local_files()
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.padding, tokenizer.truncation = None, Truncation(_MAX_TOKENS)
    options = runtime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # idle threads would hold a core each
    return tokenizer.compile(), runtime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])


def _local_files() -> list[str]:
    import httpx2
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    cached = [try_to_load_from_cache(_REPOSITORY, name, revision=_REVISION) for name in _FILES]
    if all(isinstance(path, str) for path in cached):
        return list(map(str, cached))
    try:
        get_hf_file_metadata(hf_hub_url(_REPOSITORY, _FILES[0], revision=_REVISION))  # fails at once with no network
        print(f"Downloading {_REPOSITORY} (91 MB). This happens once.", file=sys.stderr)
        return [hf_hub_download(_REPOSITORY, name, revision=_REVISION) for name in _FILES]
    except (httpx2.HTTPError, OSError, errors.EntryNotFoundError, errors.XetDownloadError) as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(
            f"Could not download {_REPOSITORY} from the Hugging Face hub ({reason}). "
            "Check the network, or leave out embedding_model to search by keyword only."
        ) from error
