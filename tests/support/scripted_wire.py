"""A real client on a scripted transport, and replies in the shape of each protocol."""

import json

import httpx2

import convo
from cast import KEY

USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": {}}}}]


def completion(message="ok", usage=USAGE, model="gpt-4o", finish_reason="stop"):
    message = {"content": message} if isinstance(message, str) else message
    return {"model": model, "choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}


def response(*output, **fields):
    usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    return {"model": "gpt-6-sol", "status": "completed", "output": list(output), "usage": usage, **fields}


def said(text):
    return {"type": "message", "content": [{"type": "output_text", "text": text}]}


def claude_says(*blocks, stop_reason="end_turn", **fields):
    blocks = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
    usage = {"input_tokens": 7, "output_tokens": 3}
    return {
        "type": "message",
        "role": "assistant",
        "content": blocks,
        "stop_reason": stop_reason,
        "usage": usage,
        **fields,
    }


def refusal(message, status=400, **fields):
    return httpx2.Response(status, json={"error": {"message": message, **fields}})


def events_of(*events):
    body = "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events)
    return httpx2.Response(200, text=body, headers={"content-type": "text/event-stream"})


def delta(finish_reason=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish_reason}]}


class Wire:
    """Gives `replies` in turn. A reply is a response, a JSON body, or a function from the request's body to either."""

    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    def __call__(self, request):
        self.requests.append(request)
        reply = self.replies.pop(0)
        reply = reply(json.loads(request.content)) if callable(reply) else reply
        return reply if isinstance(reply, httpx2.Response) else httpx2.Response(200, json=reply)

    def entry(self, **settings):
        client = httpx2.Client(transport=httpx2.MockTransport(self))
        return {"model": "gpt-4o", "api_key": KEY, "http_client": client, "max_retries": 0, **settings}

    def ask(self, messages=({"role": "user", "content": "Hi."},), **settings):
        return convo.OpenAIWrapper(**self.entry(**settings)).create(messages=messages)

    @property
    def bodies(self):
        return [json.loads(request.content) for request in self.requests]
