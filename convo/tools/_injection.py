"""Fills the parameters that are hidden from the model, and calls the function."""

import inspect
from collections.abc import Callable
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial, wraps
from typing import Any

from convo.runtime._annotations import signature_of
from convo.runtime._drive import await_if_needed, run_async, run_blocking, run_sync
from convo.runtime._errors import MisuseError
from convo.tools._generators import call_and_collect
from convo.tools._hints import EMPTY, annotated_function
from convo.tools._signature import Signature
from convo.tools.dependency_injection import ChatContext


def injected_call(signature: Signature, values: dict[str, Any], agent: Any) -> Callable[[], Any]:
    """A call of the function with `values` and all that is injected. It gives an awaitable if any part is async."""
    if not signature.injected:
        return signature.bind(values)
    signature.check_injection()
    # The parts share one loop, or else one thread, since what a dependency opens may be tied to either.
    drive = run_async if any(_is_async(each.function) for each in signature.with_providers) else run_sync
    return lambda: drive(_Injection(signature, values, agent).run())


def with_dependencies(signature: Signature) -> Callable[..., Any]:
    """The function, for a program to call itself: each `Depends` that the caller does not name is filled in."""
    whole = signature_of(signature.function)
    visible = whole.replace(parameters=[p for name, p in whole.parameters.items() if name not in signature.providers])

    @wraps(signature.function)
    def call(*args: Any, **kwargs: Any) -> Any:
        replaced = {name: kwargs.pop(name) for name in signature.providers if name in kwargs}
        visible.bind(*args, **kwargs)  # for Python's own errors
        names = [name for name in signature.declared if name not in signature.providers]
        if len(args) > len(names):
            raise TypeError("A tool that uses Depends cannot take *args. Pass these values by name.")
        result = injected_call(signature, dict(zip(names, args, strict=False)) | kwargs | replaced, None)()
        return result if _is_async(signature.function) else run_sync(await_if_needed(result))

    @wraps(signature.function)
    async def a_call(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    chosen = a_call if _is_async(signature.function) else call
    vars(chosen)["__signature__"] = visible
    return chosen


class _Injection:
    """One try of one call."""

    def __init__(self, tool: Signature, values: dict[str, Any], agent: Any) -> None:
        self._tool = tool
        self._values = values
        self._agent = agent
        self._provided: list[tuple[Callable[..., Any], Any]] = []
        self._clean_up = AsyncExitStack()

    async def run(self) -> Any:
        async with self._clean_up:
            call = await self._bind(self._tool, self._values)
            return await await_if_needed(await run_blocking(partial(call_and_collect, call)))
        raise MisuseError("The tool failed, and a function given to Depends hid the error. Have it raise again.")

    async def _bind(self, signature: Signature, given: dict[str, Any]) -> Callable[[], Any]:
        values = dict(given)
        for name, source in signature.injected.items():
            if name in values:
                continue
            if callable(source):
                values[name] = await self._provide(signature.providers[name])
            elif (value := self._from_agent(source)) is not None:
                values[name] = value
            elif signature.declared[name].default is EMPTY:
                raise MisuseError(f"'{name}' comes from the agent that runs the tool. With no agent, pass it yourself.")
        return signature.bind(values)

    def _from_agent(self, source: str) -> Any:
        if source == "chat" and self._agent is not None:
            return ChatContext(self._agent)
        return getattr(self._agent, "context_variables", None) if source == "context" else None

    async def _provide(self, provider: Signature) -> Any:
        for function, value in self._provided:
            if function == provider.function:
                return value
        supplied = (each for name, each in self._tool.declared.items() if name not in self._tool.injected)
        known = {each.name: each.default for each in supplied if each.default is not EMPTY} | self._values
        # Only what the tool declares: through **kwargs, a model could otherwise set a dependency's own parameters.
        wanted = (provider.declared.keys() - provider.injected.keys()) & self._tool.declared.keys()
        call = await self._bind(provider, {name: known[name] for name in wanted if name in known})
        value = await await_if_needed(await run_blocking(call))
        if inspect.isasyncgen(value) and inspect.isasyncgenfunction(annotated_function(provider.function)):
            value = await self._clean_up.enter_async_context(asynccontextmanager(lambda: value)())
        elif inspect.isgenerator(value) and inspect.isgeneratorfunction(annotated_function(provider.function)):
            value = self._clean_up.enter_context(contextmanager(lambda: value)())
        self._provided.append((provider.function, value))
        return value


def _is_async(function: Any) -> bool:
    layers = (function, annotated_function(function))
    return any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in layers)
