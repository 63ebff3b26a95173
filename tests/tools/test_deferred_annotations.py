"""From Python 3.14, an annotation needs no quotes to name what is imported only for type checkers."""

import sys
from typing import TYPE_CHECKING

import pytest
from pydantic import BaseModel

import convo
from cast import assistant, bot, proxy
from convo.agentchat.group import FunctionTarget
from convo.events import BaseEvent, wrap_event
from convo.function_utils import get_typed_signature
from convo.layers.actions import tool_api
from convo.testing import tool_call

if TYPE_CHECKING:
    from decimal import Decimal

    from convo.agentchat.group import ContextVariables

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are deferred only from Python 3.14")


def test_a_tool_still_has_its_other_arguments_checked_and_injected(drive):
    class Order(BaseModel):
        count: int

    def total(order: Order, context: ContextVariables) -> Decimal:
        return order.count * context.get("price", 3)

    async def double(number: int) -> Decimal:
        return number * 2

    calls = [tool_call("total", order={"count": "2"}), tool_call("double", number="4")]
    helper, user = assistant([*calls, "TERMINATE"]), proxy()
    for tool in (total, double):
        convo.register_function(tool, caller=helper, executor=user, description="Works it out.")
    history = drive(user).initiate_chat(helper, message="Go.").chat_history
    assert [history[2]["content"], history[4]["content"]] == ["6", "8"]
    assert list(helper.llm_config["tools"][0]["function"]["parameters"]["properties"]) == ["order"]


def test_a_reply_function_and_a_system_message_function():
    def reply(recipient, messages, sender, config: Decimal):
        return True, recipient.system_message

    def update(agent, messages) -> Decimal:
        return "Updated."

    agent = bot("agent", update_agent_state_before_reply=convo.UpdateSystemMessage(update))
    agent.register_reply([convo.Agent, None], reply)
    assert agent.generate_reply([{"role": "user", "content": "Go."}]) == "Updated."


def test_other_things_that_read_a_signature():
    def price(item: str, context: Decimal) -> Decimal:
        """Look up a price."""

    assert tool_api(price).api_description["required"] == ["item", "context"]
    assert get_typed_signature(price).parameters["item"].annotation is str
    assert FunctionTarget(price).fn is price


def test_an_event_of_ones_own():
    @wrap_event
    class PriceEvent(BaseEvent):
        amount: Decimal

    assert PriceEvent(amount=3).content.amount == 3
