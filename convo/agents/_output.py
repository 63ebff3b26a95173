"""A chat's answer as a value of the type that the program asked for."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NoReturn

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError, create_model

from convo.agents._chat import ChatResult, refuse_output
from convo.agents._model import plain_answer
from convo.models._structured import bare_json, describe, schema_class
from convo.runtime._chat import add_up, cost_report, open_chat
from convo.runtime._errors import BudgetExceeded, ModelError
from convo.runtime._events import withholding
from convo.runtime._messages import as_dict, content_text, has_calls, is_call_result

# Stored runs have this wording in their requests.
_PUT_IN_FORM = "Give the outcome of the conversation above as JSON that fits the schema. Add nothing that was not said."
_ADVICE = "output_type must be a type that pydantic can check, such as a BaseModel, a dataclass or list[str]"
_CUT_SHORT = ("budget", "guardrail", "stopped", "no_human")


class OutputForm:
    """`model` is what a model is asked for. A server takes only an object, so any other type is its one field."""

    def __init__(self, output_type: Any) -> None:
        if not (isinstance(output_type, type) or hasattr(output_type, "__args__")):
            raise TypeError(f"{_ADVICE}; not {output_type!r}.")
        self._type, self.name = output_type, getattr(output_type, "__name__", str(output_type))
        self._is_wrapped = schema_class(output_type) is None
        self.model: type[BaseModel] = _wrapper_of(output_type) if self._is_wrapped else output_type

    async def read(self, answer: str, result: ChatResult, agents: Iterable[Any], cache: Any) -> Callable[[], Any]:
        """A function that gives the value, or raises.

        If `answer` is not in this form, the first of `agents` that has a model is asked to put it so, and that call is
        added to the result's cost.
        """
        try:
            value = self._parse(answer)
        except ValidationError as error:
            writer = next((agent for agent in agents if getattr(agent, "client", None)), None)
            if result.stop_reason in _CUT_SHORT:
                return partial(self._refuse, f"it ended with stop_reason {result.stop_reason!r}")
            if writer is None:
                return partial(self._refuse, f"its last word does not fit: {describe(error)}")
            try:
                value = self._parse(await self._put_in_form(writer, result, cache))
            except (ValidationError, ModelError, BudgetExceeded) as failure:  # the chat itself must not be lost
                return partial(self._refuse, describe(failure) if isinstance(failure, ValidationError) else failure)
        return lambda: value

    def _parse(self, text: str) -> Any:
        if self._is_wrapped:
            with suppress(ValidationError):
                return dict(self.model.model_validate_json(bare_json(text)))["value"]
            return TypeAdapter(self._type).validate_json(bare_json(text))
        return self.model.model_validate_json(bare_json(text))

    async def _put_in_form(self, writer: Any, result: ChatResult, cache: Any) -> str:
        said = [each for each in result.chat_history if not has_calls(each) and not is_call_result(each)]
        request = [*(each | {"role": "user"} for each in said), {"role": "user", "content": _PUT_IN_FORM}]
        with open_chat(silent=True, cache=cache) as chat, withholding():
            try:
                text = await plain_answer(writer, request, response_format=self.model, tools=None)
                return content_text(as_dict(await writer._before_send(text, writer, True)).get("content"))
            finally:
                extra = cost_report([chat.ledger])
                result.cost = {kind: add_up([usage, extra[kind]]) for kind, usage in result.cost.items()}

    def _refuse(self, reason: object) -> NoReturn:
        refuse_output(self.name, reason)


@lru_cache(maxsize=64)
def _wrapper_of(output_type: Any) -> type[BaseModel]:
    try:
        (model := create_model("Output", value=(output_type, ...))).model_json_schema()
    except PydanticUserError as error:
        raise TypeError(f"{_ADVICE}; {output_type!r} is not: {error.message.splitlines()[0]}") from None
    return model
