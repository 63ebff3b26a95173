"""A shop's support desk in your own FastAPI app. It needs the `service` extra, and a model in OAI_CONFIG_LIST.

    uvicorn support_desk:app --app-dir examples
    curl -N localhost:8000/chats/first --json '{"text": "Please cancel order 17."}'

POST /chats/{id}                 One turn, as server-sent events. The chat stays with the agent that was handed it.
POST /approvals/{id}             Answers an approval that a stream is waiting for.
POST /tickets                    One turn with nobody watching. An approval waits on disk.
POST /tickets/{id}/steps/{step}  Answers that approval, in any process. The ticket can then go on as a chat.
/team                            The same agents behind convo's own API and page, which take a token.

The app's own routes have no sign-in. Before you publish them, check that the chat and the order are the caller's.
"""

import json
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import uuid4

import fastapi
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

import convo
from convo.agentchat.group import AgentTarget, ContextVariables, OnCondition, RegexGuardrail, StringLLMCondition
from convo.agentchat.group.patterns import DefaultPattern
from convo.events.agent_events import InputRequestEvent, TextEvent, ToolCallEvent
from convo.journal import RunBusyError, WaitingError, pending_questions
from convo.service import create_app
from convo.teams import load_conversation, save_conversation
from convo.tools import BaseContext, Depends, Tool

DATA = Path(os.environ.get("DESK_DATA", "desk-data"))
MODELS = convo.LLMConfig(convo.config_list_from_json("OAI_CONFIG_LIST"), temperature=0)


class Outcome(BaseModel):
    """What the shop records of each turn."""

    topic: Literal["order", "other"]
    resolved: bool


class Shop(BaseContext):
    """The orders. Tools are given it, and no model sees it."""

    def status(self, order: int) -> str:
        if (DATA / f"cancelled-{order}").exists():
            return "cancelled"
        return {17: "paid", 18: "shipped"}.get(order, "unknown")

    def cancel(self, order: int) -> None:
        (DATA / f"cancelled-{order}").touch()


SHOP = Shop()


def look_up(order: int, shop: Annotated[Shop, Depends(SHOP)], context: ContextVariables) -> str:
    """The status of an order."""
    context["order"] = order
    return shop.status(order)


def cancel_order(order: int, shop: Annotated[Shop, Depends(SHOP)]) -> str:
    """Cancel an order. The customer is asked to confirm."""
    shop.cancel(order)
    return "cancelled"


def cancel_only_paid_orders(call: convo.ToolUse) -> None:
    """A hook runs before the approval, so nobody is asked to confirm what cannot be done."""
    if call.name == "cancel_order" and SHOP.status(call.arguments.get("order", 0)) != "paid":
        raise convo.RefuseCall("Only an order that is paid and not yet shipped can be cancelled.")


def build_desk() -> convo.GroupChatManager:
    """Agents hold their conversation, so each request gets new ones."""
    triage = convo.ConversableAgent("triage", "Greet the customer, and find out what they need.", llm_config=MODELS)
    orders = convo.ConversableAgent(
        "orders",
        llm_config=MODELS,
        functions=[look_up, Tool(cancel_order, requires_approval=True, idempotent=True)],
        update_agent_state_before_reply=convo.UpdateSystemMessage("You look after orders. The current one: {order}."),
    )
    orders.register_hook("before_tool_call", cancel_only_paid_orders)
    about_an_order = StringLLMCondition("The customer asks about an order.")
    triage.handoffs.add(OnCondition(target=AgentTarget(orders), condition=about_an_order))
    no_cards = RegexGuardrail("cards", r"\d{4}([ -]?\d{4}){3}", activation_message="I cannot show card numbers.")
    for agent in (triage, orders):
        agent.register_output_guardrail(no_cards)
    return DefaultPattern(triage, [triage, orders], context_variables={"order": "none yet"}).manager()


def load_desk(chat: str) -> convo.GroupChatManager:
    desk, file = build_desk(), DATA / f"chat-{chat}.json"
    if file.exists():
        load_conversation(file.read_bytes(), desk)
    return desk


def save_desk(chat: str, desk: convo.GroupChatManager) -> None:
    draft = DATA / f"draft-{uuid4().hex}"  # so that a crash leaves the last whole conversation
    draft.write_text(save_conversation(desk), encoding="utf-8")
    draft.replace(DATA / f"chat-{chat}.json")


class Message(BaseModel):
    text: str = Field(min_length=1)


class Decision(BaseModel):
    approve: bool
    reason: str = ""


Id = Annotated[str, fastapi.Path(pattern=r"^[A-Za-z0-9_-]{1,64}$")]  # it becomes part of a file's name

DATA.mkdir(parents=True, exist_ok=True)
service = create_app(lambda work_folder: build_desk(), output_type=Outcome)
app = fastapi.FastAPI(title="Support desk", lifespan=service.router.lifespan_context)
app.mount("/team", service)

open_chats: set[str] = set()
approvals: dict[str, InputRequestEvent] = {}


@app.post("/chats/{chat}")
async def talk(chat: Id, message: Message) -> StreamingResponse:
    frames = (f"data: {json.dumps(event)}\n\n" async for event in events_of_turn(chat, message.text))
    return StreamingResponse(frames, media_type="text/event-stream")


async def events_of_turn(chat: str, text: str) -> AsyncIterator[dict[str, Any]]:
    if chat in open_chats:  # two turns at once would each save a conversation that lacks the other
        yield {"type": "error", "content": {"error": "The last turn of this chat is not over."}}
        return
    desk, asked = load_desk(chat), []
    run = await desk.a_run(text, clear_history=False, output_type=Outcome)
    open_chats.add(chat)
    try:
        async for event in run.events:
            if isinstance(event, InputRequestEvent):
                asked.append(str(event.content.uuid))
                approvals[asked[-1]] = event
            if isinstance(event, TextEvent | ToolCallEvent | InputRequestEvent):  # the rest are not for customers
                yield event.model_dump()
        save_desk(chat, desk)
        try:
            outcome = (await run.output).model_dump()
        except convo.ModelError:
            outcome = None
        yield {"type": "result", "content": {"reply": await run.summary, "outcome": outcome}}
    except convo.ModelError:
        yield {"type": "error", "content": {"error": "The desk cannot answer just now. Send that again."}}
    finally:
        run.cancel()  # if the customer has left, nothing that awaited approval runs
        open_chats.discard(chat)
        for approval in asked:
            approvals.pop(approval, None)


@app.post("/approvals/{approval}", status_code=204)
async def answer_now(approval: str, decision: Decision) -> None:
    if (event := approvals.pop(approval, None)) is None:
        raise fastapi.HTTPException(404, "Nothing waits for this approval.")
    await (event.content.approve() if decision.approve else event.content.refuse(decision.reason))


# A journal reads and syncs files, so these handlers are not async: FastAPI gives each a thread.


@app.post("/tickets")
def open_ticket(message: Message) -> dict[str, Any]:
    ticket = uuid4().hex
    (DATA / f"ticket-{ticket}.json").write_text(message.model_dump_json(), encoding="utf-8")
    return work_on(ticket)


@app.post("/tickets/{ticket}/steps/{step}")
def answer_later(ticket: Id, step: int, decision: Decision) -> dict[str, Any]:
    waiting = pending_questions(f"ticket-{ticket}") if (DATA / f"ticket-{ticket}.json").exists() else []
    if (question := next((each for each in waiting if each.step == step), None)) is None:
        raise fastapi.HTTPException(404, "Nothing waits for this approval.")
    try:
        if decision.approve:
            question.approve()
        else:
            question.refuse(decision.reason)
        return work_on(ticket)
    except RunBusyError:
        raise fastapi.HTTPException(409, "This ticket is being worked on.") from None


def work_on(ticket: str) -> dict[str, Any]:
    """Go as far as the next approval. What an earlier call did is replayed from the journal, and not done again."""
    message, desk = Message.model_validate_json((DATA / f"ticket-{ticket}.json").read_bytes()), build_desk()
    try:
        with convo.durable(f"ticket-{ticket}", park=True, in_doubt="retry"):
            run = desk.run(message.text, output_type=Outcome)
            reply = run.summary
    except WaitingError as stop:
        return {"ticket": ticket, "questions": [question.to_dict() for question in pending_questions(stop.run)]}
    save_desk(ticket, desk)
    try:
        return {"ticket": ticket, "reply": reply, "outcome": run.output}
    except convo.ModelError:
        return {"ticket": ticket, "reply": reply, "outcome": None}
