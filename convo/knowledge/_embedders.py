"""Embedders: all-MiniLM-L6-v2 on this machine, or a model behind an OpenAI-compatible endpoint."""

import sys
from collections.abc import Mapping
from functools import cache, partial
from types import ModuleType
from typing import Any

from convo.knowledge._store import Embedder
from convo.runtime._chat import Usage, charge
from convo.runtime._copying import SharedByCopies
from convo.runtime._drive import run_sync
from convo.runtime._effects import Completion, ModelCall
from convo.runtime._errors import ConfigError, MissingExtraError, ModelError
from convo.runtime._gate import within_budget
from convo.runtime._imports import require

LOCAL_MODEL = "all-MiniLM-L6-v2"

EmbedderChoice = str | Mapping[str, Any] | Embedder | None

_REPOSITORY = f"Xenova/{LOCAL_MODEL}"
_LOCAL_NAMES = (LOCAL_MODEL, _REPOSITORY, f"sentence-transformers/{LOCAL_MODEL}")
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_FILES = ("tokenizer.json", "onnx/model.onnx")
_MAX_TOKENS = 256  # as sentence-transformers runs this model
_FIRST_PYTHON_WITHOUT_ONNX = (3, 15)  # as in the rag extra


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
        _onnx_runtime()
        for module in ("numpy", "tokenizers", "huggingface_hub"):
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
        from convo.knowledge._embedding_provider import EmbeddingProvider
        from convo.models._entry import parse_entry
        from convo.models._fallback import Route

        self._provider = EmbeddingProvider(parse_entry(settings, "embedding_model"))
        self._route = Route(0, self._provider)
        self.name = self._provider.label

    def __call__(self, texts: list[str]) -> list[list[float]]:
        from convo.models._fallback import Request, complete_with_retries
        from convo.models._faults import Failure

        vectors: list[list[float]] = []

        async def call() -> Completion:
            answer = await complete_with_retries(self._route, request)
            if isinstance(answer, Failure):  # its error may hold a key, so it is not chained
                raise ModelError(f"No embeddings came from {self.name}: {answer.cause}.")
            vectors.extend(answer.response["vectors"])
            tokens = answer.response["tokens"]
            usage = Usage(
                model=model,
                prompt_tokens=tokens,
                completion_tokens=0,
                total_tokens=tokens,
                cost=answer.cost or 0,
                cached=False,
            )
            charge(usage)
            response = {"model": model, "choices": [], "usage": {"estimated": answer.response["estimated"]}}
            return Completion(response=response, provider=vendor, entry=0, usage=usage)

        async def charged() -> None:  # so that `within_budget` is called under the sync driver
            await within_budget(effect, call)

        model, vendor = self._provider.model, self._provider.name
        messages = [{"role": "user", "content": text} for text in texts]
        request = Request(messages, None, None, has_reply=False)
        effect = ModelCall(None, model, vendor, messages, dict, partial(request.attempts_at, [self._route]))
        # Not journalled: a durable run records the passages that were found, and so needs no vectors.
        run_sync(charged())
        return vectors


def _onnx_runtime() -> ModuleType:
    try:
        return require("onnxruntime", extra="rag", purpose=LOCAL_MODEL)
    except MissingExtraError:
        if sys.version_info < _FIRST_PYTHON_WITHOUT_ONNX:
            raise
    raise MissingExtraError(
        f"{LOCAL_MODEL} needs onnxruntime, which the 'rag' extra leaves out on Python 3.15 and later, for lack of a "
        "build. Use Python 3.14 or earlier, give a config entry or a function as the embedder, or leave out "
        "embedding_model to search by keyword only."
    )


@cache
def _local_model() -> tuple[Any, Any]:
    from tokenizers import Tokenizer, Truncation

    runtime = _onnx_runtime()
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
